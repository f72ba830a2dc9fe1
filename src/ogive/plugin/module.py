"""The LightningModules that plugins extend."""

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar, cast, get_args

import lightning
import torch
from torch import Tensor

from ogive.core import Batch, MarkedBatch, Spec
from ogive.encoding import OutcomeName
from ogive.heads import Discrete, Head, Hurdle, exposed_log_odds, log_loss
from ogive.nn.accelerated import safe_recurrence
from ogive.plugin import progress
from ogive.system import console
from ogive.system.replacing import replaced


class Module(lightning.LightningModule):
    """A network and its head. A plugin writes `forward`, and may override `loss` and `quantiles`.

    The Lightning hooks here serve a user's own `Trainer`. Ogive's engines call `loss` themselves.
    """

    kind: ClassVar[str]
    variants: int = 1  # see `vary`
    keeps_monotone: ClassVar[bool] = False  # whether `forward` honours `spec.monotone`; see `promises_monotone`
    exportable: ClassVar[bool] = True
    outcomes: ClassVar[tuple[str, ...]] = ()  # that it serves; see `outcomes_of`
    own_link: ClassVar[bool] = (
        False  # whether, for a discrete head, the first output is the log-odds or log-rate itself
    )

    def __init__(self, spec: Spec, head: Head) -> None:
        super().__init__()
        self.spec = spec
        self.head = head

    @property
    def global_step(self) -> int:
        return now.step if (now := progress.current.get()) else super().global_step

    @property
    def current_epoch(self) -> int:
        return now.epoch if (now := progress.current.get()) else super().current_epoch

    def log(self, name: str, value: Any, *arguments: Any, **options: Any) -> None:
        """In an Ogive run, the mean over members and steps reaches the loggers and callbacks at each validation."""
        if now := progress.current.get():
            if getattr(how := options.get("reduce_fx", "mean"), "__name__", how) != "mean":
                console.warn(f'"{name}" is logged as a mean, whatever its reduce_fx.')
            now.logged[name] = value.detach() if isinstance(value, Tensor) else value
        else:
            super().log(name, value, *arguments, **options)

    def vary(self, variant: int) -> None:
        """Make this member one of `variants` unlike ones, by changing the values of its parameters and buffers.

        Members take the variants in turn, each set of them holding out the same examples. The model then
        weights the variants by how well they predict those.

        Args:
            variant: its number, from 0.
        """

    def loss(self, batch: Any, target: Tensor) -> Tensor:
        """Say how badly the network predicts each target. By default it is the head's loss.

        Args:
            batch: `Rows` or `Windows`.
            target: the scaled outcomes.

        Returns:
            One loss for each row or step, shaped like `target`. Ogive masks, weights and averages them.
        """
        return _by_head(self, batch, target, lambda raw: _plain_loss(self, raw, batch, target))

    def quantiles(self, batch: Any, levels: Tensor) -> Tensor:
        """Make the prediction, from which all else follows. By default it is the head's quantiles.

        Args:
            batch: `Rows` or `Windows`.
            levels: rising numbers [K] between 0 and 1.

        Returns:
            The scaled target's quantiles [*target.shape, K], before any clamping to its bounds.
        """
        return self.head.quantiles(self(batch), levels)

    def training_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        return weighted_losses(self, batch).mean()

    def validation_step(self, batch: Batch, batch_idx: int = 0) -> None:
        self._log_loss("val/loss", batch)

    def test_step(self, batch: Batch, batch_idx: int = 0) -> None:
        self._log_loss("test/loss", batch)

    def predict_step(self, batch: Batch, batch_idx: int = 0) -> Tensor:
        """The scaled target's quantiles at 0.05, 0.5 and 0.95."""
        return self.quantiles(batch.inputs, torch.tensor([0.05, 0.5, 0.95], device=self.device))

    def _log_loss(self, name: str, batch: Batch) -> None:
        if weight := float(batch.weight.sum()):
            # Lightning weights each batch's value by batch_size, which for us is the sum of the row weights.
            self.log(name, weighted_losses(self, batch).sum() / weight, batch_size=weight, sync_dist=True)

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


