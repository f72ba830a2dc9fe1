"""Reads the `strategy` group: how many processes a run has, and what each tells its `lightning.Trainer`."""

from typing import Any

import hydra.utils
import torch
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins.environments import LightningEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import ParallelStrategy

from ogive.config import Config, attachments, without_keys
from ogive.core import OgiveError
from ogive.system import ranks
from ogive.training import resolve_accelerator

# Looking for unused parameters also keeps DDP's buckets as they began, so a resumed run adds up in the same order.
_DDP = {"_target_": "lightning.pytorch.strategies.DDPStrategy", "find_unused_parameters": True}
_CPU_PROCESSES = 2  # the fewest that make a run distributed; one process already uses all the cores


class _NodeOfItsOwn(TorchElasticEnvironment):
    """Shows each process as a node. Lightning expects like nodes, whose processes see all of their node's GPUs."""

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.global_rank()


def is_distributed(section: Config) -> bool:
    """Tell whether the strategy runs in several processes."""
    if "_target_" in section:
        try:
            return issubclass(hydra.utils.get_class(section["_target_"]), ParallelStrategy)
        except (ImportError, ValueError) as error:
            raise OgiveError(f"cannot import the strategy {section['_target_']}.") from error
    name = section.get("name", "single")
    if name not in ("single", "ddp", "members"):
        raise OgiveError(f'strategy.name must be single, ddp or members, not "{name}".')
    return name != "single"


def refuse_several_devices(trainer: Config) -> None:
    """Refuse the `trainer.` keys that one process cannot honour."""
    for key in ("devices", "num_nodes"):
        value = trainer.get(key)
        is_one = value in (None, 1, "auto") or (isinstance(value, list) and len(value) == 1)
        if not is_one:
            raise OgiveError(f"trainer.{key}={value} needs strategy=ddp or strategy=members.")


def process_count(trainer: Config) -> int:
    """Count one process for each device: every GPU, or two on the CPU, unless `trainer.devices` says otherwise."""
    if trainer.get("num_nodes", 1) != 1:
        raise OgiveError("several nodes need a launcher. Start the command on each with torchrun, or with srun.")
    if not _uses_cuda(trainer):
        if torch.backends.mps.is_available() and resolve_accelerator(trainer.get("accelerator", "auto")) == "mps":
            raise OgiveError("strategy=ddp does not run on Apple's GPU. Leave it out, or add trainer=cpu.")
        return _device_count(trainer.get("devices")) or _CPU_PROCESSES
    available = torch.cuda.device_count()
    count = _device_count(trainer.get("devices")) or available
    if count > available:
        raise OgiveError(f"trainer.devices asks for {count} GPUs, and there are {available}.")
    return count


def trainer_arguments(section: Config, trainer: Config) -> Config:
    """Return the arguments that this process adds to `trainer` for the strategy.

    The cluster environment is always named, or Lightning would guess one from the shell and start processes.
    """
    strategy_keys, devices = without_keys(section, "name"), trainer.get("devices")
    place = _checked_place(trainer) if is_distributed(section) else None
    shares_members = section.get("name") == "members"
    if place and not shares_members:
        strategy = strategy_keys if "_target_" in strategy_keys else _DDP | strategy_keys
        names_gpus = isinstance(devices, list) and torch.cuda.is_available()
        nodes, left_over = divmod(place.world_size, place.local_world_size)
        sees_too_few_gpus = _uses_cuda(trainer) and torch.cuda.device_count() < place.local_world_size
        if left_over or sees_too_few_gpus:
            environment: TorchElasticEnvironment = _NodeOfItsOwn()
            devices, nodes = _own_device(trainer, place), place.world_size
        else:
            environment = TorchElasticEnvironment()
            devices = devices if names_gpus else place.local_world_size
        return {
            "strategy": attachments.instantiate(strategy, "strategy"),
            "plugins": [*trainer.get("plugins", []), environment],
            "devices": devices,
            "num_nodes": nodes,
        }

    arguments: Config = {"plugins": [*trainer.get("plugins", []), LightningEnvironment()]}
    if "_target_" in strategy_keys and not place:
        arguments["strategy"] = attachments.instantiate(strategy_keys, "strategy")
    elif strategy_keys:
        raise OgiveError(f"strategy.{min(strategy_keys)} needs strategy=ddp.")
    if not place:
        return arguments | {"devices": devices if _device_count(devices) else 1}

    # To Lightning, a rank that has a share of the members is a run of its own. Only the first writes checkpoints.
    if place.rank > 0:
        arguments["callbacks"] = [callback for callback in trainer["callbacks"] if not isinstance(callback, Checkpoint)]
    return arguments | {"devices": _own_device(trainer, place), "num_nodes": 1}


def _own_device(trainer: Config, place: ranks.Place) -> list[int] | int:
    """Return Lightning's `devices` for this process alone. With `--gpus-per-task=1`, each sees its own as GPU 0."""
    if not _uses_cuda(trainer):
        return 1
    gpus = trainer["devices"] if isinstance(trainer.get("devices"), list) else range(torch.cuda.device_count())
    return [gpus[place.local_rank % len(gpus)]]


def _checked_place(trainer: Config) -> ranks.Place:
    """Return this process's place among those that were started, whose number `trainer` must not contradict."""
    place = ranks.place()
    if place is None:
        raise OgiveError("this command works in one process. Leave out strategy=ddp.")
    nodes = place.world_size // place.local_world_size
    devices_agree = _device_count(trainer.get("devices")) in (None, place.local_world_size)
    if not devices_agree or trainer.get("num_nodes", 1) not in (1, nodes):
        raise OgiveError(
            f"{place.world_size} processes were started, {place.local_world_size} of them on this node, which "
            "trainer.num_nodes and trainer.devices contradict. Leave them out."
        )
    return place


def _uses_cuda(trainer: Config) -> bool:
    return trainer.get("accelerator") != "cpu" and torch.cuda.is_available()


def _device_count(devices: Any) -> int | None:
    """Count the devices that `trainer.devices` asks for. The result is None if it leaves that open."""
    if devices in (None, "auto", -1):
        return None
    count = len(devices) if isinstance(devices, list) else devices
    if not isinstance(count, int) or count < 1:
        raise OgiveError(f"trainer.devices must be a count, a list of GPU numbers or auto, not {devices}.")
    return count
