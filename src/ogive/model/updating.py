"""Carries a model on with the rows that have come since it was fitted, in a small share of a fit's time."""

import math
import time
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any, cast

import numpy as np
import torch

from ogive import files
from ogive.core import OgiveError, Spec
from ogive.data import Prepared, PreparedSeries, PreparedTable, RowSampler, Sampler, SharedFolds, source_of
from ogive.encoding import Codec, DataOptions, Examples, Learner, Panel, SeriesCodec, SeriesOptions, TableCodec
from ogive.ensemble import folds_of, predictions, stacked_and_calibrated
from ogive.model import store
from ogive.model.fitted import Fitted
from ogive.model.targets import Targets, by_target
from ogive.nn import Embeddings, is_pretrained
from ogive.plugin import Module, registry
from ogive.predict import HeldOut
from ogive.system import console
from ogive.training import Recipe, Settings, fit

_FEWEST_STEPS, _MOST_PLAIN_STEPS = 20, 60  # so few steps take less time than compiling them would
_STEPS_PER_SHARE = 2  # times the new rows' share of all, is the share of a whole fit's steps that an update takes
_LEAST_RATE, _MOST_RATE = 0.1, 0.5  # of the plugin's own; the larger the share of new rows, the higher
_PRETRAINED_RATE = 3e-4
_CHECKS = 10  # validations in a table's update
_MOST_OUTPUTS = 20_000  # that calibration looks at
# The calibration so far counts for so many rows of a table, or forecasts of a series, beside the new ones.
_SETTLED_ROWS, _SETTLED_FORECASTS = 500, 8
_LONGEST_PAUSE, _STRAY_SHARE = 28, 0.1  # so small a share of the new rows, after so many empty steps, is misdated
_AMPLE_SHARE = 0.25  # of the rows; with so many new ones, a table's mix and calibration are made afresh


def updated(targets: Targets, source: Any, events: Any = None, **read_options: Any) -> Targets:
    """Give a new model that has learned from the new rows of `source`. `events` adds dates to the model's."""
    models = []
    for model in targets.values():
        began = time.perf_counter()
        update = _of_series if isinstance(model.codec, SeriesCodec) else _of_table
        table = model.codec.read(source, **read_options)
        with console.silenced():  # an event that is new to the model may yet be learned from these rows
            codec = model.codec.with_events(events)
        new = update(_grown(model, codec, table), table, source, read_options)
        if isinstance(new.codec, SeriesCodec) and new.codec.covariates.events:
            new.codec.covariates.events.warn_of_unseen(but=cast(SeriesCodec, model.codec).covariates.events)
        models.append(replace(new, metrics=new.metrics | {"train/seconds": time.perf_counter() - began}))
    metrics = by_target({model.codec.target: model.metrics for model in models})
    return Targets(models, targets.correlation, metrics | ({"targets": list(targets)} if len(models) > 1 else {}))


def new_rows(codec: TableCodec, table: files.Table) -> np.ndarray:
    """Find the rows [rows] of a labelled table that the model has not learned from."""
    with console.silenced():
        arrays = codec.to_score(table).arrays
    return codec.learned.is_new(table, arrays, codec.time) if codec.learned else np.ones(table.height, bool)


def _of_series(model: Fitted, table: files.Table, source: Any, read_options: dict[str, Any]) -> Fitted:
    """The model is judged and calibrated on its forecasts of the new steps, and only then learns from them."""
    codec = cast(SeriesCodec, model.codec)
    if codec.trained_until is None:
        raise OgiveError("update tells new steps by their times, and this model has no data.time. Train with init=.")
    history = codec.history(table, weighted=True)
    new = history.between(history.panel.after(codec.trained_until), history.extent.end)
    if not len(new):
        raise _nothing_new(codec, table, f"those up to {_time_of(history.panel, codec.trained_until)}")
    _refuse_stray_times(codec, history.panel, new)
    held_out = _held_out(model, codec.to_score(table))
    forecasts = len(np.unique(history.panel.ticks(new))) / model.codec.spec.horizon if codec.horizon else len(new)
    model = _recalibrated(
        model, held_out, forecasts / (forecasts + (_SETTLED_FORECASTS if codec.horizon else _SETTLED_ROWS))
    )

    positions = np.flatnonzero(history.counted)
    if (events := codec.covariates.events) and len(positions) - len(new) >= codec.examples / 2:
        codec = replace(codec, covariates=replace(codec.covariates, events=events.learned(history, positions)))
    trains = model.ensemble.members.trained_for[0] > 0
    options = SeriesOptions(**_options(model, SeriesOptions, read_options))
    with console.silenced():  # what there is to say of the data has been said
        data = PreparedSeries(source, options, len(new), codec, learner=Learner(pretrained=True, trains=trains))
    share, steps = len(new) / max(len(positions), codec.examples), 0
    for component in model.ensemble.components if trains else ():
        steps = max(steps, _train(model, component.networks, data, data.sampler(len(component.networks)), share))  # type: ignore[attr-defined]
    return _finished(model, data, held_out, len(new), steps)


