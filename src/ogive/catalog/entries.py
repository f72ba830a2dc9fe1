"""A plugin's entry, and the catalog of them."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ogive.core import OgiveError, suggestion
from ogive.core.arguments import checked, parameters
from ogive.system import console

RESERVED = {"model": {"name", "members"}, "head": set(), "data": {"name", "kind", "example", "given"}}
LOOSE = "_ogive_plugin_"  # begins the name of a loose file's module
# A user's plugin of one of these names came first, and keeps it. Their version tells a saved model which it has.
LATER = {"head": ("normal", "student_t", "poisson", "negbin", "bernoulli"), "model": ("prior",), "data": ()}


@dataclass(frozen=True)
class Plugin:
    group: str  # "model", "head" or "data"
    name: str
    cls: Any
    origin: str
    defaults: Mapping[str, Any] = field(default_factory=dict)
    version: int = 1

    @property
    def supplied(self) -> list[str]:
        """The leading arguments that Ogive passes itself: a model's spec and head."""
        return list(parameters(self.cls))[:2] if self.group == "model" else []

    @property
    def is_loose(self) -> bool:
        return self.cls.__module__.startswith(LOOSE)

    def checked(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return checked(self.cls, arguments, f"{self.group}.", self.supplied)


@dataclass(frozen=True)
class Catalog:
    plugins: list[Plugin]
    failures: list[str]

    def names(self, group: str) -> list[str]:
        return sorted({plugin.name for plugin in self.plugins if plugin.group == group})

    def own(self, group: str, name: str) -> str:
        """The name under which Ogive's own plugin of that name is to be found here."""
        return f"ogive_{name}" if f"ogive_{name}" in self.names(group) else name

    def clash(self, group: str, name: str) -> str | None:
        origins = [plugin.origin for plugin in self.plugins if (plugin.group, plugin.name) == (group, name)]
        if len(origins) < 2:
            return None
        return f'the {group} "{name}" is defined more than once, in {" and ".join(origins)}. Rename one.'

    def problems(self) -> list[str]:
        clashes = (self.clash(group, name) for group in RESERVED for name in self.names(group))
        return [*self.failures, *filter(None, clashes)]

    def find(self, group: str, name: str) -> Plugin:
        if name not in self.names(group) and name.removeprefix("ogive_") in LATER[group]:
            name = name.removeprefix("ogive_")
        if clash := self.clash(group, name):
            raise OgiveError(clash)
        for plugin in self.plugins:
            if (plugin.group, plugin.name) == (group, name):
                return plugin
        hints = [suggestion(name, self.names(group)), *self.failures]
        raise OgiveError(f'the {group} plugin "{name}" is not installed. ' + "\n".join(hints))

    def of(self, cls: type) -> Plugin:
        """By where it is defined, since a loose file may also have been imported under its own name."""
        for plugin in sorted(self.plugins, key=lambda plugin: plugin.cls is not cls):
            if (plugin.origin, plugin.cls.__qualname__) == (origin_of(cls), cls.__qualname__):
                return plugin
        raise OgiveError(
            f'{cls.__name__} has no name to be saved by. Add @ogive.register("NAME"), and calibrate again.'
        )

    def warn(self) -> None:
        for problem in self.problems():
            console.warn(problem)


def origin_of(cls: type) -> str:
    return getattr(sys.modules.get(cls.__module__), "__file__", None) or cls.__module__
