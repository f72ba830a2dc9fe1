"""One run, top to bottom: read, split, build, fit, calibrate, score, save."""

from dataclasses import replace
from typing import Any

from ogive import files
from ogive.config.job import Job
from ogive.data import Prepared
from ogive.model import Fitted, store
from ogive.plugin import registry
from ogive.predict import Forecaster
from ogive.report import write_report
from ogive.run import folder, folds
from ogive.system import console, places, ranks
from ogive.training import Training, fit, using_weights


def run(job: Job, fold: tuple[int, int] | None = None) -> Fitted | None:
    """Train as `job` says, in a folder that `launch` has claimed. Under DDP, only the first rank returns the model."""
    config, out = job.config, job.out
    with console.recording() as warnings:
        registry.discover().warn()
        start = store.load(places.named(config["init"])) if config.get("init") else None
        data = job.data(start.codec if start else None, fold)
        _describe(data)

        spec = data.codec.spec
        blueprint, settings = job.blueprint(spec), job.settings(spec, out)
        members = blueprint.build(spec, job.seed)
        model = Fitted(blueprint, data.codec, Forecaster(members), job.column_keys())
        sampler = data.sampler(len(members), members[0].variants)
        if start:
            store.load_weights(
                model.forecaster, start.forecaster.state_dict(), "init needs the saved model's own shape"
            )

        ranks.agreed(None)  # a rank that could not get this far must not leave the others waiting
        if out:
            settings = replace(settings, checkpoint=folder.checkpoint(out), fingerprint=data.fingerprint())
        training = fit(members, data.source, sampler, settings)
        if not training.is_first_rank:
            return None

        model.forecaster.to(training.device)
        with using_weights(members, training.before_refit):
            val_crps = model.outcome.calibrate(model.forecaster, data.source, sampler)
        model.metrics = _metrics(model, data, training, val_crps)

    if out:
        store.save(model, out / "model")
        if fold:
            files.write(folds.predictions(model, data), out / folds.FILE)
        write_report(out / "report.html", model, data, sampler, training, warnings)
        folder.write_metrics(out, model.metrics)
    return model


def _describe(data: Prepared) -> None:
    """Say what each column was taken for, so that a wrong guess is seen."""
    by_role: dict[str, list[str]] = {}
    for name, role in data.codec.roles().items():
        kind, _, detail = role.partition(", ")
        by_role.setdefault(kind, []).append(f"{name} ({detail})" if detail and ":" not in kind else name)
    lines = [f"  {role}: {', '.join(names)}" for role, names in by_role.items()]
    console.note("\n".join([data.summary, *lines]))


def _metrics(model: Fitted, data: Prepared, training: Training, val_crps: float | None) -> dict[str, Any]:
    metrics: dict[str, Any] = {}
    if data.test is not None:
        metrics |= {f"test/{name}": score for name, score in model.scores(data.test).items()}
        metrics |= {f"baseline/{name}": score for name, score in model.outcome.baseline(data, data.test).items()}
    if val_crps is not None:
        metrics["val/crps"] = val_crps
    return metrics | {
        "train/loss": training.loss,
        "train/steps": training.steps,
        "train/seconds": training.seconds,
        "train/resumed_at_step": training.resumed_at,
        "device": str(training.device),
        "engine": training.engine,
    }
