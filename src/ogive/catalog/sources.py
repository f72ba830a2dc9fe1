"""Finds the files and entry points that may hold plugins."""

import ast
import importlib.metadata
from collections.abc import Iterator
from pathlib import Path

from ogive.system import places


def entry_points() -> importlib.metadata.EntryPoints:
    """Return the entry points through which installed packages offer plugins."""
    return importlib.metadata.entry_points(group="ogive.plugins")


def loose_files() -> Iterator[tuple[Path, bytes]]:
    """Yield the path and source of each built-in plugin file, and then of each in the working folder's `plugins/`."""
    built_in_folder, users_folder = places.shipped("plugins"), Path.cwd().resolve() / "plugins"
    built_in = _sources_in(built_in_folder)
    yield from built_in.items()
    if users_folder != built_in_folder:
        for path, source in _sources_in(users_folder).items():
            # An installed Ogive that is run inside a checkout finds copies of its own plugins there.
            if built_in.get(built_in_folder / path.name) != source:
                yield path, source


def _sources_in(folder: Path) -> dict[Path, bytes]:
    return {path: _source(path) for path in sorted(folder.glob("*.py")) if path.is_file()}


def _source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def registers(source: bytes) -> bool:
    """Tell whether a source has an `ogive.register` decorator. Other tools keep files in `plugins/` too."""
    if b"ogive" not in source:
        return False
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return b"register" in source  # importing it will report the fault
    spellings = _spellings_of_register(nodes)
    decorators = [decorator for node in nodes for decorator in getattr(node, "decorator_list", [])]
    called = [decorator.func if isinstance(decorator, ast.Call) else decorator for decorator in decorators]
    return any(ast.unparse(function) in spellings for function in called)


def _spellings_of_register(nodes: list[ast.AST]) -> set[str]:
    """List the names that a module's imports give to `ogive.register`."""
    spellings = {"ogive.register"}
    for node in nodes:
        if isinstance(node, ast.Import):
            spellings |= {f"{alias.asname}.register" for alias in node.names if alias.name == "ogive"}
        elif isinstance(node, ast.ImportFrom) and node.module == "ogive":
            spellings |= {alias.asname or alias.name for alias in node.names if alias.name == "register"}
    return spellings
