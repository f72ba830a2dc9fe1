"""Finds models, heads and data: built in, loose in `plugins/`, behind an entry point, or defined in the program."""

import ast
import functools
import hashlib
import importlib.metadata
import importlib.util
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

import lightning

from ogive import heads
from ogive.core import OgiveError, listing, suggestion
from ogive.core.arguments import Count, checked, converted, is_data, parameters
from ogive.core.remembering import remember_arguments
from ogive.plugin.module import SeriesModule, TableModule
from ogive.system import console, places

_Class = TypeVar("_Class", bound=type)
_defined: dict[tuple[str, str, str], "Plugin"] = {}  # by module, group and name, so defining it again replaces it
_imported: dict[Path, tuple[bytes, str | None]] = {}  # a loose file's source, and how its import failed

# For each group, the keys that Ogive uses in its section, and that a plugin therefore cannot have as arguments.
_RESERVED = {"model": {"name", "members"}, "head": set(), "data": {"name", "kind", "example", "given"}}
_LOOSE = "_ogive_plugin_"  # begins the module name of a loose file, which is one in a `plugins/` folder
# The built-in plugins that the first release lacked. A user's plugin of such a name may be older, so it keeps the name
# and ours becomes `ogive_NAME`. Their versions tell a saved model which of the two it has.
_LATER = {
    "head": ("normal", "student_t", "poisson", "negbin", "bernoulli", "multinomial", "anchored"),
    "model": ("prior", "ft_transformer", "patchtst", "nhits", "tft"),
    "data": (),
}
_BUILT_IN_PREFIX = "ogive_"


@dataclass(frozen=True)
class Plugin:
    """A class that was registered with `ogive.register`."""

    group: str  # "model", "head" or "data"
    name: str
    cls: Any
    origin: str  # the file that defines it, or its module if there is no file
    defaults: Mapping[str, Any] = field(default_factory=dict)  # dotted config keys that suit a model
    version: int = 1

    @property
    def kind(self) -> str:
        """For a model or data: "table", "series", or "lightning" if it extends none of Ogive's classes."""
        return "lightning" if _is_plain_lightning(self.cls) else self.cls.kind

    @property
    def supplied(self) -> list[str]:
        """The names of the leading arguments that Ogive passes itself, which are a model's spec and head."""
        return list(parameters(self.cls))[:2] if issubclass(self.cls, TableModule | SeriesModule) else []

    @property
    def is_loose(self) -> bool:
        """Whether it comes from a file in `plugins/`, and so cannot be imported by its module's name."""
        return self.cls.__module__.startswith(_LOOSE)

    def checked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Convert `arguments` to the types that the class declares, or raise an error that lists their faults."""
        return checked(self.cls, arguments, f"{self.group}.", self.supplied)


@dataclass(frozen=True)
class Catalog:
    """The plugins that are available here."""

    plugins: list[Plugin]
    failures: list[str]  # a message for each file or entry point that could not be imported

    def names(self, group: str) -> list[str]:
        """List the names in a group."""
        return sorted({plugin.name for plugin in self.plugins if plugin.group == group})

    def built_in_name(self, group: str, name: str) -> str:
        """Return the name that a built-in plugin has here, which differs if a user's plugin has taken its own."""
        prefixed = _BUILT_IN_PREFIX + name
        return prefixed if prefixed in self.names(group) else name

    def find(self, group: str, name: str) -> Plugin:
        """Return the plugin of that name, or raise an error if there is none or more than one."""
        unprefixed = name.removeprefix(_BUILT_IN_PREFIX)
        if name not in self.names(group) and unprefixed in _LATER[group]:
            name = unprefixed  # the model was saved where a user's plugin had the plain name
        if clash := self._clash(group, name):
            raise OgiveError(clash)
        if matches := self._named(group, name):
            return matches[0]
        advice = f"{suggestion(name, self.names(group))} If it is your own, import it or put its file in plugins/."
        hints = [advice, *self.failures]
        raise OgiveError(f'the {group} plugin "{name}" is not installed. ' + "\n".join(hints))

    def of(self, cls: type) -> Plugin:
        """Return the plugin of a class.

        Failing the class itself, one from the same definition serves, since a loose file may also have been imported
        under its own name.
        """
        itself_first = sorted(self.plugins, key=lambda plugin: plugin.cls is not cls)
        for plugin in itself_first:
            if plugin.origin == _origin_of(cls) and plugin.cls.__qualname__ == cls.__qualname__:
                return plugin
        raise OgiveError(
            f'{cls.__name__} has no name to be saved by. Add @ogive.register("NAME"), and calibrate again.'
        )

    def warn(self) -> None:
        """Warn of each plugin that failed to import, and of each name that is defined more than once."""
        for failure in self.failures:
            console.warn(failure)
        for group in _RESERVED:
            for name in self.names(group):
                if clash := self._clash(group, name):
                    console.warn(clash)

    def _named(self, group: str, name: str) -> list[Plugin]:
        return [plugin for plugin in self.plugins if plugin.group == group and plugin.name == name]

    def _clash(self, group: str, name: str) -> str | None:
        origins = [plugin.origin for plugin in self._named(group, name)]
        if len(origins) < 2:
            return None
        return f'the {group} "{name}" is defined more than once, in {" and ".join(origins)}. Rename one.'


def _origin_of(cls: type) -> str:
    """Return the file that defines a class, or its module's name if there is no file."""
    return getattr(sys.modules.get(cls.__module__), "__file__", None) or cls.__module__


