"""Keeps torch's recurrent layers away from two habits of cuDNN."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ogive.system.torch_private import pytree


def safe_recurrence(network: nn.Module, device: torch.device) -> AbstractContextManager[Any]:
    """Return the block in which to run the network on that device."""
    applies = device.type != "cpu" and any(isinstance(layer, nn.RNNBase) for layer in network.modules())
    return SafeRecurrence() if applies else nullcontext()


class SafeRecurrence(TorchFunctionMode):
    """Runs recurrent layers in float32 under bfloat16 autocast, and with torch's dropout between them.

    cuDNN would take float16, whose gradients need a scaler. Its own dropout waits for the host after every reseeding.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func not in (torch.lstm, torch.gru, torch.rnn_tanh, torch.rnn_relu) or kwargs:
            return func(*args, **(kwargs or {}))
        kind = args[0].device.type
        if not torch.is_autocast_enabled(kind) or torch.get_autocast_dtype(kind) != torch.bfloat16:
            return _layer_by_layer(func, *args)
        with torch.autocast(kind, enabled=False):
            args = pytree.tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, args)
            return _layer_by_layer(func, *args)


def _layer_by_layer(func: Callable[..., Any], x: Tensor, *arguments: Any) -> Any:
    """Call a function such as `torch.lstm`; if it has dropout, once for each layer."""
    sizes = [] if isinstance(arguments[2], bool) else [arguments[0]]  # a packed sequence has its batch sizes first
    state, weights, has_biases, depth, dropout, is_training, *layout = arguments[len(sizes) :]
    if not (dropout and is_training):
        return func(x, *arguments)
    weights_each, ends = len(weights) // depth, []
    for level in range(depth):
        start = state.chunk(depth)[level] if isinstance(state, Tensor) else [part.chunk(depth)[level] for part in state]
        layer_weights = weights[level * weights_each : (level + 1) * weights_each]
        x = nn.functional.dropout(x, dropout) if level else x
        x, *end = func(x, *sizes, start, layer_weights, has_biases, 1, 0.0, is_training, *layout)
        ends.append(end)
    return x, *(torch.cat(by_layer) for by_layer in zip(*ends, strict=True))