def _of_table(model: Fitted, table: files.Table, source: Any, read_options: dict[str, Any]) -> Fitted:
    """Each fold holds out a share of the new rows, and learns from the others and from any old ones."""
    is_new = new_rows(cast(TableCodec, model.codec), table)
    data = PreparedTable(table, DataOptions(**_options(model, DataOptions, read_options)), 0, model.codec)
    old, new = data.rows[~is_new[data.rows]], data.rows[is_new[data.rows]]
    if not len(new):
        raise _nothing_new(model.codec, table, "all of them")
    members, rows = model.ensemble.members, torch.from_numpy(np.r_[old, new])
    variants = len(members.shares)
    folds = math.ceil(len(members.networks) / variants)
    held = min(max(len(new) // max(folds, 5), 1), _MOST_OUTPUTS // folds)
    by_fold = RowSampler(rows, folds, held / len(rows), None, len(new), among=len(new))
    sampler = SharedFolds(by_fold, len(members.networks), variants)
    share = len(new) / (len(new) + max(len(old), model.codec.spec.examples))
    steps = _train(model, members.networks, data, sampler, share)

    held_folds = [fold for fold in folds_of(sampler, variants) if members.covers(fold)]
    if len(new) >= _SETTLED_ROWS and share >= _AMPLE_SHARE:
        ensemble, held_out = stacked_and_calibrated(model.ensemble.components, model.outcome, data, held_folds, True)
        model = replace(
            model, ensemble=ensemble, blueprint=replace(model.blueprint, members=len(ensemble.members.networks))
        )
    else:
        predicted = [predictions(model.ensemble.without(x), model.outcome, data.source, x.index) for x in held_folds]
        index = torch.cat([fold.index for fold in held_folds])
        held_out = model.outcome.held_out(torch.cat(predicted), data.source, index)
        model = _recalibrated(model, held_out, len(index) / (len(index) + _SETTLED_ROWS))
    return _finished(model, data, held_out, len(new), steps)


def _nothing_new(codec: Codec, table: files.Table, extent: str) -> OgiveError:
    return OgiveError(
        f'{table.name} has no new rows with a value of "{codec.target}": the model has learned from {extent}. Add some.'
    )


def _refuse_stray_times(codec: SeriesCodec, panel: Panel, new: np.ndarray) -> None:
    """A mistyped date would move the end of training, and no later update would then find anything new."""
    ticks = np.sort(np.r_[cast(int, codec.trained_until), panel.ticks(new)])
    widest = int(np.diff(ticks).argmax())
    is_far = ticks[widest + 1] - ticks[widest] > _LONGEST_PAUSE * codec.frequency.stride
    if is_far and (strays := len(new) - widest) <= _STRAY_SHARE * len(new):
        raise OgiveError(
            f"the times of {panel.table.name} leap from {_time_of(panel, ticks[widest])} to "
            f"{_time_of(panel, ticks[widest + 1])}, with only {strays:,} of the new rows after that. Correct those "
            "dates, or leave the rows out."
        )


def _time_of(panel: Panel, tick: int) -> str:
    return panel.clock.shown(panel.latest(tick))


def _options(model: Fitted, kind: type, read_options: dict[str, Any]) -> dict[str, Any]:
    keys = model.data_keys | read_options | {"target": model.codec.target, "outcome": "auto", "test": 0.0, "val": 0.0}
    return {field.name: keys[field.name] for field in fields(kind) if field.name in keys}


def _grown(model: Fitted, codec: Codec, table: files.Table) -> Fitted:
    """Copy the model, with codes for the table's new levels if its networks can take more."""
    copy = store.as_saved(model)
    with console.silenced():
        extended = codec.extended(table)
    if extended.spec == codec.spec:
        return replace(copy, codec=codec)
    components = []
    for old in copy.ensemble.components:
        new = type(old).untrained(model.blueprint, extended.spec, old.settings())
        state = old.module.state_dict()
        for name, layer in new.module.named_modules():
            if isinstance(layer, Embeddings) and layer.table is not None:
                state[f"{name}.table.weight"] = layer.grown_from(cast(Embeddings, old.module.get_submodule(name)))
        if any(value.shape != state[name].shape for name, value in new.module.state_dict().items()):
            return replace(copy, codec=codec)  # and encoding will warn that the new levels are unknown
        new.module.load_state_dict(state)
        components.append(new)
    return replace(copy, codec=extended, ensemble=replace(copy.ensemble, components=components))


def _held_out(model: Fitted, examples: Examples) -> HeldOut:
    """Predict a sample of a series' scored windows. Only the steps that the examples score have any weight."""
    source, outputs = source_of(model.codec, examples.arrays), model.codec.spec.horizon or model.codec.spec.lookback
    stride = math.ceil(len(examples.index) * outputs / _MOST_OUTPUTS)
    index, is_scored = torch.from_numpy(examples.index[::stride].copy()), torch.zeros(len(examples.index) * outputs)
    is_scored[examples.cells] = 1
    held_out = model.outcome.held_out(predictions(model.ensemble, model.outcome, source, index), source, index)
    return replace(held_out, weight=held_out.weight * is_scored.view(-1, outputs)[::stride].reshape_as(held_out.weight))


def _recalibrated(model: Fitted, held_out: HeldOut, share: float) -> Fitted:
    """Move the calibration by that share of what the `held_out` predictions, which have it already, still lack."""
    lacking = model.outcome.correction(held_out)
    calibration = model.ensemble.calibration.followed_by(lacking, share)
    return replace(model, ensemble=replace(model.ensemble, calibration=calibration))


def _train(model: Fitted, networks: Sequence[Module], data: Prepared, sampler: Sampler, share: float) -> int:
    """Train the networks in place, for longer and faster the larger the `share` of new rows. Give the steps."""
    whole_fit = model.ensemble.members.trained_for[0]
    if is_pretrained(networks[0]):
        whole_fit, recipe = whole_fit // 4, Recipe(lr=_PRETRAINED_RATE, weight_decay=0.0)
    else:
        recipe = _plugins_recipe(model.blueprint.plugin, model.codec.spec)
        recipe = replace(recipe, lr=recipe.lr * min(max(_STEPS_PER_SHARE * share, _LEAST_RATE), _MOST_RATE))
    steps = max(round(whole_fit * min(_STEPS_PER_SHARE * share, 1)), min(_FEWEST_STEPS, max(whole_fit, 1)))
    settings = Settings(
        recipe=replace(recipe, steps=steps),
        limit_train_batches=max(steps // _CHECKS, 1) if sampler.held_out.numel() else None,
        engine="plain" if steps <= _MOST_PLAIN_STEPS else "auto",
        guard="off",
        trainer={"accelerator": "cpu"},
    )
    return fit(networks, data.source, sampler, settings).steps


def _plugins_recipe(plugin: str, spec: Spec) -> Recipe:
    defaults = registry.discover().find("model", plugin).defaults
    given = {key: defaults.get(f"optim.{key}") for key in ("lr", "weight_decay", "betas")}
    return Recipe(
        **{key: value(spec) if callable(value) else value for key, value in given.items() if value is not None}
    )


def _finished(model: Fitted, data: Prepared, held_out: HeldOut, rows: int, steps: int) -> Fitted:
    judgement = model.outcome.judgement(held_out)
    metrics = {f"val/{name}": score for name, score in judgement.scores.items()} if judgement else {}
    facts = {"update/rows": rows, "train/steps": steps}
    return store.as_saved(replace(model, codec=data.codec), metrics | facts | model.outcome.facts())
