"""Which network and head, with which arguments: enough to build the members again."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ogive.core import Rows, Spec, Windows
from ogive.core.arguments import Count
from ogive.plugin import registry
from ogive.plugin.module import Module


@dataclass(frozen=True)
class Blueprint:
    plugin: str
    arguments: dict[str, Any]
    head: str
    head_arguments: dict[str, Any]
    members: Count

    def build(self, spec: Spec, seed: int = 0) -> list[Module]:
        catalog = registry.discover()
        model, head = catalog.find("model", self.plugin), catalog.find("head", self.head)
        arguments, head_arguments = model.checked(self.arguments), head.checked(self.head_arguments)
        return build_members(lambda: model.cls(spec, head.cls(**head_arguments), **arguments), self.members, seed)


def build_members(build: Callable[[], Module], count: int, seed: int) -> list[Module]:
    """Each member starts from weights of its own, which depend on the seed and its position alone."""
    members = []
    with torch.random.fork_rng(devices=[]):
        for position in range(count):
            torch.default_generator.manual_seed(int(np.random.SeedSequence([seed, position, 1]).generate_state(1)[0]))
            members.append(member := build())
            with torch.no_grad():
                member.vary(position % member.variants)
    return members


def blank_inputs(spec: Spec, count: int) -> Rows | Windows:
    """`count` examples in which every number is at its centre and every level unknown."""

    def rows(spec: Spec | None, *steps: int) -> Rows:
        spec = spec or Spec()
        return Rows(torch.zeros(count, *steps, spec.numeric), torch.zeros(count, *steps, len(spec.levels)).long())

    if not spec.lookback:
        return rows(spec)
    seen, ones = torch.ones(count, spec.lookback), torch.ones(count)
    past, future = rows(spec.past, spec.lookback), rows(spec.future, spec.lookback + spec.gap + spec.horizon)
    return Windows(0 * seen, seen, past, future, rows(spec.static), -torch.inf * ones, torch.inf * ones, 0 * ones, ones)
