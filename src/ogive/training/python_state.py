"""What a member keeps in plain Python attributes. A traced or mapped step reads them once, and none is saved."""

import dataclasses
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ogive.core import Spec
from ogive.plugin import Module
from ogive.system.torch_private import pytree

_TORCH = set(vars(nn.Module())) | {"_flat_weights", "_flat_weight_refs"} | set(vars(Module(Spec(), None)))  # type: ignore[arg-type]


def attributes(member: Module) -> dict[str, Any]:
    """What its layers keep beside their parameters, buffers and sublayers."""
    found: dict[str, Any] = {}
    for path, layer in member.named_modules(prefix="self"):
        is_torchs = type(layer).__module__.startswith("torch.")  # its tensors are caches, as of a parametrisation
        for key, value in vars(layer).items():
            if key not in _TORCH and (_is_setting(value) or not is_torchs):
                found |= _opened(f"{path}.{key}", value)
    return found


def _opened(name: str, value: Any) -> dict[str, Any]:
    is_record = isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value)
    is_users = type(value).__module__.partition(".")[0] not in ("torch", "lightning", "builtins", "numpy", "ogive")
    if (is_record or is_users) and hasattr(value, "__dict__") and not callable(value):
        return {f"{name}.{key}": part for key, part in vars(value).items()}
    return {name: value}


def _is_setting(value: Any) -> bool:
    return isinstance(value, bool | int | float | str)


def settings(member: Module) -> dict[str, Any]:
    """Those that are single numbers, flags or texts."""
    return {name: value for name, value in attributes(member).items() if _is_setting(value)}


def snapshot(member: Module) -> dict[str, Any]:
    return pytree.tree_map(_frozen, attributes(member))


def changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    return [name for name, value in before.items() if not _same(value, after.get(name))]


def _frozen(value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        return torch.as_tensor(value).detach().clone() if value.dtype != object else None
    return value if _is_setting(value) else None


def _same(one: Any, other: Any) -> bool:
    (ours, layout), (theirs, their_layout) = pytree.tree_flatten(one), pytree.tree_flatten(other)
    return layout == their_layout and all(
        isinstance(b, Tensor) and torch.equal(a.nan_to_num(), b.nan_to_num())
        if isinstance(a, Tensor)
        else repr(a) == repr(b)
        for a, b in zip(ours, theirs, strict=True)
    )
