"""Finds models, heads and data: built in, loose in `plugins/`, behind an entry point, or defined in the program."""

import functools
import hashlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import lightning

from ogive import heads
from ogive.catalog import LATER, LOOSE, RESERVED, Catalog, Plugin, entry_points, loose_files, origin_of, registers
from ogive.core import OgiveError, listing
from ogive.core.arguments import Count, converted, is_data, parameters
from ogive.core.remembering import remember_arguments
from ogive.plugin.module import SeriesModule, TableModule
from ogive.system import places

_Class = TypeVar("_Class", bound=type)


_defined: dict[tuple[str, str, str], Plugin] = {}  # by module, group and name, so defining it again replaces it
_imported: dict[Path, tuple[bytes, str | None]] = {}  # a loose file's source, and how its import failed


def register(name: str, defaults: Mapping[str, Any] | None = None, version: int = 1) -> Callable[[_Class], _Class]:
    """Make a model, head or DataModule available by `name`. Its arguments become `model.`, `head.` or `data.` keys.

    `defaults` are config keys that suit a model, such as `{"head": "point", "optim.lr": 0.01}`. The default
    of a `model.` or `optim.` key may be a function of the `Spec`. Raise `version` when the same weights would
    predict something else: a model saved under another is then refused.
    """
    version = converted(version, Count, "version")
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII)):
        raise OgiveError(f'ogive.register takes a name of letters, digits and _, as in ("wide_net"), not {name!r}.')
    for key, value in (defaults or {}).items():
        if not (is_data(value) or callable(value)):
            raise OgiveError(f"the default of {key} must be a number, text, a list or a function, not {value!r}.")

    def record(cls: _Class) -> _Class:
        group = _group_of(cls)
        if group == "data" and (places.shipped("conf") / "data" / f"{name}.yaml").exists():
            raise OgiveError(f"data={name} is built in. Register {cls.__name__} under another name.")
        if group == "data" and defaults:
            raise OgiveError(f"defaults are for models. {cls.__name__} can pass data keys to super().__init__.")
        if reserved := RESERVED[group] & set(parameters(cls)):
            raise OgiveError(f"{cls.__name__} cannot have an argument called {listing(reserved)}; Ogive uses that key.")
        if group == "model":
            remember_arguments(cls)
        _defined[cls.__module__, group, name] = Plugin(group, name, cls, origin_of(cls), dict(defaults or {}), version)
        return cls

    return record


def _group_of(cls: type) -> str:
    if issubclass(cls, lightning.LightningDataModule):
        if getattr(cls, "kind", None) not in ("table", "series"):
            raise OgiveError(
                f"{cls.__name__} must extend ogive.TableDataModule or ogive.SeriesDataModule: make one frame in "
                "__init__, and pass it to super().__init__(frame, target=...)."
            )
        return "data"
    if not issubclass(cls, TableModule | SeriesModule | heads.Head):
        raise OgiveError(f"{cls.__name__} must extend ogive.TableModule, ogive.SeriesModule or ogive.Head.")
    return "head" if issubclass(cls, heads.Head) else "model"


for _head in sorted(set(heads.__all__) - {"Head"}):
    _name = _head.lower().replace("studentt", "student_t")
    register(_name, version=1 + (_name in LATER["head"]))(getattr(heads, _head))


def discover() -> Catalog:
    """Import what has not been imported yet. A plugin that fails takes no other with it."""
    failures = list(_load_entry_points())
    in_scope = set()
    for path, source in loose_files():
        if _imported.get(path, (None,))[0] != source:
            _imported[path] = source, _import(path, source) if registers(source) else None
        in_scope.add(_module_name(path))
        failures += filter(None, [_imported[path][1]])

    visible = {
        (plugin.origin, *key): plugin  # one file, even if it was also imported under its own name
        for (module, *key), plugin in _defined.items()
        if module in in_scope or not module.startswith(LOOSE)
    }
    taken = {(plugin.group, plugin.name) for plugin in visible.values() if not _is_later(plugin)}
    plugins = [
        replace(plugin, name=f"ogive_{plugin.name}")
        if _is_later(plugin) and (plugin.group, plugin.name) in taken
        else plugin
        for plugin in visible.values()
    ]
    return Catalog(plugins, failures)


def _is_later(plugin: Plugin) -> bool:
    is_ours = plugin.cls.__module__.startswith("ogive.heads") or Path(plugin.origin).parent == places.shipped("plugins")
    return is_ours and plugin.name in LATER[plugin.group] and plugin.version > 1


def _module_name(path: Path) -> str:
    return LOOSE + hashlib.sha256(bytes(path)).hexdigest()[:12]


def _import(path: Path, source: bytes) -> str | None:
    """Run a loose file as a module. Returns what went wrong, if anything did."""
    name = _module_name(path)
    _forget(name)
    spec = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)  # type: ignore[arg-type]
    try:
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        _forget(name)
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else path
        return f"the plugin file {where} failed to import: {type(error).__name__}: {error}"
    return None


def _forget(module: str) -> None:
    for key in [key for key in _defined if key[0] == module]:
        del _defined[key]


@functools.cache
def _load_entry_points() -> tuple[str, ...]:
    failures = []
    for point in entry_points():
        try:
            point.load()
        except (Exception, SystemExit) as error:
            failures.append(f"the plugin entry point {point.value} failed to import: {type(error).__name__}: {error}")
    return tuple(failures)
