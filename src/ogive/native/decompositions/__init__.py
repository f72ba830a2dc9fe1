"""Operators written in terms of simpler ones. Ours come first, then torch's own table."""

import functools

from ogive.native.decompositions import basic, convolution, pooling
from ogive.native.decompositions.complex_numbers import in_real_numbers
from ogive.native.decompositions.table import OURS, Function
from ogive.native.trace import look_up, name_of
from ogive.system.torch_private import Operator, schema_of, torch_decomposition

# Torch's table would turn these into something slower than its own kernel, or something that reads values.
_LEFT_TO_TORCH = (
    "mkldnn_rnn",
    "scaled_dot_product",
    "local_scalar",
    "embedding_bag",
    "cudnn",
    "miopen",
    "fft",
    "cumprod",
)


def decomposition(func: Operator) -> Function | None:
    name = name_of(func)
    if func.namespace == "prims":
        return getattr(func, "impl_aten", None)
    if name.startswith("foreach_"):
        return functools.partial(basic.for_each, func)
    if not schema_of(func).is_mutable and (ours := look_up(OURS, func)):
        return ours
    return None if any(part in name for part in _LEFT_TO_TORCH) else torch_decomposition(func)