class TableModule(Module):
    """The base class of table models. Write `forward`, which takes `Rows` and returns [B, head.width].

    Args:
        spec: the shape of the encoded data.
        head: what gives meaning to the outputs. Its `width` says how many there must be.
    """

    kind = "table"

    def __init__(self, spec: Spec, head: Head) -> None:
        super().__init__(spec, head)
        limits = [-math.inf if spec.lower is None else spec.lower, math.inf if spec.upper is None else spec.upper]
        self.register_buffer("_limits", torch.tensor(limits), persistent=False)


class SeriesModule(Module):
    """The base class of series models. Write `forward`, which takes `Windows` and returns [B, H, head.width].

    With a horizon of 0 there is a label at every step, and it returns [B, L, head.width].

    Args:
        spec: the shape of the encoded data.
        head: what gives meaning to the outputs. Its `width` says how many there must be.
    """

    kind = "series"


# Functions, since any name of a method could be one that a plugin has taken.
def _bounds(member: Module, inputs: Any) -> tuple[Tensor, Tensor]:
    """The scaled target's bounds, infinite where there is none. They broadcast to the target."""
    if member.kind == "series":
        return inputs.lower.unsqueeze(-1), inputs.upper.unsqueeze(-1)
    return (limits := member.get_buffer("_limits"))[0], limits[1]


def _plain_loss(member: Module, raw: Tensor, inputs: Any, target: Tensor) -> Tensor:
    if member.spec.lower is None and member.spec.upper is None:
        return member.head.loss(raw, target)
    return member.head.censored_loss(raw, target, *_bounds(member, inputs))


def _by_head(member: Module, inputs: Any, target: Tensor, loss: Callable[[Tensor], Tensor]) -> Tensor:
    raw = member(inputs)
    if raw.shape != (*target.shape, member.head.width):
        wanted = [*target.shape, member.head.width]
        raise ValueError(f"{type(member).__name__}.forward must return shape {wanted}, not {list(raw.shape)}")
    if torch.amp.is_autocast_available(raw.device.type) and torch.is_autocast_enabled(raw.device.type):
        with torch.autocast(raw.device.type, enabled=False):  # half precision is too coarse for quantiles
            return loss(raw.float())
    return loss(raw)


def _linked(member: Module, raw: Tensor, inputs: Any, offset: Tensor | float = 0.0) -> Tensor:
    """`raw` for a discrete head, with the first output as a log-odds or a log-rate."""
    first = raw[..., 0]
    if type(member).own_link is not True:
        first = cast(Discrete, member.head).linked(first, member.spec, inputs)
    return torch.cat([(first + offset).unsqueeze(-1), raw[..., 1:]], -1)


def _marked_loss(member: Module, batch: MarkedBatch) -> Tensor:
    head, inputs, target = member.head, batch.inputs, batch.target
    outcome, exposure, censored = batch.marks.unbind(-1)
    offset, has_loss = exposure.clamp(min=1e-20).log(), type(member).loss is not Module.loss

    def amount(raw: Any, by_plugin: bool = has_loss) -> Tensor:
        if by_plugin:
            return member.loss(inputs, target, **({"censored": censored} if member.spec.censored else {}))
        return (
            head.survival_loss(raw, target, censored)
            if member.spec.censored
            else _plain_loss(member, raw, inputs, target)
        )

    def whole(raw: Tensor, by_plugin: bool = has_loss) -> Tensor:
        if isinstance(head, Discrete):
            return head.loss(_linked(member, raw, inputs, offset), outcome)
        if not isinstance(head, Hurdle):
            return amount(raw, by_plugin)
        is_any = (outcome > 0).to(raw.dtype)
        first = raw[..., -1] + (member.spec.hurdle or 0)
        log_odds = exposed_log_odds(first, exposure) if member.spec.exposure else first
        return log_loss(log_odds, is_any) + is_any * amount(raw, by_plugin)

    if overrides_only_loss(type(member)) and not member.spec.censored:
        losses = loss_through_head(member, inputs, target, lambda raw: whole(raw, by_plugin=False))
        if losses is not None:
            return losses
    needs_forward = isinstance(head, Discrete | Hurdle) or not has_loss
    return _by_head(member, inputs, target, whole) if needs_forward else amount(None)


