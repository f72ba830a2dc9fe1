"""Writes `outline.json` from the code itself: python -m ogive.config.outlining"""

import inspect
import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from ogive import heads, nn
from ogive.config import outline
from ogive.config.job import SIGNATURES
from ogive.core.arguments import hints_of, is_data, parameters
from ogive.system import places


def text() -> str:
    """One line for each entry."""
    package, shipped = outline.FILE.parents[1], places.shipped("plugins")
    plugins = [
        plugin
        for plugin in outline.catalog().plugins
        if Path(plugin.origin).parent in (shipped, Path(heads.__file__).parent)
    ]
    classes = [*SIGNATURES.values(), *(base for each in plugins if each.group == "head" for base in each.cls.__mro__)]
    paths = {Path(inspect.getfile(cls)) for cls in classes if cls.__module__.startswith("ogive.")}
    paths |= {path for path in Path(nn.__file__).parent.glob("*.py") if b"_DEFAULTS = " in path.read_bytes()}
    names = [path.relative_to(package).as_posix() for path in paths]
    names += [f"plugins/{Path(plugin.origin).name}" for plugin in plugins if plugin.group == "model"]
    entries = [
        {
            "group": plugin.group,
            "name": plugin.name,
            "kind": getattr(plugin.cls, "kind", None),
            "arguments": _arguments(plugin.cls),
            "defaults": {key: value for key, value in plugin.defaults.items() if not callable(value)},
            "computed": [key for key, value in plugin.defaults.items() if callable(value)],
        }
        for plugin in sorted(plugins, key=lambda plugin: (plugin.group, plugin.name))
    ]
    signatures: dict[str, Any] = {
        name: _arguments(cls) if cls.__module__.startswith("ogive.") else {key: {} for key in parameters(cls)}
        for name, cls in SIGNATURES.items()
    }
    digests = {name: outline.digest(outline.path_of(name)) for name in sorted(names)}
    parts = {"digests": _lines(digests), "signatures": _lines(signatures), "plugins": _lines(entries)}
    return "{\n" + ",\n".join(f'"{key}": {part}' for key, part in parts.items()) + "\n}\n"


def _lines(items: dict[str, Any] | list[Any]) -> str:
    if isinstance(items, list):
        return "[\n" + ",\n".join(map(json.dumps, items)) + "\n]"
    return "{\n" + ",\n".join(json.dumps(dict([item]))[1:-1] for item in items.items()) + "\n}"


def _arguments(cls: Any) -> dict[str, dict[str, Any]]:
    """A type or a default that cannot be written down is left out, and so is not checked."""
    found, hints = dict[str, dict[str, Any]](), hints_of(cls)
    for name, parameter in parameters(cls).items():
        found[name] = {"default": parameter.default} if is_data(parameter.default) else {}
        with suppress(KeyError, NameError):
            written = hints[name].__name__ if isinstance(hints[name], type) else repr(hints[name])
            found[name] |= {"type": written} if outline.hint_of(written) == hints[name] else {}
    return found


if __name__ == "__main__":
    outline.FILE.write_bytes(text().encode())
