"""The files and entry points that may hold plugins."""

import ast
import importlib.metadata
from collections.abc import Iterator
from pathlib import Path

from ogive.system import places


def entry_points() -> importlib.metadata.EntryPoints:
    return importlib.metadata.entry_points(group="ogive.plugins")


def loose_files() -> Iterator[tuple[Path, bytes]]:
    """With their sources: the built-in ones, and then those of the working folder."""
    built_in = {}
    for folder in dict.fromkeys([places.shipped("plugins"), Path.cwd().resolve() / "plugins"]):
        for path in filter(Path.is_file, sorted(folder.glob("*.py"))):
            source = _source(path)
            if folder == places.shipped("plugins"):
                built_in[path.name] = source
            elif built_in.get(path.name) == source:
                continue  # an installed Ogive, run inside a checkout
            yield path, source


def _source(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def registers(source: bytes) -> bool:
    """Whether the source has an `ogive.register` decorator. Other tools keep files in `plugins/` too."""
    if b"ogive" not in source:
        return False
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        return b"register" in source  # importing it will report the fault
    spellings = {"ogive.register"}
    for node in nodes:
        if isinstance(node, ast.Import):
            spellings |= {f"{alias.asname}.register" for alias in node.names if alias.name == "ogive"}
        elif isinstance(node, ast.ImportFrom) and node.module == "ogive":
            spellings |= {alias.asname or alias.name for alias in node.names if alias.name == "register"}
    decorators = [decorator for node in nodes for decorator in getattr(node, "decorator_list", [])]
    return any(ast.unparse(getattr(decorator, "func", decorator)) in spellings for decorator in decorators)
