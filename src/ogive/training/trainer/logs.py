"""Records a step's calls of `self.log` and of torchmetrics, and makes them afterwards for a whole block at once."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import lightning
import torch
from lightning.pytorch.utilities.data import extract_batch_size
from torch import Tensor
from torchmetrics import Metric, MetricCollection

from ogive.system.replacing import replaced
from ogive.system.torch_private import pytree
from ogive.training.phases import TracedCount
from ogive.training.step import Differs

_LOG = inspect.signature(lightning.LightningModule.log)
_REDUCTIONS: dict[str, Any] = {
    "mean": torch.mean,
    "avg": torch.mean,
    "sum": torch.sum,
    "max": torch.max,
    "min": torch.min,
}
_BATCHES_TO_TRY_JOINING = 3  # two are joined, and the third shows whether that has changed their weight


@dataclass(frozen=True)
class MetricValue:
    """Stands in for what a metric gives for one batch. It can only be logged."""

    metric: Metric | MetricCollection
    key: str | None = None  # in a collection


@dataclass
class Call:
    """A call of `log` on the module, or of `update` or `forward` on a metric."""

    receiver: Any
    method: str
    leaves: list[Any]  # of its positional and keyword arguments
    layout: Any

    def arguments(self, tensors: Sequence[Tensor]) -> tuple[Any, Any]:
        """Return the arguments, with other tensors in place of those that it had."""
        others = iter(tensors)
        return pytree.tree_unflatten([next(others) if isinstance(x, Tensor) else x for x in self.leaves], self.layout)

    @property
    def tensors(self) -> list[Tensor]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]


@contextmanager
def recording(module: lightning.LightningModule, passes_on: bool) -> Iterator[list[Call]]:
    """Yield a list that grows with each call. Only with `passes_on` do the calls reach Lightning and the metrics."""
    calls: list[Call] = []
    running: list[Call] = []  # a metric calls itself, and a collection its members

    def record(receiver: Any, method: str, original: Any, *args: Any, **kwargs: Any) -> Any:
        if running:
            return original(*args, **kwargs)
        named = ((), _log_arguments(module, args, kwargs)) if method == "log" else (args, kwargs)
        leaves, layout = pytree.tree_flatten(named)
        leaves = [leaf.tensor() if isinstance(leaf, TracedCount) else leaf for leaf in leaves]
        leaves = [leaf.detach().clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        calls.append(Call(receiver, method, leaves, layout))
        if not passes_on:
            return _stand_in(receiver, method)
        running.append(calls[-1])
        try:
            return original(*args, **kwargs)
        finally:
            running.pop()

    metrics = [layer for layer in module.modules() if isinstance(layer, Metric | MetricCollection)]
    methods = [(module, "log"), *((metric, name) for metric in metrics for name in ("update", "forward"))]
    if not passes_on:
        methods += [(metric, name) for metric in metrics for name in ("compute", "reset")]
    with ExitStack() as stack:
        for receiver, method in methods:
            recorder = partial(record, receiver, method, getattr(receiver, method))
            stack.enter_context(replaced(vars(receiver), **{method: recorder}))
        yield calls


def _log_arguments(module: lightning.LightningModule, args: Any, kwargs: Any) -> dict[str, Any]:
    arguments = dict(_LOG.bind(module, *args, **kwargs).arguments)
    del arguments["self"]
    if isinstance(arguments["value"], int | float):
        arguments["value"] = torch.full((), float(arguments["value"]), device=module.device)
    return arguments


def _stand_in(receiver: Any, method: str) -> Any:
    if method in ("compute", "reset"):
        raise Differs(f"the step calls {type(receiver).__name__}.{method}, which needs every batch before it")
    if method != "forward":
        return None
    if isinstance(receiver, MetricCollection):
        return {str(key): MetricValue(receiver, str(key)) for key in receiver.keys()}  # noqa: SIM118
    return MetricValue(receiver)


class _Log:
    """One call of `self.log`. Its value is a tensor, a metric, or a `MetricValue`."""

    def __init__(self, call: Call, is_training: bool) -> None:
        _, self._options = call.arguments(call.tensors)
        self.value, self._log = self._options.pop("value"), call.receiver.log
        if any(isinstance(option, Tensor) for option in self._options.values()):
            raise Differs(f'the batch_size of "{self._options["name"]}" is computed. Give a plain number')
        on_step, on_epoch = self._options.get("on_step"), self._options.get("on_epoch")
        self.on_step = is_training if on_step is None else on_step  # Lightning's defaults
        self.on_epoch = not is_training if on_epoch is None else on_epoch
        how = self._options.get("reduce_fx", "mean")
        self._reduce = _REDUCTIONS[getattr(how, "__name__", how).lower()]

    def __call__(self, values: Tensor | None, batch: Any) -> None:
        """Log the values [S] of a block's batches, of which `batch` is the last."""
        if values is None:
            self._log(value=self.value, **self._options)
            return
        together = values[:-1] if self.on_step else values
        if self.on_epoch and len(together):
            size = self._options.get("batch_size") or extract_batch_size(batch)
            value = self._reduce(together if together.is_floating_point() else together.float())
            self._log(value=value, **self._options | {"batch_size": size * len(together)})
        if self.on_step:
            self._log(value=values[-1], **self._options)


