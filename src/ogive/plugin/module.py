"""The LightningModules that plugins extend."""

import math
from typing import Any, ClassVar

import lightning
import torch
from torch import Tensor

from ogive.core import Batch, Spec
from ogive.heads import Head


class Module(lightning.LightningModule):
    """A network and its head. A plugin writes `forward`, and may override `loss` and `quantiles`.

    The Lightning hooks here serve a user's own `Trainer`. Ogive's engines call `loss` themselves.
    """

    kind: ClassVar[str]
    variants: int = 1  # see `vary`
    exportable: ClassVar[bool] = True

    def __init__(self, spec: Spec, head: Head) -> None:
        super().__init__()
        self.spec = spec
        self.head = head

    def vary(self, variant: int) -> None:
        """Make this member one of `variants` unlike ones, by changing the values of its parameters and buffers.

        Members take the variants in turn, each set of them holding out the same examples. The model then
        weights the variants by how well they predict those.
        """

    def loss(self, batch: Any, target: Tensor) -> Tensor:
        """One loss for each row or step, shaped like `target`."""
        raw = self(batch)
        if torch.amp.is_autocast_available(raw.device.type) and torch.is_autocast_enabled(raw.device.type):
            with torch.autocast(raw.device.type, enabled=False):  # half precision is too coarse for quantiles
                return self._head_loss(raw.float(), batch, target)
        return self._head_loss(raw, batch, target)

    def quantiles(self, batch: Any, levels: Tensor) -> Tensor:
        """The scaled target's quantiles [*target.shape, K], before any clamping to its bounds."""
        return self.head.quantiles(self(batch), levels)

    def _head_loss(self, raw: Tensor, batch: Any, target: Tensor) -> Tensor:
        if raw.shape != (*target.shape, self.head.width):
            wanted = [*target.shape, self.head.width]
            raise ValueError(f"{type(self).__name__}.forward must return shape {wanted}, not {list(raw.shape)}")
        if self.spec.lower is None and self.spec.upper is None:
            return self.head.loss(raw, target)
        return self.head.censored_loss(raw, target, *bounds(self, batch))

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
            self.log(name, weighted_losses(self, batch).sum() / weight, batch_size=weight, sync_dist=True)  # type: ignore[arg-type]

    def configure_optimizers(self) -> Any:
        return torch.optim.AdamW(self.parameters(), lr=3e-3)


class TableModule(Module):
    """`forward` takes `Rows` and returns [B, head.width]."""

    kind = "table"

    def __init__(self, spec: Spec, head: Head) -> None:
        super().__init__(spec, head)
        limits = [-math.inf if spec.lower is None else spec.lower, math.inf if spec.upper is None else spec.upper]
        self.register_buffer("_limits", torch.tensor(limits), persistent=False)


class SeriesModule(Module):
    """`forward` takes `Windows` and returns [B, H, head.width], or [B, L, head.width] when the horizon is 0."""

    kind = "series"


# Functions, since any name of a method could be one that a plugin has taken.
def bounds(member: Module, inputs: Any) -> tuple[Tensor, Tensor]:
    """The scaled target's bounds, infinite where there is none. They broadcast to the target."""
    if member.kind == "series":
        return inputs.lower.unsqueeze(-1), inputs.upper.unsqueeze(-1)
    return (limits := member.get_buffer("_limits"))[0], limits[1]


def weighted_losses(member: Module, batch: Batch) -> Tensor:
    losses = member.loss(batch.inputs, batch.target)
    if losses.shape != batch.target.shape:
        raise ValueError(
            f"{type(member).__name__}.loss must return one loss for each target, shape {list(batch.target.shape)}, "
            f"not {list(losses.shape)}"
        )
    return losses * batch.weight


def own_hooks(plugin: type[Module]) -> list[str]:
    """The Lightning hooks that a plugin overrides. Only Lightning's ordinary loop can honour them."""
    hooks = [
        name
        for name in dir(lightning.LightningModule)
        if name.startswith(("on_", "configure_", "optimizer_", "training_", "validation_"))
        or name in ("backward", "setup", "teardown", "prepare_data", "lr_scheduler_step", "transfer_batch_to_device")
    ]
    return [name for name in hooks if callable(hook := getattr(plugin, name)) and hook is not getattr(Module, name)]
