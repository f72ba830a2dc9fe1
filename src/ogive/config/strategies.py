"""The `strategy` group: how many processes a run has, and what each tells its `lightning.Trainer`."""

from collections.abc import Callable
from typing import Any

import hydra.utils
import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import ParallelStrategy

from ogive.config import Config
from ogive.core import OgiveError
from ogive.system import ranks
from ogive.training import Settings, resolve_accelerator

# Looking for unused parameters also keeps DDP's buckets as they began, so a resumed run adds up in the same order.
_DDP = {"_target_": "lightning.pytorch.strategies.DDPStrategy", "find_unused_parameters": True}
_CPU_PROCESSES = 2


def is_distributed(section: Config) -> bool:
    if "_target_" in section:
        try:
            return issubclass(hydra.utils.get_class(section["_target_"]), ParallelStrategy)
        except (ImportError, ValueError) as error:
            raise OgiveError(f"cannot import the strategy {section['_target_']}.") from error
    if (name := section.get("name", "single")) not in ("single", "ddp", "members"):
        raise OgiveError(f'strategy.name must be single, ddp or members, not "{name}".')
    return name != "single"


def refuse_several_devices(trainer: Config) -> None:
    for key in ("devices", "num_nodes"):
        value = trainer.get(key)
        if value not in (None, 1, "auto") and not (isinstance(value, list) and len(value) == 1):
            raise OgiveError(f"trainer.{key}={value} needs strategy=ddp or strategy=members.")


def processes(settings: Settings) -> int:
    """One for each device: every GPU, or two on the CPU, unless `trainer.devices` says."""
    if settings.trainer.get("num_nodes", 1) != 1:
        raise OgiveError("several nodes need a launcher. Start the command on each with torchrun, or with srun.")
    accelerator = settings.trainer.get("accelerator", "auto")
    has_cuda = accelerator != "cpu" and torch.cuda.is_available()
    if not has_cuda and torch.backends.mps.is_available() and resolve_accelerator(accelerator) == "mps":
        raise OgiveError("strategy=ddp does not run on Apple's GPU. Leave it out, or add trainer=cpu.")
    count = _count(settings.trainer.get("devices")) or (torch.cuda.device_count() if has_cuda else _CPU_PROCESSES)
    if has_cuda and count > torch.cuda.device_count():
        raise OgiveError(f"trainer.devices asks for {count} GPUs, and there are {torch.cuda.device_count()}.")
    return count


def _count(devices: Any) -> int | None:
    if devices in (None, "auto", -1):
        return None
    count = len(devices) if isinstance(devices, list) else devices
    if not isinstance(count, int) or count < 1:
        raise OgiveError(f"trainer.devices must be a count, a list of GPU numbers or auto, not {devices}.")
    return count


def arguments(section: Config, trainer: Config, build: Callable[[Config, str], Any]) -> Config:
    """The cluster environment is always named, or Lightning would guess one from the shell and start processes."""
    keys = {key: value for key, value in section.items() if key != "name"}
    plugins, devices = trainer.get("plugins", []), trainer.get("devices")
    place = ranks.place()
    if not is_distributed(section):
        if keys and "_target_" not in keys:
            raise OgiveError(f"strategy.{min(keys)} needs strategy=ddp.")
        chosen = {"strategy": build(keys, "strategy")} if keys else {}
        return chosen | {"plugins": [*plugins, LightningEnvironment()], "devices": devices if _count(devices) else 1}
    if place is None:
        raise OgiveError("this command works in one process. Leave out strategy=ddp.")
    nodes = place.world_size // place.local_world_size
    if _count(devices) not in (None, place.local_world_size) or trainer.get("num_nodes", 1) not in (1, nodes):
        raise OgiveError(
            f"{nodes} x {place.local_world_size} processes were started, which trainer.num_nodes and trainer.devices "
            "contradict. Leave them out."
        )
    if section.get("name") == "members":  # to Lightning, each rank is a run on one device
        if keys:
            raise OgiveError(f"strategy.{min(keys)} needs strategy=ddp.")
        has_cuda = torch.cuda.is_available() and trainer.get("accelerator") != "cpu"
        own = (
            [(devices if isinstance(devices, list) else range(place.local_world_size))[place.local_rank]]
            if has_cuda
            else 1
        )
        callbacks = [each for each in trainer["callbacks"] if not (place.rank and isinstance(each, Checkpoint))]
        return {"plugins": [*plugins, LightningEnvironment()], "devices": own, "num_nodes": 1, "callbacks": callbacks}
    return {
        "strategy": build(keys if "_target_" in keys else _DDP | keys, "strategy"),
        "plugins": [*plugins, TorchElasticEnvironment()],
        "devices": devices if isinstance(devices, list) and torch.cuda.is_available() else place.local_world_size,
        "num_nodes": nodes,
    }
