"""The component that every model has: the networks that its run trained."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import torch
from annotated_types import MinLen
from torch import nn

from ogive.core import Spec, from_json, to_json
from ogive.core.arguments import Count, Positive
from ogive.data import Source
from ogive.ensemble.component import Fold, TrainedRun, out_of_fold
from ogive.ensemble.networks import NetworkAverage
from ogive.nn import is_pretrained
from ogive.outcomes import Outcome
from ogive.plugin import Blueprint, Module
from ogive.predict import HeldOut, stacking
from ogive.training import twin_of


@dataclass(frozen=True)
class Member:
    """One trained network. Each fold has one member of each variant."""

    network: Module
    fold: int  # whose examples it held out
    variant: int
    before_refit: Module | None = None  # the network as it was before it learned from those too, if it did


@dataclass(frozen=True)
class _SavedSettings:
    shares: Annotated[Sequence[Positive], MinLen(1)]  # of the variants; a single one stands for equal shares
    variants: Count | None  # that are left; None for all of the plugin's
    trained_for: tuple[int, int]


def variants_of(networks: Sequence[Module]) -> int:
    """How many variants the networks take in turn. With too few networks for a whole fold, they count as one."""
    variants = networks[0].variants
    return variants if len(networks) >= variants else 1


class Members(NetworkAverage):
    """The members' average, in which each variant has its share. With `drops`, one that earns none is left out."""

    kind = "members"

    def __init__(
        self,
        members: Sequence[Member],
        trained_for: tuple[int, int],
        shares: dict[int, float] | None = None,
        drops: bool = False,
    ) -> None:
        self.members, self._drops = tuple(members), drops
        self.shares = shares or dict.fromkeys((member.variant for member in members), 1.0)
        networks = [member.network for member in members]
        super().__init__(networks, [self.shares[member.variant] for member in members], trained_for)
        self.module = nn.ModuleList(networks)
        self.is_pretrained = is_pretrained(networks[0])

    @classmethod
    def fit(cls, run: TrainedRun) -> Self:
        """The engines have done the training. What is left is to leave out the variants that lost the race."""
        members, variants = [], min(run.variants, variants_of(run.networks))
        for position, network in enumerate(run.networks):
            member = Member(network, position // run.variants, position % variants)
            if member.variant in (run.dropped or ()):
                continue
            if run.before_refit:
                earlier = twin_of(member.network)
                earlier.load_state_dict(run.before_refit[position])
                member = replace(member, before_refit=earlier)
            members.append(member)
        return cls(members, run.trained_for, drops=run.dropped is not None)

    @classmethod
    def untrained(cls, blueprint: Blueprint, spec: Spec, settings: dict[str, Any]) -> Self:
        saved = from_json(_SavedSettings, settings, "members")
        networks = [network.eval() for network in blueprint.build(spec)]
        variants = min(saved.variants or variants_of(networks), len(networks))
        shares = {variant: saved.shares[variant % len(saved.shares)] for variant in range(variants)}
        members = [Member(network, *divmod(position, variants)) for position, network in enumerate(networks)]
        return cls(members, saved.trained_for, shares)

    def settings(self) -> dict[str, Any]:
        return to_json(_SavedSettings(list(self.shares.values()), len(self.shares), self.trained_for))

    def summary(self, weight: float) -> dict[str, str]:
        weights_each = sum(parameter.numel() for parameter in self.networks[0].parameters())
        return {"Members": f"{len(self.members)}, of {weights_each:,} weights each"}

    @property
    def has_lost_variants(self) -> bool:
        return len(self.shares) < variants_of(self.networks)

    def covers(self, fold: Fold) -> bool:
        """Whether every variant has a member that held out this fold."""
        return {member.variant for member in self.members if member.fold in fold.numbers} == self.shares.keys()

    def without(self, fold: Fold) -> "Members":
        unaware = [
            Member(member.before_refit or member.network, member.fold, member.variant)
            for member in self.members
            if member.fold in fold.numbers
        ]
        return Members(unaware, self.trained_for, self.shares)

    def weighted(self, outcome: Outcome, folds: Sequence[Fold], source: Source) -> tuple["Members", HeldOut]:
        by_variant = [out_of_fold(self._with_shares({variant: 1.0}), outcome, folds, source) for variant in self.shares]
        held_out, predicted = by_variant[0], [each.predicted for each in by_variant]
        shares = stacking.shares(outcome.contest(held_out, predicted), self._drops)
        mixed = torch.tensordot(torch.tensor(shares), torch.stack(predicted), 1)
        earned = {variant: share for variant, share in zip(self.shares, shares, strict=True) if share}
        return self._with_shares(earned), held_out.with_predictions(mixed)

    def _with_shares(self, shares: dict[int, float]) -> "Members":
        """With only the variants that have a share."""
        return Members([member for member in self.members if member.variant in shares], self.trained_for, shares)
