"""A model from a checkpoint: the run's data prepared again, and the end of its pipeline with those weights."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning
import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ogive.config.job import FROM_A_FRAME, Job
from ogive.core import OgiveError
from ogive.data import declared_by
from ogive.model import Fitted, store
from ogive.predict import Forecaster
from ogive.run import command, kept, pipeline
from ogive.run import folder as folders
from ogive.run.assessment import assess
from ogive.run.prior import add_prior
from ogive.system import console, places
from ogive.training import checkpoints, using_weights

_Path = str | os.PathLike[str]
_OF_THE_MODEL = ("model", "head", "data", "optim", "seed", "init", "calibrate", "adapt_head", "prior")  # no _target_


def from_checkpoint(path: Path, named: _Path | None, frame: Any) -> Fitted:
    checkpoint, run = _read(path), _run_of(path, named)
    job, facts = _job(run, frame), checkpoint["ogive"]
    start = store.load(places.named(job.config["init"])) if job.config.get("init") else None
    job, data, blueprint = pipeline.prepared(job, start, command.fold_of(run))
    if data.fingerprint() != facts["data"]:
        raise OgiveError(f"{path} was trained on other data than {run} has now. Give the original as data=.")

    members = blueprint.build(data.codec.spec, job.seed)
    model = Fitted(blueprint, data.codec, Forecaster(members), job.column_keys())
    is_ours = path.resolve() == folders.checkpoint(run).resolve()
    if not is_ours and kept.KEY not in checkpoint:
        console.warn(f"{path} does not say which weights were validated, so they may not be the averaged ones.")
    each = validated = None if is_ours else checkpoint.get(kept.KEY)
    state = checkpoint["state_dict"]
    if not each and state.keys() == members[0].state_dict().keys():  # a plugin that ran Lightning's loop itself
        each = [state]
    if each:
        state = {f"members.{at}.{name}": value for at, own in enumerate(each) for name, value in own.items()}
    store.load_weights(model.forecaster, state, f"{path} does not fit the model of {run}")

    sampler = data.sampler(len(members), pipeline.variants_of(model, start))
    model.forecaster.trained_for = facts.get("last", (0, 0))
    race = checkpoint["callbacks"].get("Supervisor", {}).get("race")
    model.forecaster.drop(race["dropped"] if race else ())
    if job.adds_prior and data.codec.spec.horizon:
        add_prior(model, data, sampler, job.checked_settings(), facts["step"], start)
    is_refitted = not validated and facts["step"] > (facts["main_ended"] or facts["step"])
    with using_weights(members, checkpoint["callbacks"]["Supervisor"]["best"] if is_refitted else None):
        held_out = model.calibrate(data, sampler, job.calibrate, bool(race))
    model.metrics = assess(model, data, held_out) | {"train/steps": facts["step"]}
    return model


def _read(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise OgiveError(f"there is no checkpoint {path}.")
    try:
        return checkpoints.read(path)
    except OgiveError as error:
        raise OgiveError(
            f"{path} is damaged, or is not a whole checkpoint of an Ogive run. Keep checkpoints without "
            "save_weights_only; for one from your own Trainer, load the module and use ogive.calibrate."
        ) from error


def _run_of(path: Path, named: _Path | None) -> Path:
    for candidate in path.absolute().parents if named is None else [places.named(named).absolute()]:
        if folders.is_run(candidate):
            return candidate
    where = f"above {path}" if named is None else f"in {named}"
    raise OgiveError(f"there is no run's config.yaml {where}. Move the file into its run, or give ogive.load run=DIR.")


def _job(run: Path, frame: Any) -> Job:
    try:
        saved: Any = OmegaConf.to_container(OmegaConf.load(run / "config.yaml"), resolve=True)
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise OgiveError(f"{run / 'config.yaml'} is damaged. Restore a copy.") from error
    job = Job({key: saved[key] for key in _OF_THE_MODEL if key in saved} | {"trainer": {"accelerator": "cpu"}})
    job = job.resolved()
    own: dict[str, Any] = {}
    if isinstance(frame, lightning.LightningDataModule):
        frame, own, _ = declared_by(frame)
    keys = job.config["data"]
    if frame is None and keys["path"] == FROM_A_FRAME:
        raise OgiveError(f"{run} was given a frame, which calibration needs. Use ogive.load(CHECKPOINT, data=frame).")
    lost = [key for key in ("test_path", "labels") if isinstance(keys.get(key), str) and keys[key] == FROM_A_FRAME]
    keys = keys | {key: own.get(key) for key in lost}
    if "test_path" in lost and keys["test_path"] is None:
        keys["test"] = 0  # the same rows are trained on, with none to score
    return replace(job, config=job.config | {"data": keys}, frame=job.frame if frame is None else frame)