def register(name: str, defaults: Mapping[str, Any] | None = None, version: int = 1) -> Callable[[_Class], _Class]:
    """Make a model, head or DataModule available by name. Its arguments become `model.`, `head.` or `data.` keys.

    Any LightningModule or LightningDataModule will do, though only Ogive's own classes give a model that predicts.

    Args:
        name: what `model=`, `head=` or `data=` will call it.
        defaults: config keys that suit a model, such as `{"head": "point", "optim.lr": 0.01}`. The default of a
            `model.` or `optim.` key may be a function of the `Spec`.
        version: raise it when the same weights would predict something else. Models that were saved under another
            version are then refused.

    Returns:
        A decorator for the class.

    Example:
        >>> @ogive.register("one_layer")
        ... class OneLayer(ogive.TableModule):
        ...     def __init__(self, spec, head):
        ...         super().__init__(spec, head)
        ...         self.features = ogive.nn.Features(spec)
        ...         self.layer = torch.nn.Linear(self.features.width, head.width)
        ...
        ...     def forward(self, batch):
        ...         return self.layer(self.features(batch))
        >>> ogive.fit("houses.csv", "one_layer", target="price").predict("new_houses.csv").shape
        (200, 4)
    """
    version = converted(version, Count, "version")
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_][\w-]*", name, re.ASCII)):
        raise OgiveError(f'ogive.register takes a name of letters, digits and _, as in ("wide_net"), not {name!r}.')
    for key, value in (defaults or {}).items():
        if not (is_data(value) or callable(value)):
            raise OgiveError(f"the default of {key} must be a number, text, a list or a function, not {value!r}.")

    def record(cls: _Class) -> _Class:
        group, is_plain = _group_of(cls), _is_plain_lightning(cls)
        if is_plain and defaults:
            raise OgiveError(f"defaults are for Ogive's own kinds of model. Put {cls.__name__}'s in an experiment.")
        if group == "data" and (places.shipped("conf") / "data" / f"{name}.yaml").exists():
            raise OgiveError(f"data={name} is built in. Register {cls.__name__} under another name.")
        if group == "data" and defaults:
            raise OgiveError(f"defaults are for models. {cls.__name__} can pass data keys to super().__init__.")
        if reserved := ({"name"} if is_plain else _RESERVED[group]) & set(parameters(cls)):
            raise OgiveError(f"{cls.__name__} cannot have an argument called {listing(reserved)}; Ogive uses that key.")
        if group == "model" and not is_plain:
            remember_arguments(cls)
        _defined[cls.__module__, group, name] = Plugin(group, name, cls, _origin_of(cls), dict(defaults or {}), version)
        return cls

    return record


def _group_of(cls: type) -> str:
    bases = {"model": lightning.LightningModule, "data": lightning.LightningDataModule, "head": heads.Head}
    for group, base in bases.items():
        if issubclass(cls, base):
            return group
    raise OgiveError(
        f"{cls.__name__} must extend ogive.TableModule, ogive.SeriesModule or ogive.Head, or else "
        "lightning.LightningModule or lightning.LightningDataModule (and not those of pytorch_lightning)."
    )


def _is_plain_lightning(cls: type) -> bool:
    if issubclass(cls, lightning.LightningDataModule):
        return getattr(cls, "kind", None) not in ("table", "series")
    return not issubclass(cls, TableModule | SeriesModule | heads.Head)


for _head in sorted(set(heads.__all__) - {"Head"}):
    _name = _head.lower().replace("studentt", "student_t")
    register(_name, version=1 + (_name in _LATER["head"]))(getattr(heads, _head))


def discover() -> Catalog:
    """Import what has not been imported yet. A plugin that fails takes no other with it."""
    failures = list(_load_entry_points())
    in_scope = set()
    for path, source in _loose_files():
        if _imported.get(path, (None,))[0] != source:
            _imported[path] = source, _import(path, source) if _registers(source) else None
        in_scope.add(_module_name(path))
        failures += filter(None, [_imported[path][1]])

    visible = {
        (plugin.origin, *key): plugin  # one file, even if it was also imported under its own name
        for (module, *key), plugin in _defined.items()
        if module in in_scope or not module.startswith(_LOOSE)
    }
    taken = {(plugin.group, plugin.name) for plugin in visible.values() if not _is_later(plugin)}
    plugins = [
        replace(plugin, name=_BUILT_IN_PREFIX + plugin.name)
        if _is_later(plugin) and (plugin.group, plugin.name) in taken
        else plugin
        for plugin in visible.values()
    ]
    return Catalog(plugins, failures)


def _is_later(plugin: Plugin) -> bool:
    is_ours = plugin.cls.__module__.startswith("ogive.heads") or Path(plugin.origin).parent == places.shipped("plugins")
    return is_ours and plugin.name in _LATER[plugin.group] and plugin.version > 1


def _loose_files() -> Iterator[tuple[Path, bytes]]:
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


def _registers(source: bytes) -> bool:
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


def _module_name(path: Path) -> str:
    return _LOOSE + hashlib.sha256(bytes(path)).hexdigest()[:12]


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
    for point in importlib.metadata.entry_points(group="ogive.plugins"):
        try:
            point.load()
        except (Exception, SystemExit) as error:
            failures.append(f"the plugin entry point {point.value} failed to import: {type(error).__name__}: {error}")
    return tuple(failures)
