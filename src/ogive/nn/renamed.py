"""Lets weights that were saved under former names load."""

import functools
from typing import Any

from torch import nn


def formerly(module: nn.Module, **names: str) -> None:
    """`new="old"` for each of the module's parameters, buffers and layers that was renamed."""
    module.register_load_state_dict_pre_hook(functools.partial(_rename, {old: new for new, old in names.items()}))


def _rename(names: dict[str, str], module: nn.Module, state: dict[str, Any], prefix: str, *_: Any) -> None:
    for key in list(state):  # torch's own copy of the caller's dict
        old, dot, rest = key.removeprefix(prefix).partition(".")
        if key.startswith(prefix) and old in names:
            state[prefix + names[old] + dot + rest] = state.pop(key)
