"""The processes of one distributed run: who they are, and how they agree. Torch is imported only when they exist."""

import atexit
import io
import math
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from datetime import timedelta
from typing import NamedTuple, TypeVar

from ogive.core import OgiveError, OgiveWarning
from ogive.system import console

_PATIENCE = timedelta(hours=12)  # the others wait while the first rank scores; a rank that dies is noticed at once
_Value = TypeVar("_Value")


class Place(NamedTuple):
    """The fields are named after torchrun's environment variables."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    group_rank: int

    def environment(self) -> dict[str, str]:
        return {name.upper(): str(value) for name, value in self._asdict().items()}


_joined: Place | None = None
_is_sharing = False  # inside `together`; outside it, each process of a launcher is on its own


def from_torchrun() -> Place | None:
    if not {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys():
        return None
    defaults = Place(0, 1, 0, 1, int(os.environ.get("NODE_RANK", 0))).environment()
    return Place(*(int(os.environ.get(name, default)) for name, default in defaults.items()))


def _from_srun() -> Place | None:
    """A batch script has SLURM_NTASKS too, though it is one process. Only the tasks of srun have a step."""
    tasks, nodes = (int(os.environ.get(f"SLURM_STEP_NUM_{name}", 1)) for name in ("TASKS", "NODES"))
    if tasks < 2 or os.environ.get("SLURM_JOB_NAME") in ("bash", "interactive"):
        return None
    rank, local_rank, node = (int(os.environ[f"SLURM_{name}"]) for name in ("PROCID", "LOCALID", "NODEID"))
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE", f"{math.ceil(tasks / nodes)}(x{nodes})")  # such as 2(x3),1
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)
    tasks_by_node = [int(count) for count, repeats in groups for _ in range(int(repeats or 1))]
    return Place(rank, tasks, local_rank, tasks_by_node[node], node)


def place() -> Place | None:
    """Where a launcher has put this process, if one started it."""
    return _joined or from_torchrun() or _from_srun()


def is_first() -> bool:
    """Whether this is the process that prints and writes."""
    return not (_is_sharing and has_followed())


def has_followed() -> bool:
    """Whether this process has taken part in a run that another one led."""
    return _joined is not None and _joined.rank > 0


def join(own: Place, meeting: str = "env://") -> None:
    """Meet the other ranks, once in a process's life. Lightning then finds the group ready."""
    global _joined
    import torch.distributed as distributed
    from lightning.fabric.plugins.environments import SLURMEnvironment
    from torch import cuda

    if _joined:
        return
    os.environ.update(own.environment())
    if meeting == "env://" and "SLURM_NODELIST" in os.environ:
        first_node = SLURMEnvironment.resolve_root_node_address(os.environ["SLURM_NODELIST"])
        os.environ.setdefault("MASTER_ADDR", first_node)
        os.environ.setdefault("MASTER_PORT", str(15_000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 10_000))
    if not distributed.is_initialized():
        backend = "cpu:gloo,cuda:nccl" if cuda.is_available() and distributed.is_nccl_available() else "gloo"
        distributed.init_process_group(backend, meeting, _PATIENCE, own.world_size, own.rank)
        atexit.register(lambda: distributed.is_initialized() and distributed.destroy_process_group())
    _joined = own


class Lost(OgiveError):
    """Another rank has died, or cannot be reached."""

    is_known_to_all = True


def agreed(value: _Value, fault: OgiveError | None = None) -> _Value:
    """Wait for every rank, and return the first one's `value`. If one has failed, all raise its error."""
    return gathered(value if is_first() else None, fault)[0]  # type: ignore[return-value]


def gathered(value: _Value, fault: OgiveError | None = None) -> list[_Value]:
    """The same for every rank's."""
    if _joined is None or not _is_sharing:
        return [value]
    import torch.distributed as distributed

    answers: list[tuple[_Value, OgiveError | None]] = [(value, fault)] * _joined.world_size
    try:
        distributed.all_gather_object(answers, (value, fault))
    except RuntimeError as error:
        raise Lost("a rank was lost, so the run has ended.") from error
    if failure := next((found for _, found in answers if found), None):
        failure = fault if fault and is_first() else failure  # an original keeps its cause
        vars(failure)["is_known_to_all"] = True
        raise failure
    return [own for own, _ in answers]


@contextmanager
def together(own: Place | None) -> Iterator[None]:
    """Only the first rank speaks inside the block, and a user's error on any rank ends it on all of them."""
    global _is_sharing
    if own is None:
        yield
        return
    join(own)
    was_sharing, _is_sharing = _is_sharing, True
    with ExitStack() as silence:
        if not is_first():
            silence.enter_context(console.talkative(False))
            silence.enter_context(warnings.catch_warnings(action="ignore", category=OgiveWarning))
            silence.enter_context(redirect_stdout(io.StringIO()))
        try:
            yield
        except OgiveError as fault:
            if not hasattr(fault, "is_known_to_all"):
                agreed(None, fault)
            raise
        else:
            agreed(None)
        finally:
            _is_sharing = was_sharing
