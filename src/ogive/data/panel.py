"""Prepares series: read, lay on a grid, cut in time, fit the encoders on what comes first, store once."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ogive import files
from ogive.core import OgiveError, Spec, listing
from ogive.data import sampling
from ogive.data.prepared import Prepared, source_of
from ogive.data.series import splits
from ogive.data.series.reader import SeriesReader
from ogive.data.series.windows import MatrixSource
from ogive.data.source import Sampler
from ogive.data.splits import RowSampler
from ogive.data.tasks import Fan, SeriesTask, series_task_of
from ogive.encoding import (
    History,
    Learner,
    Peers,
    SeriesCodec,
    SeriesExamples,
    SeriesOptions,
    TargetScale,
    WindowScale,
    covariates,
    described,
    infer,
    inherited,
    name_series,
    resolve,
    seasons,
    spans_magnitudes,
    stages,
)
from ogive.system import console

_REFIT = 0.15  # of the steps


class TooShort(OgiveError):
    """There is nothing to train a network on, though a pretrained one could forecast."""


class PreparedSeries(Prepared):
    """Takes the arguments of `PreparedTable`. `history` is the target on its grid, and `cuts` where that is split."""

    codec: SeriesCodec
    task: SeriesTask
    test: SeriesExamples | None

    def __init__(
        self,
        source: Any,
        options: SeriesOptions,
        seed: int,
        codec: Any = None,
        fold: tuple[int, int] | None = None,
        learner: Learner = Learner(),  # noqa: B008
    ) -> None:
        self._options, self._seed, self._learner, is_fitted = options, seed, learner, codec is not None
        self._reader = SeriesReader(options, codec)
        if codec:
            inherited(codec.transform, options)
            if not codec.wide and len(options.series) != len(codec.series):
                ids = listing(codec.series) or "no column"
                console.warn(f"data.series is ignored: with init, series are named as in that model, by {ids}.")
            task = series_task_of(codec.spec)
            codec = replace(codec, masks_wild=task.forecasts and options.wild == "mask")
            self.history = codec.history(self._reader.read(source, self._options.labels), weighted=True)
            self._cut(task, codec.time is not None, fold)
            self.codec = replace(codec, trained_until=self._last_tick() if codec.time else None)
        else:
            self.codec = self._fit(source, fold, learner)
        history, cuts, codec = self.history, self.cuts, self.codec
        self.task = series_task_of(codec.spec)
        arrays = codec.encode(history, cuts.edges, options.unknown, warn=is_fitted)
        history.warn_of_wild(codec.target)
        if self.task.forecasts:
            peers = Peers.fit(history, cuts.tested, codec.encoders()["static"], arrays, codec.seasons)
            self.codec = codec = replace(codec, peers=peers or codec.peers)
        self.source = source_of(codec, arrays)
        self._prepare_training()
        self.test = codec.scored(history, arrays, cuts.tested, cuts.end)
        if self.cuts.whole_series:
            self._store_as_rows()
        if self._options.test_path is not None and not fold:
            later = self._reader.read(self._options.test_path)
            self.test = codec.to_score(later) if self.cuts.whole_series else codec.continued(history, later)
            if self.test is None:
                raise OgiveError(f'{later.name} (data.test_path) has no value of "{codec.target}" to score.')
        self.summary, self.independent = self._summary(), codec.examples

    def _fit(self, source: Any, fold: tuple[int, int] | None, learner: Learner) -> SeriesCodec:
        horizon = int(self._options.labels is None) if self._options.horizon is None else self._options.horizon
        shape = Spec(gap=self._options.gap, horizon=horizon)
        task = series_task_of(shape)
        table, options = self._reader.long(source, task.forecasts)
        target = table.require(options.target, "data.target")
        series = resolve(table, options.series, "data.series")
        weight = options.weight and table.require(options.weight, "data.weight")
        panel = self._reader.panel(table, series, options)
        table, time = panel.table, panel.time if options.time else None
        transform = infer(table, target, options, learner)
        if task.forecasts:  # its windows are clamped at the bound, with no hurdle
            transform = replace(transform, floor=0.0, kind="real" if transform.floor < 0 else transform.kind)
        taken = {"target": target, "time": time, "weight": weight}
        taken |= {"exposure": transform.exposure, "censored": transform.censored}
        names = covariates.assign(table, options, series, taken)
        if not time:
            _note_missing_time(table, names["past"])

        history = self.history = History.of(panel, target, weight, (options.lower, options.upper), transform)
        if masks_wild := task.forecasts and options.wild == "mask":
            history = self.history = history.tamed()
        if history.masked and transform.kind == "positive":  # perhaps only a wild value made them span magnitudes
            tame = infer(table.take(history.observed[panel.positions]), target, options, learner)
            transform = tame if tame.kind == "real" else transform
        ahead = options.gap + horizon
        lookback = options.lookback or seasons.default_lookback((), ahead, int(np.diff(panel.starts).max()))
        self._cut(series_task_of(replace(shape, lookback=lookback)), bool(time), fold)
        first, known = history.extent[0], panel.before(self.cuts.tested)
        longest = int((self.cuts.tested - first).max())
        cycles = self._seasons(longest) if task.forecasts else ()
        if task.forecasts and not options.lookback:
            lookback = seasons.default_lookback(cycles, ahead, longest, learner.pretrained)
        if lookback > max(100 * longest, 10_000):
            raise OgiveError(f"data.lookback={lookback:,} is far beyond the longest series, of {longest:,} steps.")

        if horizon > 2 * longest and not learner.trains:
            console.warn(f"a history of {longest:,} steps says little of {horizon:,} ahead. The far steps are a guess.")

        rows = np.flatnonzero(known[panel.positions])
        rows, known = rows[np.argsort(panel.positions[rows], kind="stable")], known & history.observed
        values = history.values[known]
        if not len(values):
            raise OgiveError(
                f'{table.name} leaves no value of "{target}" before the test. Add history, or set data.test=0.'
            )
        if values.min() == values.max() and len(values) > 1:
            console.warn(f'the target "{target}" is constant: every training step holds {values[0]:g}.')
        span = max(min(lookback, seasons.scaling_span(cycles, ahead)), 2)  # one value has no spread
        is_scaled = ((options.scale and learner.scaled) or learner.pretrained) and transform.kind != "binary"
        is_logged = is_scaled and (
            not task.forecasts or (transform.kind == "positive" and _multiplies(values, panel.owner[known]))
        )
        transform = transform.fitted(history.outcomes[known], forecasts=task.forecasts, scaled=is_logged)
        learned = transform.learned(history.outcomes[known])
        fitted = covariates.Covariates.fit(history, rows, names, options)
        return SeriesCodec(
            target=target,
            series=series,
            time=time,
            weight=weight,
            lower=options.lower,
            upper=options.upper,
            lookback=lookback,
            gap=options.gap,
            horizon=horizon,
            seasons=list(cycles),
            examples=len(values),
            trained_until=self._last_tick() if time else None,
            frequency=panel.frequency,
            covariates=fitted,
            scaling=transform.scaling(history.outcomes[known]) if is_scaled else TargetScale(),
            window_scale=WindowScale.fit(learned, panel.owner[known], span) if is_scaled and task.forecasts else None,
            wide=self._reader.layout,
            reading=self._reader.reading(table),
            transform=transform,
            masks_wild=masks_wild,
            clock=self._reader.clock,
            fill=options.fill,
            filled_too=list(options.other_targets),
        )

    def _cut(self, task: SeriesTask, timed: bool, fold: tuple[int, int] | None) -> None:
        options, history = self._options, self.history
        if not history.counted.any():
            raise OgiveError(f"{history.table.name} has no value of the target to train on.")
        test = 0.0 if options.test_path is not None else options.test
        self.cuts = task.cut(history, splits.CutRequest(timed, options.val, test, self._seed, fold))
        first, end = history.extent
        available, needed = int((self.cuts.held - first).max()), task.reach + 1
        if available < needed and self._learner.trains:
            purpose = f"{task.reach:,} ahead and 1 to look back on" if task.forecasts else "with a label"
            raise TooShort(
                f"training needs a series of at least {needed:,} steps ({purpose}). The longest in "
                f"{history.table.name} has {int((end - first).max()):,}, of which {max(available, 0):,} are left after "
                "validation and testing. Add history, lower data.horizon, data.val or data.test, or use model=prior."
            )

    def _last_tick(self) -> int | None:
        """Of the training targets; `None` where the test is whole series rather than a later time."""
        positions = self.history.between(self.history.panel.starts[:-1], self.cuts.tested)
        return None if self.cuts.whole_series else int(self.history.panel.ticks(positions).max())

    def _seasons(self, longest: int) -> tuple[int, ...]:
        history = self.history
        if self._options.seasons is not None:
            return tuple(sorted(set(self._options.seasons) - {1}))
        if not history.panel.time_type.is_temporal():
            found = seasons.detect(history.values, history.extent[0], self.cuts.tested)
            return found or seasons.usable(history.panel.frequency.seasons(), longest)
        named = history.panel.frequency.seasons()
        kept = seasons.usable(named, longest)
        for cycle in named[len(kept) :]:
            if 2 * cycle <= longest and seasons.shows(
                history.values, history.panel.owner, cycle, max(kept, default=cycle // 3)
            ):
                keys = ",".join(map(str, (*kept, cycle)))
                console.warn(
                    f"the series repeat every {cycle:,} steps, but a cycle so long is left out, as it slows training. "
                    f"Use it with data.seasons=[{keys}], or aggregate the series to a longer step."
                )
                break
        return kept

    def _prepare_training(self) -> None:
        history, cuts, codec = self.history, self.cuts, self.codec
        panel, (first, end) = history.panel, history.extent
        self._training = sampling.pool(history, self.task, cuts, fold=0)
        if not (len(self._training.index) or self._learner.trains):  # one window, with no target to judge
            self._training = splits.Pool.of(stages.index_of(end[end > first][:1] - 1, stages.ALL), np.ones(1))
        if not len(self._training.index):
            raise TooShort(
                f"no target of {history.table.name} has another within reach of data.lookback={codec.lookback:,} and "
                f"data.horizon={codec.horizon:,}, where the calendar is {described(codec.frequency)}. Raise them, or "
                "add data."
            )
        self._held_out = sampling.held_out(history, self.task, cuts, fold=0)
        is_split = bool((cuts.held < cuts.tested).any())
        self._everything = sampling.pool(history, self.task, cuts, fold=None) if is_split else self._training
        missing = np.flatnonzero(panel.before(end) & ~panel.before(first) & np.isnan(history.recorded))
        missing = missing[missing > 0]
        if len(missing):
            may_be_zeros = codec.time and not panel.has_row[missing].all() and np.nanmin(history.recorded) > 0
            fix = " If an absent row means zero, as on a day with no sale, add data.fill=0." * bool(may_be_zeros)
            if codec.time and len(missing) > 0.05 * panel.size and not panel.has_row[missing].all():
                closed = ' If such steps are closed, name the open ones, as in data.frequency="1d Mon-Sat".'
                fix += closed if panel.time_type.is_temporal() else " If the times are dates, add data.date_format."
            console.warn(
                f'{len(missing):,} of {int((end - first).sum()):,} steps have no value of "{codec.target}" and are '
                f"masked; the first gap is in {panel.place(missing[0])}.{fix}"
            )
        is_padding_known = self._learner.pretrained or not self.task.forecasts
        if not is_padding_known and len(short := np.flatnonzero(end - first < codec.lookback)):
            console.warn(
                f"shorter than the lookback of {codec.lookback:,} steps, and so padded and masked: "
                f"{name_series(panel, short)}."
            )

    def _store_as_rows(self) -> None:
        """Each series is one window, so cut them all now, unless padding them would multiply the data."""
        panel, codec = self.history.panel, self.codec
        self._sequences = torch.from_numpy(stages.index_of(panel.starts[:-1], stages.ALL))
        if panel.count * codec.lookback <= 2 * panel.size:
            self.source = MatrixSource(self.source.tensors, codec.spec, codec.scaling, self._sequences)
            self._sequences = torch.arange(panel.count)

    def _sampler(self, members: int, batch_size: int | None) -> Sampler:
        options = self._options
        batch_size = batch_size or options.batch_size or sampling.batch_size(self.task)
        if self.cuts.whole_series:
            labelled = np.unique(self.history.panel.owner[stages.anchor_of(self._training.index.numpy())])
            rows = self._sequences[np.random.default_rng(self._seed).permutation(labelled)]
            return RowSampler(rows, members, options.val, batch_size, self._seed)
        folds, refit = [splits.Fold(self._training, self._held_out)], _REFIT if len(self._held_out) else 0.0
        if refit:
            folds += sampling.further_folds(self.history, self.task, self.cuts, folds[0], members - 1)
        return splits.WindowSampler(folds, self._everything, members, batch_size, self._seed, refit)

    def side_by_side(self, held_out: torch.Tensor, most: int) -> tuple[torch.Tensor, np.ndarray, np.ndarray]:
        """About `most` windows of the fold that holds out `held_out`, which share origins; their series and origins."""
        fold = stages.fold_of(int(held_out[0])) if self._learner.trains else None
        return sampling.side_by_side(self.history, self.task, self.cuts, fold, most, bool(self.codec.time))

    def baseline_examples(self, outputs: int) -> torch.Tensor:
        sampler, windows = self.sampler(1), min(outputs // self.task.outputs + 1, self.source.chunk)
        return sampler.first_examples(windows // sampler.batch_size + 1)

    def fans(self, index: np.ndarray, observed: np.ndarray, quantiles: np.ndarray) -> list[Fan]:
        history = self.test.history if self.test else self.history
        is_by_series = isinstance(self.source, MatrixSource) and not self.test
        anchors = history.panel.starts[index] if is_by_series else stages.anchor_of(index)
        return self.task.fans(history, anchors, observed, quantiles)

    def _summary(self) -> str:
        codec, tested = self.codec, 0 if self.test is None else len(self.test.positions)
        cycles = f", cycles of {listing(codec.seasons)}" if codec.seasons else ""
        return (
            f"{self.history.table.name}: {self.history.panel.count:,} series, {codec.examples:,} steps to train on, "
            f"{tested:,} to test on; {codec.lookback:,} back, {self.task.aim}{cycles}"
        )


def _multiplies(values: np.ndarray, owner: np.ndarray) -> bool:
    """Whether most series span orders of magnitude within themselves. Each window's own scale takes care of less."""
    series = np.split(values, np.flatnonzero(np.diff(owner)) + 1)
    return bool(
        values.min() > 0 and np.mean([spans_magnitudes(own) for own in series[:: len(series) // 100 + 1]]) > 0.5
    )


def _note_missing_time(table: files.Table, names: list[str]) -> None:
    for name in names:
        if table.column(name).dtype.is_temporal():
            console.warn(f'data.time is not set, so rows are taken as steps, in order. Should it be "{name}"?')
            return
