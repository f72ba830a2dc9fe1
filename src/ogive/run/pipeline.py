"""One run, top to bottom: prepare, fit the components, finish, save."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

from ogive import files
from ogive.config.job import Job
from ogive.ensemble import Members, stacked_and_calibrated
from ogive.model import Fitted, Targets, store
from ogive.outcomes import outcome_of
from ogive.plugin import registry
from ogive.report import write_report
from ogive.run import folder, folds, validated
from ogive.run.finishing import finish
from ogive.run.preparing import Preparation, prepare
from ogive.run.tracking import Tracking
from ogive.system import console, ranks
from ogive.training import Settings, Training, fit

_WATCHED_OUTPUTS = 8000  # that val/crps is worked out on at each validation, if a callback watches it


def run(job: Job, fold: tuple[int, int] | None = None) -> Targets | None:
    """Train as `job` says, in a folder that `launch` has claimed. Under DDP, only the first rank returns the model."""
    with Tracking() as tracking:
        with console.recording() as warnings:
            registry.discover().warn()
            user_metrics = job.own_metrics()
            prepared = prepare(job.resolved(), fold)
            job, data = prepared.job, prepared.data
            console.note(prepared.description())

            settings = _settings(prepared)
            training = _train(prepared, settings, tracking)
            if not training.is_first_rank:
                return None
            trained = prepared.trained(
                training.counts, training.dropped, training.before_refit, training.steps, settings
            )
            model = finish(trained, job.column_keys(), job.calibrate, user_metrics, _facts(training))
            _explain_members(prepared, training, model)

        targets = Targets.of_one(model)
        if out := job.out:
            store.save(targets, out / "model")
            if fold:
                files.write(folds.predictions(model, data), out / folds.FILE)
            write_report(out / "report.html", model, trained, training, warnings)
            folder.write_metrics(out, model.metrics)
        tracking.score(model.metrics)
        return targets


def _settings(prepared: Preparation) -> Settings:
    job = prepared.job
    return replace(
        job.settings(prepared.data.codec.spec, job.out),
        score=partial(_held_out_crps, prepared),
        variants=prepared.variants,
        shared=(job.config.get("strategy") or {}).get("name") == "members",
    )


def _train(prepared: Preparation, settings: Settings, tracking: Tracking) -> Training:
    """Train the networks in place. They are left on the device that they were trained on."""
    job, data, networks = prepared.job, prepared.data, prepared.networks
    tracking.begin(job, prepared.blueprint, settings)
    ranks.agreed(None)  # a rank that could not get this far must not leave the others waiting
    if job.out:
        settings = replace(settings, checkpoint=folder.checkpoint(job.out), fingerprint=data.fingerprint())
    training = fit(networks, data.source, prepared.sampler, validated.noting_validated(settings, networks))
    for network in networks:
        network.to(training.device)
    return training


def _held_out_crps(prepared: Preparation, trained_for: tuple[int, int]) -> float:
    """The CRPS of the members as they are now, on a sample of the held-out examples and before calibration."""
    so_far, data = prepared.trained(trained_for), prepared.data
    if not so_far.folds:
        return math.nan
    outcome = outcome_of(data.codec, prepared.networks[0].head)
    _, held_out = stacked_and_calibrated([Members.fit(so_far)], outcome, data, so_far.folds, False, _WATCHED_OUTPUTS)
    judgement = outcome.judgement(held_out)
    return judgement.scores["crps"] if judgement else math.nan


def _explain_members(prepared: Preparation, training: Training, model: Fitted) -> None:
    """Say why the model has fewer members than were trained, if it has."""
    trained, kept = len(prepared.networks), model.blueprint.members
    behind = len(training.dropped or ()) * trained // prepared.variants
    reasons = {
        "fell too far behind on the validation rows to go on training": behind,
        "added nothing to the others' predictions of the validation rows": trained - kept - behind,
    }
    if kept < trained:
        told = " and ".join(f"{count} {reason}" for reason, count in reasons.items() if count)
        console.note(
            f"The model keeps {kept} of the {trained} members, which come in {prepared.variants} variants: {told}."
        )


def _facts(training: Training) -> dict[str, Any]:
    return {
        "train/loss": training.loss,
        "train/steps": training.steps,
        "train/seconds": training.seconds,
        "train/resumed_at_step": training.resumed_at,
        "device": str(training.device),
        "engine": training.engine,
    }
