"""A model from a checkpoint: the run's data prepared again, and the end of its pipeline with those weights."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import lightning
import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from torch import nn

from ogive.config import FROM_A_FRAME
from ogive.config.job import Job
from ogive.core import OgiveError
from ogive.data import declared_by
from ogive.ensemble import COMPONENT_KEYS
from ogive.model import Targets, store
from ogive.plugin import Module
from ogive.run import command, validated
from ogive.run import folder as folders
from ogive.run.finishing import finish
from ogive.run.preparing import prepare
from ogive.system import console, places
from ogive.training import checkpoints

_Path = str | os.PathLike[str]
_MODEL_KEYS = ("model", "head", "data", "optim", "seed", "init", "calibrate", "adapt_head", *COMPONENT_KEYS)


def from_checkpoint(path: Path, named: _Path | None, frame: Any) -> Targets:
    """`named` is the run's folder, and `frame` its data, where they are not to be found from the checkpoint."""
    checkpoint, run = _read(path), _run_of(path, named)
    prepared = prepare(_job(run, frame), command.fold_of(run))
    job, facts = prepared.job, checkpoint["ogive"]
    if prepared.data.fingerprint() != facts["data"]:
        raise OgiveError(f"{path} was trained on other data than {run} has now. Give the original as data=.")

    is_last = path.resolve() == folders.checkpoint(run).resolve()
    if not is_last and validated.KEY not in checkpoint:
        console.warn(f"{path} does not say which weights were validated, so they may not be the averaged ones.")
    validated_weights = None if is_last else checkpoint.get(validated.KEY)
    misfit = f"{path} does not fit the model of {run}"
    _load_networks(prepared.networks, validated_weights, checkpoint["state_dict"], misfit)

    supervisor = checkpoint["callbacks"].get("Supervisor", {})
    dropped = supervisor["race"]["dropped"] if supervisor.get("race") else None
    is_refitted = not validated_weights and facts["step"] > (facts["main_ended"] or facts["step"])
    before_refit = supervisor["best"] if is_refitted else None
    trained = prepared.trained(facts.get("last", (0, 0)), dropped, before_refit, facts["step"], job.checked_settings())
    return Targets.of_one(finish(trained, job.column_keys(), job.calibrate, {}, {"train/steps": facts["step"]}))


def _load_networks(
    networks: Sequence[Module], by_network: list[dict[str, Any]] | None, state: dict[str, Any], misfit: str
) -> None:
    """From each one's own weights if there are such, and otherwise from the checkpoint's `state`."""
    if not by_network and state.keys() == networks[0].state_dict().keys():  # a plugin that ran Lightning's loop itself
        by_network = [state]
    if by_network:
        state = {f"members.{place}.{name}": x for place, each in enumerate(by_network) for name, x in each.items()}
    store.load_weights(nn.ModuleDict({"members": nn.ModuleList(networks)}).eval(), state, misfit)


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
            places.refuse_module_run(candidate)
            return candidate
    where = f"above {path}" if named is None else f"in {named}"
    raise OgiveError(f"there is no run's config.yaml {where}. Move the file into its run, or give ogive.load run=DIR.")


def _job(run: Path, frame: Any) -> Job:
    """The part of the run's job that makes its model, on the CPU. It names no class, so no code is run."""
    try:
        saved: Any = OmegaConf.to_container(OmegaConf.load(run / "config.yaml"), resolve=True)
    except (yaml.YAMLError, OmegaConfBaseException) as error:
        raise OgiveError(f"{run / 'config.yaml'} is damaged. Restore a copy.") from error
    job = Job({key: saved[key] for key in _MODEL_KEYS if key in saved} | {"trainer": {"accelerator": "cpu"}})
    job = job.resolved()
    declared: dict[str, Any] = {}
    if isinstance(frame, lightning.LightningDataModule):
        frame, declared, _ = declared_by(frame)
    keys = job.config["data"]
    if frame is None and keys["path"] == FROM_A_FRAME:
        raise OgiveError(f"{run} was given a frame, which calibration needs. Use ogive.load(CHECKPOINT, data=frame).")
    lost = [
        key for key in ("test_path", "labels", "events") if isinstance(keys.get(key), str) and keys[key] == FROM_A_FRAME
    ]
    keys = keys | {key: declared.get(key) for key in lost}
    if "test_path" in lost and keys["test_path"] is None:
        keys["test"] = 0  # the same rows are trained on, with none to score
    return replace(job, config=job.config | {"data": keys}, frame=job.frame if frame is None else frame)
