"""The built-in plugins and training's settings as bare signatures, which stand in for them until torch is imported.

`outline.json` holds them, with a digest of each file that they were read from. `outlining.py` writes it.
"""

import ast
import collections.abc
import functools
import hashlib
import inspect
import json
import re
import typing
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import annotated_types

from ogive.catalog import LATER, Catalog, Plugin, Undecided, entry_points, loose_files, registers
from ogive.system import places
from ogive.system.importing import importing

FILE = Path(__file__).with_name("outline.json")
_NAMES = {"typing": typing, "collections": collections} | vars(annotated_types)  # that a type's repr may hold
_standing_in: ContextVar[Catalog | None] = ContextVar("standing_in", default=None)


def catalog() -> Catalog:
    """The installed plugins, or while it stands in, their outline."""
    if outlined := _standing_in.get():
        return outlined
    with importing():
        from ogive.plugin import registry
    return registry.discover()


def require_classes() -> None:
    """Call it before work that no outline can do."""
    if _standing_in.get():
        raise Undecided


@contextmanager
def standing_in() -> Iterator[Catalog]:
    token = _standing_in.set(outlined := _outlined())
    try:
        yield outlined
    finally:
        _standing_in.reset(token)


def _outlined() -> Catalog:
    """Less any name that a user's plugin could take."""
    digests = {path_of(name): known for name, known in _saved()["digests"].items()}
    theirs = [source for path, source in loose_files() if path not in digests and registers(source)]
    if any(digest(path) != known for path, known in digests.items()) or b"ConfigStore" in b"".join(theirs):
        raise Undecided
    is_whole, plugins = not (theirs or entry_points()), []
    named = {name.decode() for name in re.findall(rb"""\(\s*(?:name\s*=\s*)?["']([\w-]+)["']""", b"".join(theirs))}
    for each in _saved()["plugins"]:
        if is_whole or each["name"] not in (*named, *LATER[each["group"]]):
            cls = _function(each["arguments"])
            cls.kind, defaults = each["kind"], each["defaults"] | dict.fromkeys(each["computed"], cls)
            plugins.append(Plugin(each["group"], each["name"], cls, FILE.name, defaults))
    return Catalog(plugins, [], is_whole)


def signature(name: str) -> Any:
    """A function that takes what that class does."""
    return _function(_saved()["signatures"][name])


def _function(arguments: dict[str, dict[str, Any]]) -> Any:
    function: Any = lambda: None  # noqa: E731 (one that can take any attribute)
    found = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=each.get("default", function))
        for name, each in arguments.items()
    ]
    function.__signature__ = inspect.Signature(found)
    function.__annotations__ = {name: hint_of(each["type"]) for name, each in arguments.items() if "type" in each}
    return function


def hint_of(text: str) -> Any:
    return eval(text, dict(_NAMES))


@functools.cache
def _saved() -> dict[str, Any]:
    return json.loads(FILE.read_bytes())


def path_of(name: str) -> Path:
    folder, _, rest = name.partition("/")
    return places.shipped(folder) / rest if folder == "plugins" else FILE.parents[1] / name


def digest(path: Path) -> str:
    """Of a source without its functions' bodies, which no signature depends on."""
    lines = (source := path.read_bytes()).splitlines()
    scopes = [ast.parse(source).body]
    scopes += [node.body for node in scopes[0] if isinstance(node, ast.ClassDef)]
    functions = [node for scope in scopes for node in scope if isinstance(node, ast.FunctionDef)]
    bodies = {line for node in functions for line in range(node.body[0].lineno, (node.end_lineno or 0) + 1)}
    bodies -= {node.lineno for node in functions}
    kept = [text for line, text in enumerate(lines, 1) if line not in bodies and text.strip()]
    return hashlib.sha256(b"\n".join(kept)).hexdigest()[:16]
