"""One run, top to bottom: read, split, build, fit, calibrate, score, save."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from ogive import files
from ogive.config.job import Job
from ogive.data import Prepared, Sampler, TooShort
from ogive.model import Fitted, store
from ogive.outcomes import better_head
from ogive.plugin import Blueprint, registry
from ogive.predict import Forecaster
from ogive.report import write_report
from ogive.run import folder, folds, kept
from ogive.run.assessment import assess, assess_by
from ogive.run.prior import add_prior
from ogive.run.tracking import Tracking
from ogive.system import console, places, ranks
from ogive.training import Training, fit, using_weights


def run(job: Job, fold: tuple[int, int] | None = None) -> Fitted | None:
    """Train as `job` says, in a folder that `launch` has claimed. Under DDP, only the first rank returns the model."""
    with Tracking() as tracking:
        return _run(job, fold, tracking)


def _run(job: Job, fold: tuple[int, int] | None, tracking: Tracking) -> Fitted | None:
    config, out = job.config, job.out
    with console.recording() as warnings:
        registry.discover().warn()
        own_metrics, job = job.own_metrics(), job.resolved()
        start = store.load(places.named(config["init"])) if config.get("init") else None
        job, data, blueprint = prepared(job, start, fold)
        _describe(data, blueprint)

        members, settings = blueprint.build(data.codec.spec, job.seed), job.settings(data.codec.spec, out)
        learning = [layer for member in members for layer in member.modules() if layer.training]
        model = Fitted(blueprint, data.codec, Forecaster(members), job.column_keys())
        for layer in learning:  # as they were built
            layer.training = True
        size = data.sampler(1).batch_size * count if (count := settings.accumulate_grad_batches) > 1 else None
        variants = variants_of(model, start)
        sampler = data.sampler(len(members), variants, size)
        is_shared = (config.get("strategy") or {}).get("name") == "members"
        settings = replace(
            settings, score=partial(_held_out_crps, model, data, sampler), variants=variants, shared=is_shared
        )
        if start:
            weights = start.forecaster.members.state_dict()
            store.load_weights(model.forecaster.members, weights, "init needs the saved model's own shape")

        tracking.begin(job, blueprint, settings)
        ranks.agreed(None)  # a rank that could not get this far must not leave the others waiting
        if out:
            settings = replace(settings, checkpoint=folder.checkpoint(out), fingerprint=data.fingerprint())
        training = fit(members, data.source, sampler, kept.noting_validated(settings, members))
        if not training.is_first_rank:
            return None

        model.forecaster.to(training.device).trained_for = training.counts
        model.forecaster.drop(training.dropped or ())
        if job.adds_prior and data.codec.spec.horizon:
            add_prior(model, data, sampler, settings, training.steps, start)
        with using_weights(members, training.before_refit):
            held_out = model.calibrate(data, sampler, job.calibrate, training.dropped is not None)
        model.metrics = assess(model, data, held_out) | assess_by(own_metrics, model, data) | _facts(training)

    if out:
        store.save(model, out / "model")
        if fold:
            files.write(folds.predictions(model, data), out / folds.FILE)
        write_report(out / "report.html", model, data, sampler, training, warnings)
        folder.write_metrics(out, model.metrics)
    tracking.score(model.metrics)
    return model


def variants_of(model: Fitted, start: Fitted | None) -> int:
    """How many members share each fold. A run from `start` has only the variants that were left there."""
    if start and _has_dropped(start):
        model.forecaster.variants = start.forecaster.variants
        return start.forecaster.variants
    return model.forecaster.networks[0].variants


def _has_dropped(model: Fitted) -> bool:
    members = model.forecaster.networks
    return model.forecaster.variants < members[0].variants <= len(members)


def _held_out_crps(model: Fitted, data: Prepared, sampler: Sampler, counts: tuple[int, int]) -> float:
    """Of the members as they are now, on a sample and before calibration."""
    model.forecaster.to(model.forecaster.networks[0].device).trained_for = counts
    judged = model.outcome.calibrate(model.forecaster, data, sampler, False, cells=8000)
    return judged.scores["crps"] if judged else math.nan


def prepared(job: Job, start: Fitted | None, fold: tuple[int, int] | None) -> tuple[Job, Prepared, Blueprint]:
    """The job as far as the data allows it, the data, and the network with the head that its outcome asks for."""
    try:
        data = job.data(start.codec if start else None, fold)
    except TooShort:
        if start or not job.adds_prior:
            raise
        console.warn(f"there is too little history to train model={job.plugin.name}, so the forecast is the prior's.")
        return prepared(job.with_prior_alone(), start, fold)
    spec = data.codec.spec
    blueprint = job.blueprint(spec, better_head(job.head.cls, data) if job.adapts_head else None)
    if start and _has_dropped(start):
        blueprint = replace(blueprint, members=start.blueprint.members)
    if spec.outcome == "real" or start or job.config["data"].get("outcome") != "auto" or blueprint.serves(spec):
        return job, data, blueprint
    console.note(f"model={blueprint.plugin} does not follow head.width, so the target is taken as a real number.")
    return prepared(job.with_data(outcome="real"), start, fold)


def _describe(data: Prepared, blueprint: Blueprint) -> None:
    """Say what each column was taken for, so that a wrong guess is seen."""
    by_role: dict[str, list[str]] = {}
    for name, role in data.codec.roles().items():
        kind, _, detail = role.partition(", ")
        by_role.setdefault(kind, []).append(f"{name} ({detail})" if detail and ":" not in kind else name)
    lines = [f"  {role}: {', '.join(names)}" for role, names in by_role.items()]
    console.note("\n".join([data.summary, *lines, f"  head: {blueprint.head}"]))


def _facts(training: Training) -> dict[str, Any]:
    return {
        "train/loss": training.loss,
        "train/steps": training.steps,
        "train/seconds": training.seconds,
        "train/resumed_at_step": training.resumed_at,
        "device": str(training.device),
        "engine": training.engine,
    }
