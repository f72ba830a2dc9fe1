"""Gathers the facts of a finished run, from samples of bounded size, and writes its report."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

import ogive
from ogive.data import Fan, Prepared, Sampler, Task
from ogive.drawing import FAN_LEVELS
from ogive.encoding import Examples
from ogive.ensemble import TrainedRun
from ogive.model import Fitted, Trial, insight
from ogive.predict import Distribution, Form
from ogive.report.facts import Confusion, EmbeddingMap, Facts, Frequencies, Importance, JudgedOn, Outcomes
from ogive.report.page import page
from ogive.report.trials import effects_of, importance_of, training_examples, trials_of
from ogive.scoring import Judgement, judge, trust
from ogive.system import atomic, console
from ogive.training import Training

_MOST_MAPS, _MOST_LEVELS = 24, 60  # keep the page short, and each map legible
_MOST_BINS, _LAST_BIN_LEVEL = 21, 0.998  # of a rootogram; one huge count must not squeeze the rest into one bar


def write_report(path: Path, model: Fitted, run: TrainedRun, training: Training, warnings: list[str]) -> None:
    """Write a run's report. The model is worth more than its report, so a failure here is only a warning."""
    try:
        with torch.random.fork_rng(devices=[]):
            facts = gather(model, run, training, warnings)
        atomic.write(path, page(facts))
    except Exception as error:
        console.warn(f"the model is saved, but its report could not be made ({type(error).__name__}: {error}).")


def gather(model: Fitted, run: TrainedRun, training: Training, warnings: list[str]) -> Facts:
    """Predict a sample of the examples that the model has seen least of, and collect all that the page shows."""
    codec, spec, presentation = model.codec, model.codec.spec, model.outcome.presentation
    data, sampler = run.data, run.sampler
    judged_on = _judged_on(data, sampler)
    trials = trials_of(model, data, sampler, run.folds)
    values = torch.cat([trial.values(part) for trial in trials for part in trial.parts()])
    importance, importance_note = importance_of(trials, data.task)

    has_outcome = torch.cat([trial.weight for trial in trials]) > 0
    sample = _labelled_outputs(trials, has_outcome, data.task)
    predicted = model.outcome.form(values[has_outcome])
    judged = judge([(np.arange(len(predicted.values)), predicted)], sample)
    censored = None if sample.censored is None else torch.from_numpy(sample.censored)
    has_rootogram = "rootogram" in presentation.further_plots and not spec.censored
    maps, maps_note = _maps(model, data, sampler, importance)
    return Facts(
        target=codec.target,
        task=data.task,
        summary=data.summary,
        judged_on=judged_on,
        scores=_under("test/", model.metrics) if judged_on == "test" else judged.scores | _under("val/", model.metrics),
        baseline=_under("baseline/", model.metrics),
        history=training.history,
        outcomes=_outcomes(
            predicted, torch.from_numpy(np.asarray(sample.truth)), torch.from_numpy(judged.weight), censored
        ),
        presentation=presentation,
        meaning=str(codec.transform),
        fifths=trust.groups_of(judged, 5),
        tenths=[] if spec.censored else trust.groups_of(judged, 10),
        frequencies=_frequencies(predicted, judged) if has_rootogram else None,
        roles=codec.roles(),
        warnings=list(warnings),
        settings=_settings(model, training, sampler),
        fans=[] if codec.transform.classes else _fans(model, data, trials, values),
        effects=effects_of(model, trials[0], importance),
        confusion=None if judged.confusion is None else Confusion(codec.transform.classes, judged.confusion),
        importance=importance,
        maps=maps,
        notes={"importance": importance_note, "maps": maps_note},
    )


def _judged_on(data: Prepared, sampler: Sampler) -> JudgedOn:
    if data.test is not None:
        return "test"
    return "validation" if sampler.held_out.numel() else "training"


def _under(prefix: str, metrics: dict[str, Any]) -> dict[str, float]:
    return {key.removeprefix(prefix): value for key, value in metrics.items() if key.startswith(prefix)}


def _labelled_outputs(trials: list[Trial], has_outcome: Tensor, task: Task) -> Examples:
    """Make a row to score of each of the trials' outputs that `has_outcome` [examples, outputs] marks."""

    def labelled(parts: list[Tensor]) -> np.ndarray:
        return torch.cat(parts)[has_outcome].numpy()

    censored = [trial.censored for trial in trials if trial.censored is not None]
    _, output = has_outcome.nonzero(as_tuple=True)
    return Examples(
        arrays={},
        index=torch.cat([trial.index for trial in trials]).numpy(),
        truth=labelled([trial.truth for trial in trials]),
        weight=labelled([trial.weight for trial in trials]),
        step=output.numpy() + 1 if task.forecasts else None,
        censored=labelled(censored) if task.spec.censored else None,
    )


