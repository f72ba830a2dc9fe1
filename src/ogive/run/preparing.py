"""The first step of a run: its data read and split, and its networks built with the head that the outcome asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import Tensor, nn

from ogive.config.job import Job
from ogive.data import Prepared, Sampler, TooShort
from ogive.ensemble import Ensemble, TrainedRun
from ogive.model import Fitted, store
from ogive.outcomes import better_head
from ogive.plugin import Blueprint, Module
from ogive.system import console, places
from ogive.training import Settings


@dataclass(frozen=True)
class Preparation:
    """All that training needs."""

    job: Job  # as far as the data allows it
    data: Prepared
    blueprint: Blueprint
    networks: Sequence[Module]
    variants: int  # how many networks share each fold
    sampler: Sampler
    start: Ensemble | None  # that of `init=`

    def trained(
        self,
        trained_for: tuple[int, int],
        dropped: Sequence[int] | None = None,
        before_refit: Sequence[dict[str, Tensor]] | None = None,
        steps: int = 0,
        settings: Settings | None = None,
    ) -> TrainedRun:
        """The run, once its networks hold trained weights. The arguments are the fields of `TrainedRun`."""
        return TrainedRun(
            self.data,
            self.sampler,
            self.blueprint,
            self.networks,
            self.variants,
            trained_for,
            dropped,
            before_refit,
            steps,
            settings,
            asked_for=self.job.components,
            start=self.start.components if self.start else (),
        )

    def description(self) -> str:
        """What each column was taken for, so that a wrong guess is seen."""
        by_role: dict[str, list[str]] = {}
        for name, role in self.data.codec.roles().items():
            kind, _, detail = role.partition(", ")
            by_role.setdefault(kind, []).append(f"{name} ({detail})" if detail and ":" not in kind else name)
        lines = [f"  {role}: {', '.join(names)}" for role, names in by_role.items()]
        return "\n".join([self.data.summary, *lines, f"  head: {self.blueprint.head}"])


def prepare(job: Job, fold: tuple[int, int] | None) -> Preparation:
    """For a resolved job. With `init=`, the networks start from that model's weights."""
    start = store.load(places.named(job.config["init"])).first if job.config.get("init") else None
    job, data, blueprint = _data_and_blueprint(job, start, fold)
    networks = blueprint.build(data.codec.spec, job.seed)
    variants = networks[0].variants
    if start:
        members = start.ensemble.members
        variants = len(members.shares) if members.has_lost_variants else variants
        complaint = "init needs the saved model's own shape"
        store.load_weights(nn.ModuleList(networks), members.module.state_dict(), complaint)
    accumulated = job.checked_settings().accumulate_grad_batches
    batch_size = data.sampler(1).batch_size * accumulated if accumulated > 1 else None
    sampler = data.sampler(len(networks), variants, batch_size)
    return Preparation(job, data, blueprint, networks, variants, sampler, start.ensemble if start else None)


def _data_and_blueprint(
    job: Job, start: Fitted | None, fold: tuple[int, int] | None
) -> tuple[Job, Prepared, Blueprint]:
    """A job that cannot be done as it is gives way, with a word, to the nearest that can."""
    try:
        data = job.data(start.codec if start else None, fold)
    except TooShort:
        if start or not (untrained := job.without_training()):
            raise
        return _data_and_blueprint(untrained, start, fold)
    spec = data.codec.spec
    blueprint = job.blueprint(spec, better_head(job.head.cls, data) if job.adapts_head else None)
    if start and start.ensemble.members.has_lost_variants:
        blueprint = replace(blueprint, members=start.blueprint.members)
    if job.counts_on_heads_loss and not data.codec.transform.rules.is_default and not blueprint.loss_calls_head(spec):
        console.note(
            f"The loss of model={blueprint.plugin} does not hand its target to head.loss, so it serves only a real "
            "number. Its class attribute `outcomes` can list other kinds."
        )
        return _data_and_blueprint(replace(job, loss_ignores_head=True), start, fold)
    was_inferred = not start and job.config["data"].get("outcome") == "auto"
    if was_inferred and not data.codec.transform.rules.is_default and not blueprint.serves(spec):
        console.note(f"model={blueprint.plugin} does not follow head.width, so the target is taken as a real number.")
        return _data_and_blueprint(job.with_data(outcome="real"), start, fold)
    return job, data, blueprint
