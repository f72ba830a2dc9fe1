"""`ogive.calibrate`."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch

from ogive.api.model import Model
from ogive.config.data_keys import column_keys
from ogive.core import OgiveError, Spec, listing
from ogive.core.arguments import plain
from ogive.data import SeriesDataModule, TableDataModule, own_data_hooks
from ogive.ensemble import Members, TrainedRun
from ogive.heads import Hurdle
from ogive.model import Fitted, Targets, store
from ogive.plugin import Blueprint, Module, promises_monotone
from ogive.run.finishing import finish
from ogive.scoring import checked_metrics
from ogive.system import console

_PROBED = 256  # examples, on which two ways of predicting are compared
_LATE = 10**6, 10**4  # a step and an epoch that are past any schedule


def calibrate(
    module: Module | Sequence[Module],
    datamodule: TableDataModule | SeriesDataModule,
    *,
    metrics: Mapping[str, Any] | None = None,
) -> Model:
    """Make a `Model` from a module that your own `lightning.Trainer` has trained. The module stays as it is.

    Args:
        module: a `TableModule` or `SeriesModule`, or a list of them, which are averaged.
        datamodule: the one that it was trained on. Its validation rows calibrate the model, and its test rows score it.
        metrics: torchmetrics metrics by name, to score the test rows with.

    Returns:
        The calibrated model, with its scores in `metrics`.
    """
    user_metrics = checked_metrics({} if metrics is None else metrics)
    hooks = own_data_hooks(type(datamodule))
    if unused := [hook for hook in hooks if hook.startswith(("val_", "test_")) or "batch" in hook]:
        console.warn(f"calibration and scores use the DataModule's rows as they are stored, without {listing(unused)}.")
    given: list[Any] = list(module) if isinstance(module, Sequence | torch.nn.ModuleList) else [module]
    data = datamodule.prepared
    for member in given or [None]:
        _check(member, data.codec.spec)
        _check_rows(member, datamodule)
    sampler = data.sampler(len(given), len(given))  # all of them held out the same rows
    if not sampler.held_out.numel():
        raise OgiveError("the DataModule has no validation rows to calibrate on. Train with `val` above 0.")

    networks = [copy.deepcopy(member).cpu().eval() for member in given]
    keys = column_keys({key: plain(value) for key, value in datamodule.declared.keys.items()})
    nameless = Blueprint(type(networks[0]).__name__, {}, type(networks[0].head).__name__, {}, len(networks))
    run = TrainedRun(data, sampler, nameless, networks, len(networks), (given[0].global_step, given[0].current_epoch))
    probe = data.source.gather(sampler.held_out[0, :_PROBED]).inputs
    if not given[0].global_step:
        _warn_of_step(run, probe)
    model = finish(run, keys, True, user_metrics, {})
    try:
        model = replace(model, blueprint=Blueprint.of(networks))
        _rebuild(model, probe)
    except OgiveError as fault:
        model = replace(model, unsaveable=str(fault))
    return Model(Targets.of_one(model))


def _check(member: Any, spec: Spec) -> None:
    if not isinstance(member, Module):
        raise OgiveError(
            f"calibrate takes an ogive.TableModule or SeriesModule, or a list, not {type(member).__name__}."
        )
    if member.spec != spec:
        raise OgiveError(f"{type(member).__name__} was built for other data. Give the DataModule that it trained on.")
    head = member.head.amount if isinstance(member.head, Hurdle) else member.head
    if spec.outcome not in head.outcomes:
        raise OgiveError(
            f"the head {type(head).__name__} does not suit a {spec.outcome} outcome. "
            f'Train with another, or give the DataModule outcome="{head.outcomes[0]}".'
        )
    if spec.monotone and not (promises_monotone(type(member)) and head.locations):
        raise OgiveError(f"{type(member).__name__} and its head cannot promise `increasing` or `decreasing`.")
    if spec.shares and head.width != len(spec.shares):
        raise OgiveError(f"there are {len(spec.shares)} classes. Train with the head Multinomial(spec.shares).")
    if spec.hurdle is not None and head is member.head and not head.own_units:
        raise OgiveError('this outcome has zeros, which the head cannot predict. Train with outcome="real", lower=0.')


def _check_rows(member: Module, datamodule: TableDataModule | SeriesDataModule) -> None:
    """While the module still knows its Trainer, that knows the data."""
    with suppress(RuntimeError):
        trained_on = getattr(member.trainer, "datamodule", None)
        if isinstance(trained_on, TableDataModule | SeriesDataModule) and trained_on is not datamodule:
            then, now = trained_on.prepared, datamodule.prepared
            if then.fingerprint() != now.fingerprint() or not then.sampler(1).held_out.equal(now.sampler(1).held_out):
                raise OgiveError(
                    f"{type(member).__name__} was trained on other rows, columns or splits. "
                    "Give the DataModule that it trained on."
                )


@torch.no_grad()
def _warn_of_step(run: TrainedRun, inputs: Any) -> None:
    predictions = []
    for trained_for in (_LATE, (0, 0)):
        with torch.random.fork_rng(devices=[]):
            predictions.append(Members.fit(replace(run, trained_for=trained_for))(inputs))
    if not torch.equal(*predictions):
        console.warn(
            "this module's predictions depend on global_step or current_epoch, which are 0 away from its Trainer. "
            "Calibrate the module that the Trainer has just trained."
        )


@torch.no_grad()
def _rebuild(model: Fitted, inputs: Any) -> None:
    """Raises unless the saved form predicts what the model does."""
    name = type(model.ensemble.members.networks[0]).__name__
    fix = "Let its arguments and state_dict decide all that it does."
    try:
        twin = store.as_saved(model)
    except OgiveError as fault:
        raise OgiveError(f"{name} cannot be built again from its arguments ({fault}) {fix}") from fault
    with torch.random.fork_rng(devices=[]):
        expected = model.ensemble(inputs)
    with torch.random.fork_rng(devices=[]):
        if not torch.allclose(twin.ensemble(inputs), expected, rtol=1e-4, atol=1e-5):
            raise OgiveError(f"{name} predicts something else when built again from its arguments. {fix}")
