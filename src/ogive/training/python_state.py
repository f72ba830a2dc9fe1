"""Reads what a member keeps in plain Python attributes. A traced or mapped step reads them once, and none is saved."""

import dataclasses
import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ogive.core import Spec
from ogive.plugin import Module
from ogive.system.replacing import replaced
from ogive.system.torch_private import pytree

# The attributes that torch, Lightning and Ogive's base class keep for themselves.
_BOOKKEEPING = {
    *vars(nn.Module()),
    *vars(Module(Spec(), None)),  # type: ignore[arg-type]
    "_flat_weights",
    "_flat_weight_refs",
}
_LIBRARIES = ("torch", "lightning", "builtins", "numpy", "ogive")


def attributes(member: Module) -> dict[str, Any]:
    """Return what the member's layers keep beside parameters, buffers and sublayers, by names like `self.net.gain`."""
    by_name: dict[str, Any] = {}
    for path, layer in member.named_modules(prefix="self"):
        is_torch_layer = type(layer).__module__.startswith("torch.")
        for key, value in vars(layer).items():
            is_cache = is_torch_layer and not _is_setting(value)  # such as the tensors of a parametrisation
            if key in _BOOKKEEPING or is_cache:
                continue
            if _is_record(value):
                by_name |= {f"{path}.{key}.{field}": content for field, content in vars(value).items()}
            else:
                by_name[f"{path}.{key}"] = value
    return by_name


def settings(member: Module) -> dict[str, Any]:
    """Return the attributes that are single numbers, flags or texts."""
    return {name: value for name, value in attributes(member).items() if _is_setting(value)}


def snapshot(member: Module) -> dict[str, Any]:
    """Return a copy of the attributes' settings and arrays, which later steps cannot change."""
    return pytree.tree_map(_copied, attributes(member))


@contextmanager
def new_generators() -> Iterator[list[str]]:
    """Note it if the block makes a NumPy generator with no seed, which has no earlier state to compare."""
    made, make = [], np.random.default_rng

    def noted(seed: Any = None) -> np.random.Generator:
        if seed is None:
            made.append("a new numpy.random.default_rng()")
        return make(seed)

    with replaced(vars(np.random), default_rng=noted):
        yield made


def random_states(member: Module) -> dict[str, Any]:
    """Return the state of Python's and NumPy's generators: the shared ones, the member's, and those of its files."""
    files = {type(layer).__module__ for layer in member.modules()} & sys.modules.keys()
    values = {name: value for file in files for name, value in vars(sys.modules[file]).items()} | attributes(member)
    states = {"random": random.getstate(), "numpy.random": np.random.get_state()}
    for name, value in values.items():
        if isinstance(value, np.random.Generator):
            states[name] = value.bit_generator.state
        elif isinstance(value, np.random.RandomState):
            states[name] = value.get_state()
        elif type(value) is random.Random:
            states[name] = value.getstate()
    return {name: pickle.dumps(state) for name, state in states.items()}


def changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """Name the attributes of `before` that have another value in `after`."""
    return [name for name, value in before.items() if not _are_same(value, after.get(name))]


def _is_setting(value: Any) -> bool:
    return isinstance(value, bool | int | float | str)


def _is_record(value: Any) -> bool:
    """Tell whether it is an object whose fields are worth watching: a namespace, a dataclass or one of the user's."""
    is_plain_record = isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value)
    is_users = type(value).__module__.partition(".")[0] not in _LIBRARIES
    return (is_plain_record or is_users) and hasattr(value, "__dict__") and not callable(value)


def _copied(value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        return torch.as_tensor(value).detach().clone() if value.dtype != object else None
    return value if _is_setting(value) else None


def _are_same(one: Any, other: Any) -> bool:
    leaves, layout = pytree.tree_flatten(one)
    other_leaves, other_layout = pytree.tree_flatten(other)
    return layout == other_layout and all(map(_are_same_leaves, leaves, other_leaves))


def _are_same_leaves(one: Any, other: Any) -> bool:
    if isinstance(one, Tensor):
        return isinstance(other, Tensor) and torch.equal(one.nan_to_num(), other.nan_to_num())
    return repr(one) == repr(other)  # by which NaN equals itself
