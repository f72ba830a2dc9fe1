"""One recurrent layer on the CPU as a pair of torch operators, backed by `recurrent.h`.

M members, B sequences, T steps, I inputs, H hidden units. G is 4H for an LSTM and 3H for a GRU. The state has S
values: h then c for an LSTM, h for a GRU. Every tensor is float32 and starts with M:

    x [M, B, T, I]   start, end [M, B, S]   out [M, B, T, H]   w_x [M, G, I]   w_h [M, G, H]   b_x, b_h [M, G]

The tape holds what the backward pass needs. Only the kernel knows its layout.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ogive.native import toolchain
from ogive.native.calls import DIRECT, Pointer

_BLOCK, _KEPT, _WIDE = 32, 5, 64  # as in recurrent.h; the block is its largest
_FORWARD, _BACKWARD = "ogive::recurrent", "ogive::recurrent_backward"

torch.library.define(
    _FORWARD,
    "(Tensor x, Tensor start, Tensor w_x, Tensor w_h, Tensor b_x, Tensor b_h, bool keep_tape)"
    " -> (Tensor out, Tensor end, Tensor tape)",
)
torch.library.define(
    _BACKWARD,
    "(Tensor dout, Tensor dend, Tensor x, Tensor start, Tensor w_x, Tensor w_h, Tensor out, Tensor tape, bool want_dx)"
    " -> (Tensor dx, Tensor dstart, Tensor dw_x, Tensor dw_h, Tensor db_x, Tensor db_h)",
)


def _layer_type(w_x_shape: Sequence[int], w_h_shape: Sequence[int]) -> str:
    gates, hidden = w_h_shape[-2:]
    cell = {4: "Lstm", 3: "Gru"}[gates // hidden]
    return f"ogive::recurrent::Layer<ogive::recurrent::{cell}, {w_x_shape[-1]}, {hidden}>"


@functools.cache
def build_kernels(layer_type: str) -> list[Callable[..., None]] | str:
    """The forward and backward functions, or why they cannot be built."""
    source = f"""
        #include "recurrent.h"
        extern "C" {{
        auto forward = &{layer_type}::forward;
        auto backward = &{layer_type}::backward;
        }}
    """
    try:
        library = toolchain.build(source)
    except toolchain.NotCompilable as error:
        return str(error)
    sizes, pointers = [ctypes.c_void_p, *[ctypes.c_ssize_t] * 3], {"forward": 9, "backward": 14}
    return [ctypes.CFUNCTYPE(None, *sizes, *[ctypes.c_void_p] * n).in_dll(library, f) for f, n in pointers.items()]


def why_unavailable(w_x: Tensor, w_h: Tensor) -> str | None:
    """Build the kernel for a layer with these weights. Gives the reason if that fails."""
    kernels = build_kernels(_layer_type(w_x.shape, w_h.shape))
    return kernels if isinstance(kernels, str) else None


def _run(backward: bool, x: Tensor, w_x: Tensor, w_h: Tensor, tensors: Sequence[Tensor | None]) -> None:
    kernels = build_kernels(_layer_type(w_x.shape, w_h.shape))
    if isinstance(kernels, str):
        raise toolchain.NotCompilable(kernels)
    dense = [None if tensor is None else tensor.contiguous() for tensor in tensors]
    kernels[backward](None, *x.shape[:3], *(None if tensor is None else tensor.data_ptr() for tensor in dense))


@torch.library.register_fake(_FORWARD)
def _forward_outputs(
    x: Tensor, start: Tensor, w_x: Tensor, w_h: Tensor, b_x: Tensor, b_h: Tensor, keep_tape: bool
) -> tuple[Tensor, Tensor, Tensor]:
    (members, batch, steps, inputs), (_, gates, hidden) = x.shape, w_h.shape
    state = {4 * hidden: 2 * hidden, 3 * hidden: hidden}.get(gates)
    expected = [(batch, steps, inputs), (batch, state), (gates, inputs), (gates, hidden), (gates,), (gates,)]
    for tensor, shape in zip((x, start, w_x, w_h, b_x, b_h), expected, strict=True):
        if tensor.shape != (members, *shape) or tensor.dtype != torch.float32:
            raise RuntimeError(f"expected float32 {[members, *shape]}, got {tensor.dtype} {list(tensor.shape)}")
    tape = (batch + _BLOCK - 1) // _BLOCK * _BLOCK * steps * hidden * _KEPT if keep_tape else 1
    return x.new_empty(members, batch, steps, hidden), x.new_empty(start.shape), x.new_empty(members, tape)


@torch.library.register_fake(_BACKWARD)
def _backward_outputs(*args: Any) -> tuple[Tensor, ...]:
    _, _, x, start, w_x, w_h, _, _, want_dx = args
    shapes = [x.shape if want_dx else (len(x), 1), start.shape, w_x.shape, w_h.shape, w_h.shape[:2], w_h.shape[:2]]
    return tuple(x.new_empty(shape) for shape in shapes)


def _forward(*args: Any) -> tuple[Tensor, Tensor, Tensor]:
    x, _, w_x, w_h, _, _, keep_tape = args
    out, end, tape = _forward_outputs(*args)
    _run(False, x, w_x, w_h, [*args[:-1], out, end, tape if keep_tape else None])
    return out, end, tape if keep_tape else tape.zero_()


def _backward(*args: Any) -> tuple[Tensor, ...]:
    _, _, x, _, w_x, w_h, _, _, want_dx = args
    dx, *others = _backward_outputs(*args)
    _run(True, x, w_x, w_h, [*args[:-1], dx if want_dx else None, *others])
    return dx if want_dx else dx.zero_(), *others


def _as_more_members(operator: Callable[..., tuple[Tensor, ...]]) -> Callable[..., Any]:
    """The `vmap` rule: the mapped dimension joins M."""

    def rule(info: Any, dims: Sequence[int | None], *args: Any) -> tuple[tuple[Tensor, ...], tuple[int, ...]]:
        tensors = [
            tensor.expand(info.batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(args[:-1], dims[:-1], strict=True)
        ]
        results = operator(*(tensor.flatten(0, 1) for tensor in tensors), args[-1])
        return tuple(result.unflatten(0, (info.batch_size, -1)) for result in results), (0,) * len(results)

    return rule


torch.library.impl(_FORWARD, "cpu", _forward)
torch.library.impl(_BACKWARD, "cpu", _backward)
torch.library.register_vmap(_FORWARD, _as_more_members(torch.ops.ogive.recurrent))
torch.library.register_vmap(_BACKWARD, _as_more_members(torch.ops.ogive.recurrent_backward))


def _statement(args: list[Any], results: list[Pointer], function: str, x_at: int, optional: int) -> tuple[str, float]:
    """The C++ call and its cycles. Unless the last argument is set, the output at `optional` is a zero to a member."""
    *inputs, wanted = args
    x, _, w_x, w_h = inputs[x_at : x_at + 4]
    outputs, blank = [str(output) for output in results], ""
    if not wanted:
        blank = f"std::memset({outputs[optional]}, 0, {x.shape[0]} * sizeof(float)); "
        outputs[optional] = "nullptr"
    arguments = ", ".join(map(str, ["&team", *x.shape[:3], *inputs, *outputs]))
    gates, hidden = w_h.shape[1:]
    multiplications = math.prod(x.shape[:3]) * gates * (x.shape[3] + hidden) * (hidden >= _WIDE)
    return f"{blank}{_layer_type(w_x.shape, w_h.shape)}::{function}({arguments});", multiplications / 32


DIRECT[_FORWARD] = "recurrent.h", functools.partial(_statement, function="forward", x_at=0, optional=2)
DIRECT[_BACKWARD] = "recurrent.h", functools.partial(_statement, function="backward", x_at=2, optional=0)


class _Layer(torch.autograd.Function):
    """The autograd rule. `torch.library.register_autograd` would not work under `torch.func.grad`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(
        x: Tensor, start: Tensor, w_x: Tensor, w_h: Tensor, b_x: Tensor, b_h: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        return torch.ops.ogive.recurrent(x, start, w_x, w_h, b_x, b_h, True)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
        out, _, tape = output
        ctx.save_for_backward(*inputs[:4], out, tape)
        ctx.mark_non_differentiable(tape)
        ctx.set_materialize_grads(False)  # or zeros as large as the tape would be made at every step

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, dout: Tensor | None, dend: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
        x, start, w_x, w_h, out, tape = ctx.saved_tensors
        dout = torch.zeros_like(out) if dout is None else dout
        dend = torch.zeros_like(start) if dend is None else dend
        want_dx = ctx.needs_input_grad[0]
        dx, *others = torch.ops.ogive.recurrent_backward(dout, dend, x, start, w_x, w_h, out, tape, want_dx)
        return dx if want_dx else None, *others


def layer(x: Tensor, start: Tensor, w_x: Tensor, w_h: Tensor, b_x: Tensor, b_h: Tensor) -> tuple[Tensor, Tensor]:
    """One member's layer, differentiable once: x [B, T, I] and start [B, S] give out [B, T, H] and end [B, S]."""
    tensors = [tensor.unsqueeze(0) for tensor in (x, start, w_x, w_h, b_x, b_h)]
    out, end, _ = _Layer.apply(*tensors) if torch.is_grad_enabled() else torch.ops.ogive.recurrent(*tensors, False)
    return out.squeeze(0), end.squeeze(0)