def _outcomes(predicted: Form, truth: Tensor, weight: Tensor, censored: Tensor | None = None) -> Outcomes:
    """Place each outcome in its prediction. One that spans several levels gets a random one of them."""
    below, up_to = (levels.numpy() for levels in predicted.levels_of(truth, censored))
    pit = below + np.random.default_rng(0).random(len(truth)) * (up_to - below)
    return Outcomes(truth.numpy(), predicted.quantiles(torch.tensor([0.5]).double())[:, 0].numpy(), pit, weight.numpy())


def _frequencies(predicted: Form, judged: Judgement) -> Frequencies:
    """Bin the counts, and give the observed and the predicted share of the rows in each bin."""
    largest = max(np.quantile(judged.truth, _LAST_BIN_LEVEL), 2)
    ends = np.unique(np.linspace(0, largest, _MOST_BINS).round())

    def shares(cumulative: np.ndarray) -> np.ndarray:
        return np.diff(np.average(cumulative, 0, judged.weight), prepend=0)

    return Frequencies(ends, shares(judged.truth[:, None] <= ends), shares(Distribution(predicted).cdf(ends[None])))


def _fans(model: Fitted, data: Prepared, trials: list[Trial], values: Tensor) -> list[Fan]:
    """Let the task lay out a few of the trials' examples, whose predictions are `values` [examples, outputs, P]."""
    index = torch.cat([trial.index for trial in trials]).numpy()
    observed = torch.cat([trial.truth.where(trial.weight > 0, torch.nan) for trial in trials]).numpy()
    quantiles = Distribution(model.outcome.form(values.flatten(0, 1))).quantile(FAN_LEVELS)
    return data.fans(index, observed, quantiles.reshape(*observed.shape, -1))


def _maps(
    model: Fitted, data: Prepared, sampler: Sampler, importance: list[Importance]
) -> tuple[list[EmbeddingMap], str]:
    """Map the commonest levels of the most important categorical columns, with a note on any that are left out."""
    rank = {row.column: place for place, row in enumerate(importance)}
    levels_of = insight.levels_of(model.codec)
    columns = [column for column, levels in levels_of.items() if len(levels) > 1]
    columns.sort(key=lambda column: rank.get(column.name, 0))
    if not columns:
        return [], ""
    chunk = data.source.chunk
    inputs = data.source.gather(training_examples(sampler, chunk)[: 2 * chunk]).inputs
    maps = []
    for column in columns[:_MOST_MAPS]:
        counts = column.of(inputs).flatten().bincount(minlength=len(levels_of[column]) + 1)[1:]  # code 0 is no level
        commonest = counts.sort(descending=True, stable=True).indices[:_MOST_LEVELS]
        if spaces := insight.vectors(model.ensemble.members.networks, column, commonest + 1):
            points = np.pad(insight.shared_axes(spaces), ((0, 0), (0, 1)))[:, :2]  # there may be only one axis
            levels = [levels_of[column][place] for place in commonest.tolist()]
            maps.append(EmbeddingMap(column.name, levels, points, len(levels_of[column])))
    if len(columns) <= _MOST_MAPS:
        return maps, ""
    return maps, f"These are {_MOST_MAPS} of {len(columns):,} columns; model.embeddings(column) gives any other."


def _settings(model: Fitted, training: Training, sampler: Sampler) -> dict[str, str]:
    blueprint = model.blueprint
    settings = {
        "Model": _with_arguments(blueprint.plugin, blueprint.arguments),
        "Head": _with_arguments(blueprint.head, blueprint.head_arguments),
    }
    for component, weight in zip(model.ensemble.components, model.ensemble.weights, strict=True):
        settings |= component.summary(weight)
    return settings | {
        "Training": f"{training.steps:,} steps of {sampler.batch_size:,} in {training.seconds:.1f} s",
        "Device": f"{training.device}, on the {training.engine} engine",
        "Versions": f"Ogive {ogive.__version__}, torch {torch.__version__}",
    }


def _with_arguments(name: str, arguments: dict[str, Any]) -> str:
    as_typed = {key: list(value) if isinstance(value, tuple) else value for key, value in arguments.items()}
    listed = ", ".join(f"{key}={value}" for key, value in as_typed.items())
    return f"{name} ({listed})" if listed else name
