"""Chooses the examples that a report is made from, and shuffles columns among them, within a budget of work."""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl
from torch import Tensor, nn

from ogive.data import Prepared, Sampler, TableTask, Task
from ogive.encoding import USUAL, Arrays, TableCodec
from ogive.ensemble import Ensemble, Fold
from ogive.model import Fitted, Trial, effect_at, insight
from ogive.report.facts import Importance

_MOST_OUTCOMES = 10_000  # more would not change a plot
_WORK = 4e9  # multiplications for the outcomes, and as many again for importance: each is some tenths of a second
_WORK_PER_OUTPUT = 10_000  # that one member's quantiles cost beside its network; mixing and scoring count as two more
_MOST_STEPS_READ = 96  # that a network reads one by one, by default
_FEWEST_SHUFFLED, _MOST_SHUFFLED = 24, 2000  # examples; importance from fewer is noise, and more add little
_MOST_OVERRUN = 10  # times the budget, that the fewest examples may cost before importance is left out
_MOST_EFFECTS, _MOST_AVERAGED = 6, 100  # columns whose effect is drawn, and rows that it is averaged over
_AMPLE_SHUFFLED, _MOST_REPEATS = 500, 5  # fewer examples than the first are shuffled again, to steady the result


def trials_of(model: Fitted, data: Prepared, sampler: Sampler, folds: Sequence[Fold]) -> list[Trial]:
    """Sample the test examples; failing that, each member's held-out ones; failing that, training examples."""
    ensemble = model.ensemble
    affordable = min(_MOST_OUTCOMES / data.task.outputs, _WORK / _work(ensemble, data.task))
    most = max(int(affordable), _FEWEST_SHUFFLED)
    if data.test is not None:
        return [Trial.of(model, data.test, most)]
    if not folds:
        return [_stored_trial(ensemble, model, data, training_examples(sampler, most), most)]
    most_each = math.ceil(most / len(folds))
    return [
        _stored_trial(ensemble.without(fold), model, data, fold.held_out, most_each)
        for fold in folds
        if ensemble.members.covers(fold)
    ]


def training_examples(sampler: Sampler, count: int) -> Tensor:
    """Give about so many of the examples that the first member learns from."""
    return sampler.first_examples(math.ceil(count / sampler.batch_size))


def importance_of(trials: list[Trial], task: Task) -> tuple[list[Importance], str]:
    """Give each column's importance, and a note on what it was measured from or why it was not."""
    first = trials[0]
    columns = len(insight.shuffled_columns(first.outcome.codec))
    if not columns:
        return [], "The model has no input columns."
    if len(first.donors) < 2:
        return [], "There are too few examples to shuffle."
    affordable = _WORK / _work(first.ensemble, task) / (columns + 1)
    if affordable < _FEWEST_SHUFFLED / _MOST_OVERRUN:
        note = f"Shuffling all {columns:,} columns would slow every run. model.importance(frame) does it on request."
        return [], note
    at_hand = sum(len(trial.index) for trial in trials)
    count = min(max(int(affordable), _FEWEST_SHUFFLED), _MOST_SHUFFLED, at_hand)
    repeats = min(max(int(affordable / count), 1), _MOST_REPEATS) if count < _AMPLE_SHUFFLED else 1
    per_trial = math.ceil(count / len(trials))
    used = sum(min(len(trial.index), per_trial) for trial in trials)
    rows = [Importance(*row) for row in insight.importance(trials, per_trial, repeats)]
    return rows, f"From {used:,} {task.wording.examples}."


def effects_of(model: Fitted, trial: Trial, importance: list[Importance]) -> list[pl.DataFrame]:
    """Give the effects of a table's most important columns, over a few of the trial's rows."""
    if not isinstance(model.codec, TableCodec):
        return []
    columns = {column.name: column for column in model.codec.encoder.columns if len(column.typical_values()) > 1}
    main = [columns[row.column] for row in importance if row.column in columns and row.importance > 0][:_MOST_EFFECTS]
    affordable = _WORK / _work(model.ensemble, TableTask(model.codec.spec)) / (_MOST_EFFECTS * USUAL)
    rows = trial.index[: int(np.clip(affordable, _FEWEST_SHUFFLED, _MOST_AVERAGED))]
    stored = trial.source.tensors
    arrays: Arrays = {
        name: stored[name][rows].numpy() for name in ("numeric", "categorical", "marks") if name in stored
    }
    return [effect_at(model, arrays, column, pl.Series(column.name, column.typical_values())) for column in main]


def _work(ensemble: Ensemble, task: Task) -> float:
    """Estimate the multiplications that one example takes. Counting them, unlike timing, gives a report that repeats.

    A series network uses only some of its weights at each step that it predicts or reads, here a half and a quarter.
    """
    layers = [layer for layer in ensemble.module.modules() if not isinstance(layer, nn.Embedding)]
    weights = sum(weight.numel() for layer in layers for weight in layer.parameters(recurse=False))
    uses = max(1, task.outputs // 2, min(task.spec.lookback, _MOST_STEPS_READ) // 4)
    return weights * uses + _WORK_PER_OUTPUT * task.outputs * (2 + len(ensemble.members.networks))


def _stored_trial(ensemble: Ensemble, model: Fitted, data: Prepared, among: Tensor, most: int) -> Trial:
    """Sample a trial from the data that training stored."""
    index = among[np.random.default_rng(0).choice(len(among), min(len(among), most), replace=False)]
    outcomes = {name: x.reshape(len(index), -1) for name, x in model.outcome.outcomes_of(data.source, index).items()}
    return Trial(
        ensemble=ensemble,
        outcome=model.outcome,
        source=data.source,
        index=index,
        truth=outcomes["truth"],
        weight=outcomes["weight"].double(),
        donors=among,
        censored=outcomes["censored"] if data.codec.spec.censored else None,
    )
