"""A plugin's entry, and the catalog of all the entries."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ogive.core import OgiveError, suggestion
from ogive.core.arguments import checked, parameters
from ogive.system import console

# For each group, the keys that Ogive uses in its section, and that a plugin therefore cannot have as arguments.
RESERVED = {"model": {"name", "members"}, "head": set(), "data": {"name", "kind", "example", "given"}}
LOOSE = "_ogive_plugin_"  # begins the module name of a loose file, which is one in a `plugins/` folder
# The built-in plugins that the first release lacked. A user's plugin of such a name may be older, so it keeps the name
# and ours becomes `ogive_NAME`. Their versions tell a saved model which of the two it has.
LATER = {"head": ("normal", "student_t", "poisson", "negbin", "bernoulli"), "model": ("prior",), "data": ()}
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
    def supplied(self) -> list[str]:
        """The names of the leading arguments that Ogive passes itself, which are a model's spec and head."""
        return list(parameters(self.cls))[:2] if self.group == "model" else []

    @property
    def is_loose(self) -> bool:
        """Whether it comes from a file in `plugins/`, and so cannot be imported by its module's name."""
        return self.cls.__module__.startswith(LOOSE)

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
        if name not in self.names(group) and unprefixed in LATER[group]:
            name = unprefixed  # the model was saved where a user's plugin had the plain name
        if clash := self._clash(group, name):
            raise OgiveError(clash)
        if matches := self._named(group, name):
            return matches[0]
        hints = [suggestion(name, self.names(group)), *self.failures]
        raise OgiveError(f'the {group} plugin "{name}" is not installed. ' + "\n".join(hints))

    def of(self, cls: type) -> Plugin:
        """Return the plugin of a class.

        Failing the class itself, one from the same definition serves, since a loose file may also have been imported
        under its own name.
        """
        itself_first = sorted(self.plugins, key=lambda plugin: plugin.cls is not cls)
        for plugin in itself_first:
            if plugin.origin == origin_of(cls) and plugin.cls.__qualname__ == cls.__qualname__:
                return plugin
        raise OgiveError(
            f'{cls.__name__} has no name to be saved by. Add @ogive.register("NAME"), and calibrate again.'
        )

    def warn(self) -> None:
        """Warn of each plugin that failed to import, and of each name that is defined more than once."""
        for failure in self.failures:
            console.warn(failure)
        for group in RESERVED:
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


def origin_of(cls: type) -> str:
    """Return the file that defines a class, or its module's name if there is no file."""
    return getattr(sys.modules.get(cls.__module__), "__file__", None) or cls.__module__
