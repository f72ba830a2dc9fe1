"""`LSTM` and `GRU`: torch's layers, run by Ogive's own kernel on the CPU."""

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ogive.native import recurrent
from ogive.system.console import warn
from ogive.system.torch_private import pytree

_WIDEST = 128  # hidden units; from about here torch's own kernel is as fast, and it can use several threads
_WIDEST_FUSED_LSTM = 192  # beyond it torch's kernel is faster even inside a compiled step


class LSTM(nn.LSTM):
    """`torch.nn.LSTM`, with the same arguments, outputs and weights. On the CPU it is differentiable only once."""

    def forward(self, input: Any, hx: Any = None) -> Any:
        """Run the layer, with the arguments and results of `torch.nn.LSTM`."""
        with OwnKernel() if self.hidden_size <= _WIDEST else nullcontext():
            return super().forward(input, hx)


class GRU(nn.GRU):
    """`torch.nn.GRU`, with the same arguments, outputs and weights. On the CPU it is differentiable only once."""

    def forward(self, input: Any, hx: Any = None) -> Any:
        """Run the layer, with the arguments and results of `torch.nn.GRU`."""
        with OwnKernel() if self.hidden_size <= _WIDEST else nullcontext():
            return super().forward(input, hx)


class OwnKernel(TorchFunctionMode):
    """Inside this block every LSTM and GRU on the CPU, torch's own included, runs on Ogive's kernel at any width.

    That lets the fused engine trace them, and `vmap` map them.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func not in (torch.lstm, torch.gru) or kwargs:
            return func(*args, **(kwargs or {}))
        if args[0].is_cpu and torch.is_autocast_enabled("cpu"):  # many processors have no bfloat16 recurrence
            with torch.autocast("cpu", enabled=False):
                args = pytree.tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, args)
                return self.__torch_function__(func, types, args)
        return _layers(*args) if _applies(*args) else func(*args)


def _applies(x: Tensor, state: Tensor | Sequence[Tensor], weights: Sequence[Tensor], biased: Any, *_: Any) -> bool:
    if not isinstance(biased, bool) or x.dim() != 3:  # a packed sequence shifts the arguments
        return False
    states = [state] if isinstance(state, Tensor) else state
    if any(tensor.device.type != "cpu" or tensor.dtype != torch.float32 for tensor in (x, *states, *weights)):
        return False
    if torch.compiler.is_compiling() or torch.jit.is_tracing():
        return False
    hidden = states[0].shape[-1]
    if hidden != states[-1].shape[-1] or x.numel() == 0:  # projections
        return False
    if len(states) == 2 and hidden > _WIDEST_FUSED_LSTM:
        return False
    each = 4 if biased else 2
    for w_x, w_h in zip(weights[::each], weights[1::each], strict=True):
        if reason := recurrent.why_unavailable(w_x, w_h):
            _say_once(reason)
            return False
    return True


@functools.cache
def _say_once(reason: str) -> None:
    warn(f"Recurrent layers use torch's slower kernel, because {reason}.")


def _layers(x: Tensor, state: Tensor | Sequence[Tensor], weights: Sequence[Tensor], *layout: Any) -> tuple[Tensor, ...]:
    """`torch.lstm` or `torch.gru`, whose arguments and results these are."""
    biased, depth, dropout, training, bidirectional, batch_first = layout
    starts = state if isinstance(state, Tensor) else torch.cat(list(state), -1)
    each, hidden = 4 if biased else 2, weights[1].shape[1]
    no_biases = [] if biased else [x.new_zeros(len(weights[0]))] * 2
    x = x if batch_first else x.transpose(0, 1)
    ends: list[Tensor] = []
    for level in range(depth):
        if level and dropout and training:
            x = nn.functional.dropout(x.transpose(0, 1), dropout).transpose(0, 1)  # time first, as torch draws
        outs = []
        for reverse in range(1 + bidirectional):
            at = len(ends)
            layer_weights = [*weights[at * each : (at + 1) * each], *no_biases]
            out, end = recurrent.layer(x.flip(1) if reverse else x, starts[at], *layer_weights)
            outs.append(out.flip(1) if reverse else out)
            ends.append(end)
        x = torch.cat(outs, -1) if bidirectional else outs[0]
    finals = [torch.stack([end[:, at : at + hidden] for end in ends]) for at in range(0, starts.shape[-1], hidden)]
    return x if batch_first else x.transpose(0, 1).contiguous(), *finals
