"""One run, top to bottom: read, split, build, fit, calibrate, score, save."""

from typing import Any

from ogive import files
from ogive.config.job import Job
from ogive.data.module import DataModule
from ogive.model import store
from ogive.model.model import Model
from ogive.plugin import registry
from ogive.predict.forecaster import Forecaster
from ogive.report.gather import write_report
from ogive.run import folder, folds
from ogive.scoring.baselines import baseline_scores
from ogive.system import console, places, ranks
from ogive.training import supervisor
from ogive.training.fit import Outcome, fit
from ogive.training.members import sampler_for


def run(job: Job, fold: tuple[int, int] | None = None) -> Model | None:
    """Train as `job` says, in a folder that `launch` has claimed. Under DDP, only the first rank returns the model."""
    config, out = job.config, job.out
    with console.recording() as warnings:
        registry.discover().warn()
        start = store.load(places.named(config["init"])) if config.get("init") else None
        data = job.data(start.codec if start else None, fold)
        _describe(data)

        blueprint, settings = job.blueprint(data.spec), job.settings(data.spec, out)
        members = blueprint.build(data.spec, job.seed)
        forecaster, sampler = Forecaster(members), sampler_for(members, data._sampler)
        if start:
            store.load_weights(forecaster, start.forecaster.state_dict(), "init needs the saved model's own shape")

        ranks.agreed(None)  # a rank that could not get this far must not leave the others waiting
        outcome = fit(members, data._source, sampler, settings, data._fingerprint() if out else "")
        if not outcome.is_first_rank:
            return None

        forecaster.to(outcome.device)
        with supervisor.wearing(members, outcome.unseeing):  # weights that never saw the held-out examples
            val_crps = forecaster.calibrate(data._source, sampler, data._codec.lower, data._codec.upper)
        model = Model(store.Parts(blueprint, data._codec, forecaster, job.column_keys()))
        model.metrics = _metrics(model, data, outcome, val_crps)

    if out:
        model.save(out / "model")
        if fold:
            files.write(folds.predictions(model, data), out / folds.FILE)
        write_report(out / "report.html", model, data, sampler, outcome, warnings)
        folder.write_metrics(out, model.metrics)
    return model


def _describe(data: DataModule) -> None:
    """Say what each column was taken for, so that a wrong guess is seen."""
    by_role: dict[str, list[str]] = {}
    for name, role in data._codec.roles().items():
        kind, _, detail = role.partition(", ")
        by_role.setdefault(kind, []).append(f"{name} ({detail})" if detail and ":" not in kind else name)
    lines = [f"  {role}: {', '.join(names)}" for role, names in by_role.items()]
    console.note("\n".join([data._summary(), *lines]))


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