def loss_through_head(
    member: Module, inputs: Any, target: Tensor, outcome_loss: Callable[[Tensor], Tensor]
) -> Tensor | None:
    """Run the plugin's `loss`, with `outcome_loss(raw)` as the head's loss of this target. None if it asks for none."""
    head, stand_in, was_asked = member.head, copy.copy(member.head), False

    def answer(raw: Tensor, given: Tensor, *bounds: Tensor) -> Tensor:
        nonlocal was_asked
        if given is not target:
            return head.censored_loss(raw, given, *bounds) if bounds else head.loss(raw, given)
        was_asked = True
        with replaced(vars(member), head=head):
            return outcome_loss(raw.float())

    vars(stand_in).update(loss=answer, censored_loss=answer)
    with replaced(vars(member), head=stand_in):
        losses = member.loss(inputs, target)
    return losses if was_asked else None


def weighted_losses(member: Module, batch: Batch | MarkedBatch) -> Tensor:
    with safe_recurrence(member, batch.target.device):
        if isinstance(batch, MarkedBatch):
            losses = _marked_loss(member, batch)
        else:
            losses = member.loss(batch.inputs, batch.target)
    if losses.shape != batch.target.shape:
        raise ValueError(
            f"{type(member).__name__}.loss must return one loss for each target, shape {list(batch.target.shape)}, "
            f"not {list(losses.shape)}"
        )
    return losses * batch.weight


def prediction(member: Module, inputs: Any, levels: Tensor) -> Tensor:
    """[..., P] for an exposure of 1: quantiles, then a hurdle's log-odds; or a discrete head's distribution."""
    head = member.head
    if not isinstance(head, Discrete | Hurdle):
        return member.quantiles(inputs, levels)
    raw = member(inputs)
    if isinstance(head, Discrete):
        return head.distribution(_linked(member, raw, inputs))
    has_quantiles = type(member).quantiles is not Module.quantiles
    knots = member.quantiles(inputs, levels) if has_quantiles else head.quantiles(raw, levels)
    return torch.cat([knots, raw[..., -1:] + (member.spec.hurdle or 0)], -1)


def outcomes_of(plugin: type[Module]) -> tuple[str, ...]:
    """A plugin that has its own loss or quantiles takes the target for a real number, unless it says otherwise."""
    return plugin.outcomes or (("real",) if _overridden(plugin) else get_args(OutcomeName))


def promises_monotone(plugin: type[Module]) -> bool:
    """Whether a plugin keeps monotone columns so. A subclass that predicts in its own way must promise anew."""
    for ancestor in plugin.__mro__:
        if vars(ancestor).keys() & {"keeps_monotone", "forward", "quantiles"}:
            return vars(ancestor).get("keeps_monotone") is True
    return False


def overrides_only_loss(plugin: type[Module]) -> bool:
    """Whether only its `loss` keeps a plugin from serving every outcome. It does not, if that calls the head's."""
    return not plugin.outcomes and _overridden(plugin) == ["loss"]


def _overridden(plugin: type[Module]) -> list[str]:
    names = ("loss", "quantiles", "training_step")
    return [name for name in names if getattr(plugin, name) is not getattr(Module, name)]


def own_hooks(plugin: type[Module]) -> list[str]:
    """The Lightning hooks that a plugin overrides. Only Lightning's ordinary loop can honour them."""
    hooks = [
        name
        for name in dir(lightning.LightningModule)
        if name.startswith(("on_", "configure_", "optimizer_", "training_", "validation_"))
        or name in ("backward", "setup", "teardown", "prepare_data", "lr_scheduler_step", "transfer_batch_to_device")
    ]
    return [name for name in hooks if callable(hook := getattr(plugin, name)) and hook is not getattr(Module, name)]
