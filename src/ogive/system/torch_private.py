"""Every private name of torch that Ogive uses. tests/system/test_torch_private.py fails when one changes."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import _ops
from torch.utils import _python_dispatch, _pytree

from ogive.system.replacing import replaced

pytree = _pytree
Operator = _ops.OpOverload
MODULE_TO_HELPERS = ("_parse_to", "_has_compatible_shallow_copy_type")  # what a function mode sees of `Module.to`
# These are looked up when called, so that a torch without one loses the fused engine or the guard, and no more.
foreach_add_ = lambda *given: torch._foreach_add_(*given)  # noqa: E731
foreach_lerp_ = lambda *given: torch._foreach_lerp_(*given)  # noqa: E731
foreach_mul_ = lambda *given: torch._foreach_mul_(*given)  # noqa: E731
assert_later = lambda condition: torch._assert_async(condition)  # noqa: E731
has_storage = lambda tensor: torch._C._has_storage(tensor)  # noqa: E731
no_function_modes = lambda: torch._C.DisableTorchFunction()  # noqa: E731
no_dispatch_modes = lambda: _python_dispatch._disable_current_modes()  # noqa: E731


class DispatchMode(_python_dispatch.TorchDispatchMode):
    """Sees each operator that reaches torch's kernels."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first operator would import it, which takes seconds


def no_onnx_log() -> AbstractContextManager[None]:
    """Keep the tracing exporter from printing its whole graph when it fails. It writes from C++, past `sys.stdout`."""
    return replaced(vars(torch._C), _jit_onnx_log=lambda *_: None)


def is_view(tensor: torch.Tensor) -> bool:
    return tensor._base is not None


def storage_id(storage: torch.UntypedStorage) -> int:
    return storage._cdata


def is_all_true(operator: Operator) -> bool:
    """Whether it is the operator by which `torch.distributions` checks values."""
    return operator is torch.ops.aten._is_all_true.default


def schema_of(operator: Operator) -> torch.FunctionSchema:
    return operator._schema


def composite_kernel(operator: Operator) -> Callable[..., Any] | None:
    """The operator's own kernel, if that only calls other operators."""
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    exists = torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), key)
    return functools.partial(operator._op_dk, key) if exists else None


def torch_decomposition(operator: Operator) -> Callable[..., Any] | None:
    from torch._decomp import decomposition_table  # large, and only the compiler needs it

    return decomposition_table.get(operator)


def tensor_slots(module: torch.nn.Module) -> list[tuple[dict[str, Any], str]]:
    """Every place where a layer keeps a parameter or a buffer, each once."""
    places: list[Any] = [place for layer in module.modules() for place in (layer._parameters, layer._buffers)]
    return [(place, key) for place in places for key, tensor in place.items() if tensor is not None]


def gradient_hooks(parameter: torch.Tensor) -> tuple[list[Any], list[Any]]:
    """Those of `register_hook`, and of `register_post_accumulate_grad_hook`."""
    return [*(parameter._backward_hooks or {}).values()], [*(parameter._post_accumulate_grad_hooks or {}).values()]


def has_step_hooks(optimizer: Any) -> bool:
    return bool(optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)


def allow_capture(optimizer: Any) -> None:
    """Switch off the check that refuses a CUDA graph, for an optimiser whose count of steps is not read."""
    optimizer._accelerator_graph_capture_health_check = optimizer._cuda_graph_capture_health_check = tuple


def version_of(tensor: torch.Tensor) -> int:
    """A number that grows whenever the tensor is changed in place."""
    return 0 if tensor.is_inference() else tensor._version


def count_hooks(layer: torch.nn.Module) -> int:
    return len(layer._forward_hooks) + len(layer._forward_pre_hooks) + len(layer._backward_hooks)
