"""Rules for `vmap` over members, where torch has none or a wrong one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_WIDEST = 4096  # hidden units of all the members together; beyond it, the zeros cost more than launches would


class Batched(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.embedding and (padding := kwargs.get("padding_idx")) is not None:
            vectors = func(*args, **kwargs | {"padding_idx": None})  # torch's rule spares the first member's row alone
            return torch.where((args[0] == padding % len(args[1])).unsqueeze(-1), vectors.detach(), vectors)
        if func in (torch.lstm, torch.gru) and not kwargs and isinstance(args[3], bool):
            states = [args[1]] if isinstance(args[1], Tensor) else args[1]
            return _Recurrent.apply(func, args[3:], len(states), args[0], *states, *args[2])
        return func(*args, **kwargs)


class _Recurrent(torch.autograd.Function):
    """M recurrent layers as one that is M times as wide, with block-diagonal weights: a single call to cuDNN."""

    @staticmethod
    def forward(*_: Any) -> Any:
        raise RuntimeError("this layer is the same in every member")

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, dims: Sequence[Any], func: Any, layout: tuple[Any, ...], count: int, *given: Tensor) -> Any:
        members, (biased, _, _, _, is_bidirectional, _) = info.batch_size, layout
        x, *rest = (
            t.expand(members, *t.shape) if dim is None else t.movedim(dim, 0)
            for t, dim in zip(given, dims[3:], strict=True)
        )
        states, weights, sides = rest[:count], rest[count:], 1 + is_bidirectional
        hidden, each, apart = (
            states[-1].shape[-1],
            4 if biased else 2,
            torch.eye(members, dtype=x.dtype, device=x.device),
        )
        if members * hidden > _WIDEST or hidden != states[0].shape[-1]:
            raise RuntimeError("these recurrent layers are too wide to be joined, or have projections")

        def joined(place: int, weight: Tensor) -> Tensor:
            gates = weight.unflatten(1, (-1, hidden)).transpose(0, 1)  # [gates, M, hidden, inputs]
            if weight.dim() == 2:
                return gates.flatten()
            is_deep = place % each == 0 and place >= each * sides  # it reads the outputs of both directions
            blocks = gates.unflatten(-1, (sides if is_deep else 1, 1, -1)) * apart.view(members, 1, 1, members, 1)
            return blocks.flatten(3).flatten(0, 2)

        x, *states = (part.movedim(0, -2).flatten(-2) for part in (x, *states))
        out, *ends = func(
            x, states if count > 1 else states[0], [joined(*pair) for pair in enumerate(weights)], *layout
        )
        out = out.unflatten(-1, (sides, members, hidden)).movedim(-2, 0).flatten(-2)
        return (out, *(end.unflatten(-1, (members, hidden)).movedim(-2, 0) for end in ends)), (0,) * (1 + count)
