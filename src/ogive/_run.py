"""One run, top to bottom: read, split, build, fit, calibrate, score, save."""

from pathlib import Path
from typing import Any

from ogive import _console, _folder, _registry, _store
from ogive._config.job import Job
from ogive._contracts import Sampler
from ogive._model import Model, load
from ogive.data.module import DataModule
from ogive.scoring.baselines import baseline_scores
from ogive.scoring.forecaster import Forecaster
from ogive.training import supervisor
from ogive.training.fit import Outcome, fit
from ogive.training.members import sampler_for


def run(job: Job, fold: tuple[int, int] | None = None) -> Model | None:
    """Train as `job` says. Under DDP, only the first rank returns the model."""
    config = job.config
    out = Path(config["out"]).expanduser() if config.get("out") else None
    if out and config.get("resume") and _folder.is_finished(out):
        _console.note(f"{out} has finished already; there is nothing to resume.")
        return load(out)
    if out and not config.get("resume"):
        _folder.refuse_if_used(out)

    with _console.recording():
        _registry.discover().warn()
        start = _store.load(Path(config["init"]).expanduser()) if config.get("init") else None
        data = job.data(start and start.codec, fold)
        _describe(data)

        blueprint, settings = job.blueprint(data.spec), job.settings(data.spec, out)
        members = blueprint.build(data.spec, job.seed)
        forecaster, sampler = Forecaster(members), sampler_for(members, data._sampler)
        if start:
            _store.load_weights(forecaster, start.forecaster.state_dict(), "init needs the saved model's own shape")

        if out and not config.get("resume"):
            _folder.write_config(out, config)
        outcome = fit(members, data._source, sampler, settings, data._fingerprint() if out else "")
        if not outcome.is_first_rank:
            return None

        forecaster.to(outcome.device)
        val_crps = _calibrate(forecaster, data, sampler, outcome)
        model = Model(_store.Parts(blueprint, data._codec, forecaster, job.column_keys()))
        model.metrics = _metrics(model, data, outcome, val_crps)

    if out:
        model.save(out / "model")
        _folder.write_metrics(out, model.metrics)
    return model


def _describe(data: DataModule) -> None:
    """Say what each column was taken for, so that a wrong guess is seen."""
    by_role: dict[str, list[str]] = {}
    for name, role in data._codec.roles().items():
        kind, _, detail = role.partition(", ")
        by_role.setdefault(kind, []).append(f"{name} ({detail})" if detail and ":" not in kind else name)
    lines = [f"  {role}: {', '.join(names)}" for role, names in by_role.items()]
    _console.note("\n".join([data._summary(), *lines]))


def _calibrate(forecaster: Forecaster, data: DataModule, sampler: Sampler, outcome: Outcome) -> float | None:
    """Out-of-fold predictions must come from weights that never saw the held-out examples."""
    members = forecaster._members
    final = [supervisor.weights_of(member) for member in members] if outcome.unseeing else None
    if outcome.unseeing:
        supervisor.load(members, outcome.unseeing)
    val_crps = forecaster.calibrate(data._source, sampler, data._codec.lower, data._codec.upper)
    if final:
        supervisor.load(members, final)
    return val_crps


def _metrics(model: Model, data: DataModule, outcome: Outcome, val_crps: float | None) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    if data._test is not None:
        metrics |= {f"test/{name}": score for name, score in model._scores(data._test).items()}
        metrics |= {f"baseline/{name}": score for name, score in baseline_scores(data, data._test).items()}
    if val_crps is not None:
        metrics["val/crps"] = val_crps
    return metrics | {
        "train/loss": outcome.loss,
        "train/steps": outcome.steps,
        "train/seconds": outcome.seconds,
        "train/resumed_at_step": outcome.resumed_at,
        "device": str(outcome.device),
        "engine": outcome.engine,
    }
