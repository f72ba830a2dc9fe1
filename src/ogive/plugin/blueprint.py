"""Which network and head, with which arguments: enough to build the members again."""

from dataclasses import dataclass
from typing import Any

from ogive.core.contracts import Spec
from ogive.plugin import registry
from ogive.plugin.module import Module
from ogive.training.members import build_members


@dataclass(frozen=True)
class Blueprint:
    plugin: str
    arguments: dict[str, Any]
    head: str
    head_arguments: dict[str, Any]
    members: int

    def build(self, spec: Spec, seed: int = 0) -> list[Module]:
        catalog = registry.discover()
        model, head = catalog.find("model", self.plugin), catalog.find("head", self.head)
        arguments, head_arguments = model.checked(self.arguments), head.checked(self.head_arguments)
        return build_members(lambda: model.cls(spec, head.cls(**head_arguments), **arguments), self.members, seed)
