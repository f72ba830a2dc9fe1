"""Every private name of torch that Ogive uses. tests/system/test_torch_private.py fails when one changes."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import _ops
from torch.utils import _python_dispatch, _pytree

pytree = _pytree
Operator = _ops.OpOverload
foreach_lerp_, foreach_mul_ = torch._foreach_lerp_, torch._foreach_mul_
has_storage = torch._C._has_storage
no_function_modes = torch._C.DisableTorchFunction
no_dispatch_modes = _python_dispatch._disable_current_modes
MODULE_TO_HELPERS = ("_parse_to", "_has_compatible_shallow_copy_type")  # what a function mode sees of `Module.to`
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class DispatchMode(_python_dispatch.TorchDispatchMode):
    """Sees each operator that reaches torch's kernels."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import it, which takes seconds


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._base is not None


def storage_id(storage: torch.UntypedStorage) -> int:
    return storage._cdata


def distributions_validate() -> bool:
    return torch.distributions.Distribution._validate_args


def schema_of(operator: Operator) -> torch.FunctionSchema:
    return operator._schema


def composite_kernel(operator: Operator) -> Callable[..., Any] | None:
    """The operator's own kernel, if that only calls other operators."""
    exists = torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), _COMPOSITE)
    return functools.partial(operator._op_dk, _COMPOSITE) if exists else None


def torch_decomposition(operator: Operator) -> Callable[..., Any] | None:
    from torch._decomp import decomposition_table  # large, and only the compiler needs it

    return decomposition_table.get(operator)
