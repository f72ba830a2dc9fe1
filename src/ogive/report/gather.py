"""Gathers the facts of a finished run, from samples of bounded size, and writes its report."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

import ogive
from ogive.data import Prepared, Sampler, Task
from ogive.drawing import FAN_LEVELS
from ogive.encoding import Examples
from ogive.model import Fitted, Trial, insight
from ogive.predict import Distribution, Forecaster, Form
from ogive.report.facts import EmbeddingMap, Facts, Importance, Outcomes
from ogive.report.page import page
from ogive.scoring import Judgement, judge, trust
from ogive.system import atomic, console
from ogive.training import Training, using_weights

_MOST_OUTCOMES = 10_000
_WORK = 4e9  # multiplications for the outcomes, and as many again for importance: each is some tenths of a second
_FEWEST_SHUFFLED = 24  # examples; importance from fewer is noise
_MOST_SHUFFLED = 2000
_MOST_MAPS, _MOST_LEVELS = 24, 60


def write_report(
    path: Path, model: Fitted, data: Prepared, sampler: Sampler, training: Training, warnings: list[str]
) -> None:
    """The model is worth more than its report, so a failure here is only a warning."""
    try:
        with torch.random.fork_rng(devices=[]):
            facts = gather(model, data, sampler, training, warnings)
        atomic.write(path, page(facts))
    except Exception as error:
        console.warn(f"the model is saved, but its report could not be made ({type(error).__name__}: {error}).")


def gather(model: Fitted, data: Prepared, sampler: Sampler, training: Training, warnings: list[str]) -> Facts:
    codec, spec = model.codec, model.codec.spec
    judged_on: Literal["test", "validation", "training"]
    judged_on = "test" if data.test is not None else "validation" if sampler.held_out.numel() else "training"
    earlier = training.before_refit and [training.before_refit[at] for at in model.forecaster.places]
    with using_weights(model.forecaster.networks, earlier if judged_on == "validation" else None):
        trials = _trials(model, data, sampler)
        values = torch.cat([trial.values(part) for trial in trials for part in trial.parts()])
        importance, on_importance = _importance(trials, data.task)
    index, truth, weight = (torch.cat([getattr(t, name) for t in trials]) for name in ("index", "truth", "weight"))
    known = weight > 0
    censored = torch.cat([t.censored for t in trials])[known] if spec.censored else None  # type: ignore[misc]
    step = known.nonzero()[:, 1].numpy() + 1 if data.task.forecasts else None
    sample = Examples(
        {},
        index.numpy(),
        truth=truth[known].numpy(),
        weight=weight[known].numpy(),
        step=step,
        censored=None if censored is None else censored.numpy(),
    )
    predicted = model.outcome.form(values[known])
    judged = judge([(np.arange(len(predicted.values)), predicted)], sample)
    outcomes = _outcomes(predicted, truth[known], weight[known], censored)
    found = judged.scores if data.test is None else _under("test/", model.metrics)
    bands = Distribution(model.outcome.form(values.flatten(0, 1))).quantile(FAN_LEVELS).reshape(*truth.shape, -1)
    observed = truth.where(known, torch.nan).numpy()
    maps, on_maps = _maps(model, data, sampler, [row.column for row in importance])
    return Facts(
        target=codec.target,
        task=data.task,
        summary=data.summary,
        judged_on=judged_on,
        scores=found,
        baseline=_under("baseline/", model.metrics),
        history=training.history,
        outcomes=outcomes,
        outcome=spec.outcome,
        meaning=str(codec.transform),
        fifths=trust.groups_of(judged, 5),
        tenths=[] if spec.censored else trust.groups_of(judged, 10),
        frequencies=_frequencies(predicted, judged) if spec.outcome == "count" and not spec.censored else None,
        roles=codec.roles(),
        warnings=list(warnings),
        settings=_settings(model, training, sampler),
        fans=data.fans(index.numpy(), observed, bands),
        importance=importance,
        maps=maps,
        notes={"importance": on_importance, "maps": on_maps},
    )


def _under(prefix: str, metrics: dict[str, Any]) -> dict[str, float]:
    return {key.removeprefix(prefix): value for key, value in metrics.items() if key.startswith(prefix)}


def _work(forecaster: Forecaster) -> float:
    """Roughly the multiplications that one example takes. Counting them, unlike timing, gives a report that repeats."""
    layers = [layer for layer in forecaster.modules() if not isinstance(layer, nn.Embedding)]
    weights = sum(weight.numel() for layer in layers for weight in layer.parameters(recurse=False))
    steps = max(1, forecaster.cells_each // 2, min(forecaster.spec.lookback, 96) // 4)
    return weights * steps + 10_000 * forecaster.cells_each * (2 + len(forecaster.members))


def _trials(model: Fitted, data: Prepared, sampler: Sampler) -> list[Trial]:
    """The test examples; failing that, each member's own held-out ones; failing that, training examples."""
    forecaster = model.forecaster
    most = max(int(min(_MOST_OUTCOMES / forecaster.cells_each, _WORK / _work(forecaster))), _FEWEST_SHUFFLED)
    if data.test is not None:
        return [Trial.of(model, data.test, most)]
    held_out = sampler.held_out.cpu()
    if not held_out.numel():
        return [_own_trial(forecaster, model, data, _training_examples(sampler, most), most)]
    folds = forecaster.folds(held_out)
    return [_own_trial(own, model, data, index, -(-most // len(folds))) for own, index in folds]


def _training_examples(sampler: Sampler, count: int) -> Tensor:
    return sampler.first_examples(-(-count // sampler.batch_size))


def _own_trial(forecaster: Forecaster, model: Fitted, data: Prepared, among: Tensor, most: int) -> Trial:
    """From the data that training used."""
    index = among[np.random.default_rng(0).choice(len(among), min(len(among), most), replace=False)]
    truth, weight, censored = (
        None if part is None else part.reshape(len(index), -1) for part in model.outcome.known(data.source, index)
    )
    return Trial(forecaster, model.outcome, data.source, index, truth, weight, among, censored)  # type: ignore[arg-type]


def _outcomes(predicted: Form, truth: Tensor, weight: Tensor, censored: Tensor | None = None) -> Outcomes:
    below, up_to = (part.numpy() for part in predicted.levels_of(truth, censored))
    pit = below + np.random.default_rng(0).random(len(truth)) * (up_to - below)
    return Outcomes(truth.numpy(), Distribution(predicted).quantile(0.5), pit, weight.numpy())


def _frequencies(predicted: Form, judged: Judgement) -> np.ndarray:
    """[3, bins] the last count of each bin, and the observed and the predicted share of the rows in it."""
    ends = np.unique(np.linspace(0, max(np.quantile(judged.truth, 0.998), 2), 21).round())
    up_to = judged.truth[:, None] <= ends, Distribution(predicted).cdf(ends[None])
    return np.stack([ends, *(np.diff(np.average(part, 0, judged.weight), prepend=0) for part in up_to)])


def _importance(trials: list[Trial], task: Task) -> tuple[list[Importance], str]:
    columns, at_hand = len(insight.inputs_of(trials[0].outcome.codec)), sum(len(trial.index) for trial in trials)
    if not columns:
        return [], "The model has no input columns."
    if len(trials[0].donors) < 2:
        return [], "There are too few examples to shuffle."
    affordable = _WORK / _work(trials[0].forecaster) / (columns + 1)
    if affordable < _FEWEST_SHUFFLED / 10:
        return (
            [],
            f"Shuffling all {columns:,} columns would slow every run. model.importance(frame) does it on request.",
        )
    count = min(max(int(affordable), _FEWEST_SHUFFLED), _MOST_SHUFFLED, at_hand)
    each, repeats = -(-count // len(trials)), min(max(int(affordable / count), 1), 5 if count < 500 else 1)
    rows = [Importance(*row) for row in insight.importance(trials, each, repeats)]
    used = sum(len(trial.index[:each]) for trial in trials)
    return rows, f"From {used:,} {task.wording.examples}."


def _maps(model: Fitted, data: Prepared, sampler: Sampler, ranked: list[str]) -> tuple[list[EmbeddingMap], str]:
    """Of the most important categorical columns, with the levels that are commonest in a sample of training data."""
    rank = {name: place for place, name in enumerate(ranked)}
    columns = [column for column in insight.inputs_of(model.codec) if len(column.levels) > 1]
    columns.sort(key=lambda column: rank.get(column.column, 0))
    if not columns:
        return [], ""
    inputs = data.source.gather(_training_examples(sampler, data.source.chunk)[: 2 * data.source.chunk]).inputs
    maps = []
    for column in columns[:_MOST_MAPS]:
        counts = column.of(inputs).flatten().bincount(minlength=len(column.levels) + 1)[1:]
        chosen = counts.sort(descending=True, stable=True).indices[:_MOST_LEVELS]
        if spaces := insight.vectors(model.forecaster, column, chosen + 1):
            points = np.pad(insight.shared_axes(spaces), ((0, 0), (0, 1)))[:, :2]
            levels = [column.levels[code] for code in chosen.tolist()]
            maps.append(EmbeddingMap(column.column, levels, points, len(column.levels)))
    rest = f"These are {_MOST_MAPS} of {len(columns):,} columns; model.embeddings(column) gives any other."
    return maps, rest if len(columns) > _MOST_MAPS else ""


def _settings(model: Fitted, training: Training, sampler: Sampler) -> dict[str, str]:
    def with_arguments(name: str, arguments: dict[str, Any]) -> str:
        listed = ", ".join(f"{key}={list(x) if isinstance(x, tuple) else x}" for key, x in arguments.items())
        return f"{name} ({listed})" if listed else name

    blueprint, parameters = model.blueprint, sum(x.numel() for x in model.forecaster.members[0].parameters())
    return {
        "Model": with_arguments(blueprint.plugin, blueprint.arguments),
        "Head": with_arguments(blueprint.head, blueprint.head_arguments),
        "Members": f"{blueprint.members}, of {parameters:,} weights each",
        **({"Prior": f"{share:.0%} of the forecast"} if (share := model.forecaster.calibration.prior_share) else {}),
        "Training": f"{training.steps:,} steps of {sampler.batch_size:,} in {training.seconds:.1f} s",
        "Device": f"{training.device}, on the {training.engine} engine",
        "Versions": f"Ogive {ogive.__version__}, torch {torch.__version__}",
    }