class _MetricUpdate:
    """One call of a metric. If its value for each batch is wanted, the batches cannot be joined."""

    def __init__(self, call: Call, wants_each: bool) -> None:
        self._call, self._wants_each = call, wants_each
        self._can_join: bool | None = None  # not known before a block is long enough to try it

    def __call__(self, tape: Sequence[Tensor], steps: int) -> list[Any]:
        """Give the metric a block's batches. Return its values: all if they are wanted, and else the last or none."""
        metric, tape = self._call.receiver, [part.clone() for part in tape]  # a metric may keep what it is given
        if self._wants_each:
            return [self._give(metric, "forward", tape, step) for step in range(steps)]
        updates = steps if self._call.method == "update" else steps - 1
        if self._can_join is None and updates >= _BATCHES_TO_TRY_JOINING:
            self._can_join = self._try_joining(tape)
        for steps_given in [slice(updates)] if self._can_join and updates else range(updates):
            self._give(metric, "update", tape, steps_given)
        return [self._give(metric, "forward", tape, updates)] if updates < steps else []

    def _give(self, metric: Any, method: str, tape: Sequence[Tensor], steps: int | slice) -> Any:
        are_joined = isinstance(steps, slice)
        parts = [part[steps].flatten(0, 1) if are_joined and part.dim() > 1 else part[steps] for part in tape]
        args, kwargs = self._call.arguments(parts)
        return getattr(metric, method)(*args, **kwargs)

    def _try_joining(self, tape: Sequence[Tensor]) -> bool:
        """Tell whether a copy of the metric ends in the same state when two batches come as one."""
        with suppress(Exception):  # a metric may refuse the joined shapes in any way
            torch.testing.assert_close(self._state_after(tape, [slice(2), 2]), self._state_after(tape, [0, 1, 2]))
            return True
        return False

    def _state_after(self, tape: Sequence[Tensor], updates: Sequence[int | slice]) -> list[Tensor]:
        twin = self._call.receiver.clone()
        twin.reset()
        for steps in updates:
            self._give(twin, "update", tape, steps)
        parts = [part for part in twin.modules() if isinstance(part, Metric)]
        states = [state for part in parts for state in part.metric_state.values()]
        return [torch.cat(list(map(torch.atleast_1d, x))) if isinstance(x, list) else x for x in states]


class Replay:
    """Makes the `calls` of one step for a block of such steps, from a tape of their tensors."""

    def __init__(self, calls: Sequence[Call], is_training: bool) -> None:
        logs = {place: _Log(call, is_training) for place, call in enumerate(calls) if call.method == "log"}
        metrics = [call.receiver for call in calls if call.method != "log"]
        if len(set(map(id, metrics))) < len(metrics):
            raise Differs("the step gives one metric several batches. Use a metric for each")
        averaged = {
            id(log.value.metric) for log in logs.values() if isinstance(log.value, MetricValue) and log.on_epoch
        }
        self.logs_each_step = any(log.on_step for log in logs.values())
        self._calls = calls
        self._makers = [
            logs.get(place) or _MetricUpdate(call, id(call.receiver) in averaged) for place, call in enumerate(calls)
        ]

    def __call__(self, tape: Sequence[Tensor], steps: int, batch: Any) -> None:
        """`tape` has a tensor [S, ...] for each tensor of each call. `batch` is the last."""
        remaining, given = iter(tape), {}
        for call, maker in zip(self._calls, self._makers, strict=True):
            tensors = [next(remaining) for _ in call.tensors]
            if isinstance(maker, _MetricUpdate):
                given[id(call.receiver)] = maker(tensors, steps)
            elif isinstance(maker.value, MetricValue):
                key, values = maker.value.key, given[id(maker.value.metric)]
                maker(torch.stack([value if key is None else value[key] for value in values]), batch)
            else:
                maker(tensors[0] if tensors else None, batch)
