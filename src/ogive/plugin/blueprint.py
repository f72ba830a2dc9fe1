"""Which network and head, with which arguments: enough to build the members again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from ogive.core import OgiveError, Rows, Spec, Windows, listing
from ogive.core.arguments import Count, is_data, parameters, plain
from ogive.core.remembering import arguments_of
from ogive.heads import Hurdle
from ogive.plugin import registry
from ogive.plugin.module import Module, loss_through_head
from ogive.plugin.progress import at_step


@dataclass(frozen=True)
class Blueprint:
    plugin: str
    arguments: dict[str, Any]
    head: str
    head_arguments: dict[str, Any]
    members: Count

    @staticmethod
    def of(members: Sequence[Module]) -> "Blueprint":
        """That of members which a user has built."""
        heads = [member.head.amount if isinstance(member.head, Hurdle) else member.head for member in members]
        first, *others = [(*_named(member), *_named(head)) for member, head in zip(members, heads, strict=True)]
        if any(other != first for other in others):
            raise OgiveError("its members differ in class or arguments. Calibrate and save each kind alone.")
        return Blueprint(*first, len(members))

    def build(self, spec: Spec, seed: int = 0) -> list[Module]:
        catalog = registry.discover()
        model, head = catalog.find("model", self.plugin), catalog.find("head", self.head)
        arguments, head_arguments = model.checked(self.arguments), head.checked(self.head_arguments)

        def member() -> Module:
            chosen = head.cls(**head_arguments)
            return model.cls(spec, chosen if spec.hurdle is None or chosen.own_units else Hurdle(chosen), **arguments)

        return build_members(member, self.members, seed)

    def serves(self, spec: Spec) -> bool:
        """Whether the network gives as many outputs as this outcome's head needs."""
        try:
            (member,) = replace(self, members=1).build(spec)
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                return bool(member.eval()(blank_inputs(spec, 2)).shape[-1] == member.head.width)
        except Exception:  # if the plugin is simply broken, training will say so better
            return False

    def loss_calls_head(self, spec: Spec) -> bool:
        """Whether the plugin's own `loss` hands its target to the head, which can then serve any outcome."""
        try:
            (member,) = replace(self, members=1).build(spec)
            inputs, target = blank_inputs(spec, 2), _blank_target(spec, 2)
            with torch.no_grad(), torch.random.fork_rng(devices=[]), at_step(0, 0):
                return loss_through_head(member.train(), inputs, target, lambda raw: raw[..., 0]) is not None
        except Exception:  # it may be written for the outputs of another head
            return False


def _named(built: Any) -> tuple[str, dict[str, Any]]:
    """Its registered name and its arguments. Those of a class that was registered too late may be in `hparams`."""
    plugin = registry.discover().of(type(built))
    signature = parameters(plugin.cls, plugin.supplied)
    arguments = {name: plain(each.default) for name, each in signature.items() if is_data(each.default)}
    for name, value in (arguments_of(built) or getattr(built, "hparams", {})).items():
        if name in plugin.supplied or (name in signature and value is signature[name].default):
            continue
        if not is_data(value := plain(value)):
            raise OgiveError(f"the argument {name} of {plugin.cls.__name__} must be a number, text or a list of them.")
        arguments[name] = value
    return plugin.name, arguments


def build_members(build: Callable[[], Module], count: int, seed: int) -> list[Module]:
    """Each member starts from weights of its own, which depend on the seed and its position alone."""
    members = []
    with torch.random.fork_rng(devices=[]):
        for position in range(count):
            torch.default_generator.manual_seed(int(np.random.SeedSequence([seed, position, 1]).generate_state(1)[0]))
            members.append(member := build())
            with torch.no_grad():
                _size_lazy_layers(member)
                member.vary(position % member.variants)
    return members


def _size_lazy_layers(member: Module) -> None:
    """Give layers such as `nn.LazyLinear` their weights, by working out the loss once."""
    if not _lazy_names(member):
        return
    modes = {layer: layer.training for layer in member.modules()}
    with at_step(0, 0):  # in evaluation mode, so that no running statistic learns from blanks
        member.eval().loss(blank_inputs(member.spec, 2), _blank_target(member.spec, 2))
    for layer, was_training in modes.items():
        layer.training = was_training
    if names := _lazy_names(member):
        raise OgiveError(
            f"{type(member).__name__} has lazy weights that get no size, as its loss does not use them in evaluation "
            f"mode: {listing(names, 3)}. Give those layers their sizes in __init__."
        )


def _lazy_names(member: Module) -> list[str]:
    return [name for name, tensor in (*member.named_parameters(), *member.named_buffers()) if is_lazy(tensor)]


def _blank_target(spec: Spec, count: int) -> torch.Tensor:
    return torch.zeros(count, spec.horizon or spec.lookback) if spec.lookback else torch.zeros(count)


def blank_inputs(spec: Spec, count: int) -> Rows | Windows:
    """`count` examples in which every number is at its centre and every level unknown."""

    def rows(spec: Spec | None, *steps: int) -> Rows:
        spec = spec or Spec()
        return Rows(torch.zeros(count, *steps, spec.numeric), torch.zeros(count, *steps, len(spec.levels)).long())

    if not spec.lookback:
        return rows(spec)
    return Windows(
        target=torch.zeros(count, spec.lookback),
        observed=torch.ones(count, spec.lookback),
        past=rows(spec.past, spec.lookback),
        future=rows(spec.future, spec.lookback + spec.gap + spec.horizon),
        static=rows(spec.static),
        lower=torch.full((count,), -torch.inf),
        upper=torch.full((count,), torch.inf),
        center=torch.zeros(count),
        scale=torch.ones(count),
    )
