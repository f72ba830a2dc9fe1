"""Prepares series: read, lay on a grid, cut in time, fit the encoders on what comes first, store once."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ogive.core import OgiveError, listing
from ogive.data import sampling
from ogive.data.prepared import Prepared, digest, source_of
from ogive.data.sampling import FoldWindows, Pool, WindowSampler
from ogive.data.series import splits
from ogive.data.series.reader import SeriesReader
from ogive.data.series.windows import MatrixSource
from ogive.data.series_codec import fit_codec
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
    described,
    inherited,
    name_series,
    stages,
)
from ogive.system import console

_REFIT = 0.15  # of the steps: enough to learn the held-out stretches, and too few to undo early stopping
_MANY_GAPS = 0.05  # of the steps; so many absent rows suggest a wrong calendar rather than lost data
_MOST_PADDING = 2  # times the data's size, that storing each series as one whole window may take


class TooShort(OgiveError):
    """There is nothing to train a network on, though a pretrained one could forecast."""


class PreparedSeries(Prepared):
    """Series that are ready to train on. The arguments are those of `PreparedTable`."""

    codec: SeriesCodec
    task: SeriesTask
    test: SeriesExamples | None
    history: History  # the target on its grid
    cuts: splits.Cuts  # where that is split

    def __init__(
        self,
        source: Any,
        options: SeriesOptions,
        seed: int,
        codec: Any = None,
        fold: tuple[int, int] | None = None,
        learner: Learner = Learner(),  # noqa: B008
    ) -> None:
        self._options, self._seed, self._fold, self._learner = options, seed, fold, learner
        self._split_seed = seed if options.seed is None else options.seed
        self._reader = SeriesReader(options, codec)
        if codec is None:
            self.codec, self.history, self.cuts = fit_codec(source, self._reader, options, learner, self._cut)
        else:
            self.codec, self.history, self.cuts = self._read_with(codec, source)
        self.task = series_task_of(self.codec.spec)
        self.outcomes_digest = digest(self.history.recorded)

        arrays = self.codec.encode(self.history, self.cuts.edges, options.unknown, warn=codec is not None)
        self.history.warn_of_wild(self.codec.target)
        if self.task.forecasts:
            static = self.codec.encoders()["static"]
            peers = Peers.fit(self.history, self.cuts.tested, static, arrays, self.codec.seasons)
            self.codec = replace(self.codec, peers=peers or self.codec.peers)
        self.source = source_of(self.codec, arrays)

        self._choose_windows()
        self._warn_of_gaps()
        self._warn_of_padding()
        self.test = self.codec.scored(self.history, arrays, self.cuts.tested, self.cuts.end)
        if self.cuts.whole_series:
            self._store_as_rows()
        if options.test_path is not None and not fold:
            self.test = self._test_from(options.test_path)
        self.summary, self.independent = self._summary(), self.codec.examples

    def _read_with(self, codec: SeriesCodec, source: Any) -> tuple[SeriesCodec, History, splits.Cuts]:
        """Read and cut the series with the codec of the model that training starts from."""
        options, task = self._options, series_task_of(codec.spec)
        inherited(codec.transform, options)
        if not codec.wide and len(options.series) != len(codec.series):
            ids = listing(codec.series) or "no column"
            console.warn(f"data.series is ignored: with init, series are named as in that model, by {ids}.")
        codec = codec.with_events(options.events)
        codec = replace(codec, masks_wild=task.forecasts and options.wild == "mask", ended=options.ended or codec.ended)
        history = codec.history(self._reader.read(source, options.labels), weighted=True)
        cuts = self._cut(task, history, codec.time is not None)
        trained_until = cuts.last_trained_tick(history) if codec.time else None
        filled_until = None if codec.fill is None else history.last_tick
        return replace(codec, trained_until=trained_until, filled_until=filled_until), history, cuts

    def _cut(self, task: SeriesTask, history: History, timed: bool) -> splits.Cuts:
        """Split the series as the keys ask, provided that this leaves enough to train on."""
        if not history.counted.any():
            raise OgiveError(f"{history.table.name} has no value of the target to train on.")
        test = 0.0 if self._options.test_path is not None else self._options.test
        cuts = task.cut(history, splits.CutRequest(timed, self._options.val, test, self._split_seed, self._fold))
        first, end = history.extent
        available, needed = int((cuts.held - first).max()), task.reach + 1
        if available < needed and self._learner.trains:
            purpose = f"{task.reach:,} ahead and 1 to look back on" if task.forecasts else "with a label"
            raise TooShort(
                f"training needs a series of at least {needed:,} steps ({purpose}). The longest in "
                f"{history.table.name} has {int((end - first).max()):,}, of which {max(available, 0):,} are left after "
                "validation and testing. Add history, lower data.horizon, data.val or data.test, or use model=prior."
            )
        return cuts

    def _choose_windows(self) -> None:
        """List the windows that the first fold learns from, those that it holds out, and those of the refit."""
        history, cuts, codec = self.history, self.cuts, self.codec
        self._training = sampling.pool(history, self.task, cuts, fold=0)
        if not len(self._training.index):
            if self._learner.trains:
                raise TooShort(
                    f"no target of {history.table.name} has another within reach of data.lookback={codec.lookback:,} "
                    f"and data.horizon={codec.horizon:,}, where the calendar is {described(codec.frequency)}. Raise "
                    "them, or add data."
                )
            first, end = history.extent
            last_step = end[end > first][:1] - 1  # one window is enough to build a model on, with no target to judge
            self._training = Pool.of(stages.index_of(last_step, stages.ALL), np.ones(1))
        self._held_out = sampling.held_out(history, self.task, cuts, fold=0)
        has_validation = bool((cuts.held < cuts.tested).any())
        self._everything = sampling.pool(history, self.task, cuts, fold=None) if has_validation else self._training

    def _warn_of_gaps(self) -> None:
        history, panel = self.history, self.history.panel
        first, end = history.extent
        missing = np.flatnonzero(panel.before(end) & ~panel.before(first) & ~history.reported)
        missing = missing[missing > 0]  # position 0 is the panel's blank step
        if not len(missing):
            return
        advice = ""
        if self.codec.time and not panel.has_row[missing].all():
            if np.nanmin(history.recorded) > 0:
                advice += " If an absent row means zero, as on a day with no sale, add data.fill=0."
            if len(missing) > _MANY_GAPS * panel.size:
                closed = ' If such steps are closed, name the open ones, as in data.frequency="1d Mon-Sat".'
                advice += closed if panel.time_type.is_temporal() else " If the times are dates, add data.date_format."
        console.warn(
            f'{len(missing):,} of {int((end - first).sum()):,} steps have no value of "{self.codec.target}" and are '
            f"masked; the first gap is in {panel.place(missing[0])}.{advice}"
        )

    def _warn_of_padding(self) -> None:
        if self._learner.pretrained or not self.task.forecasts:  # these are used to short series
            return
        first, end = self.history.extent
        short = np.flatnonzero(end - first < self.codec.lookback)
        if len(short):
            console.warn(
                f"shorter than the lookback of {self.codec.lookback:,} steps, and so padded and masked: "
                f"{name_series(self.history.panel, short)}."
            )

    def _store_as_rows(self) -> None:
        """Each series is one window, so cut them all now, unless padding them would multiply the data."""
        panel, codec = self.history.panel, self.codec
        self._index_of_series = torch.from_numpy(stages.index_of(panel.starts[:-1], stages.ALL))
        if panel.count * codec.lookback <= _MOST_PADDING * panel.size:
            self.source = MatrixSource(self.source.tensors, codec.spec, codec.scaling, self._index_of_series)
            self._index_of_series = torch.arange(panel.count)

    def _test_from(self, source: Any) -> SeriesExamples:
        """Read the test data, which holds either further series or the later steps of these."""
        table = self._reader.read(source)
        test = self.codec.to_score(table) if self.cuts.whole_series else self.codec.continued(self.history, table)
        if test is None:
            raise OgiveError(f'{table.name} (data.test_path) has no value of "{self.codec.target}" to score.')
        return test

    def _summary(self) -> str:
        codec, tested = self.codec, 0 if self.test is None else len(self.test.positions)
        cycles = f", cycles of {listing(codec.seasons)}" if codec.seasons else ""
        return (
            f"{self.history.table.name}: {self.history.panel.count:,} series, {codec.examples:,} steps to train on, "
            f"{tested:,} to test on; {codec.lookback:,} back, {self.task.aim}{cycles}"
        )

    def _sampler(self, members: int, batch_size: int | None) -> Sampler:
        batch_size = batch_size or self._options.batch_size or sampling.batch_size(self.task)
        if self.cuts.whole_series:
            labelled = np.unique(self.history.panel.owner[stages.anchor_of(self._training.index.numpy())])
            rows = self._index_of_series[np.random.default_rng(self._split_seed).permutation(labelled)]
            return RowSampler(rows, members, self._options.val, batch_size, self._seed)
        first = FoldWindows(self._training, self._held_out)
        if not len(first.held_out):
            return WindowSampler([first], self._everything, members, batch_size, self._seed, refit=0.0)
        folds = [first, *sampling.further_folds(self.history, self.task, self.cuts, first, members - 1)]
        return WindowSampler(folds, self._everything, members, batch_size, self._seed, _REFIT)

    def side_by_side(self, held_out: Tensor, most: int) -> sampling.SharedOrigins:
        """Give about `most` windows that share origins, from the fold that holds out the windows `held_out`."""
        fold = stages.fold_of(int(held_out[0])) if self._learner.trains else None
        return sampling.side_by_side(self.history, self.task, self.cuts, fold, most, bool(self.codec.time))

    def baseline(self, levels: Tensor) -> Tensor:
        """Give the quantiles [test rows, K] of the task's baseline."""
        assert self.test is not None
        return self.task.baseline(self.codec, self.history, self.cuts.tested, self.test, levels)

    def baseline_examples(self, outputs: int) -> Tensor:
        sampler, windows = self.sampler(1), min(outputs // self.task.outputs + 1, self.source.chunk)
        return sampler.first_examples(windows // sampler.batch_size + 1)

    def fans(self, index: np.ndarray, observed: np.ndarray, quantiles: np.ndarray) -> list[Fan]:
        history = self.test.history if self.test else self.history
        index_counts_series = isinstance(self.source, MatrixSource) and not self.test
        anchors = history.panel.starts[index] if index_counts_series else stages.anchor_of(index)
        return self.task.fans(history, anchors, observed, quantiles)
