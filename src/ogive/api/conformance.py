"""The conformance suite for a plugin: `ogive.check`, and `ogive check`."""

import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor

from ogive.config.job import FROM_A_FRAME, Job
from ogive.config.loading import load_config
from ogive.config.overrides import split
from ogive.core import Batch, OgiveError, OgiveWarning, listing
from ogive.model import store
from ogive.native import NotCompilable, toolchain
from ogive.plugin import Module, at_step, own_hooks, weighted_losses
from ogive.run.pipeline import run
from ogive.system import console
from ogive.system.torch_private import pytree
from ogive.training import device_faults, fit, twin_of

_HEADS = ("point", "quantile", "bernstein")
_LEVELS = torch.tensor([0.01, 0.25, 0.5, 0.75, 0.99])
# Plain SGD, since Adam would blow a rounding error in a tiny gradient up to a whole step.
_BRIEF_RUN = ["optim=sgd", "optim.lr=0.01", "optim.schedule=constant", "trainer=cpu", "trainer.max_steps=12"]
_BRIEF_RUN += ["guard=off", "seed=1", "data.batch_size=16", "data.test=0", "data.val=0"]
_ROUNDING = {"rtol": 1e-3, "atol": 1e-4}


class Result(NamedTuple):
    check: str
    status: str  # "ok", "failed" or "skipped"
    detail: str = ""


class _Failed(Exception):
    """The plugin breaks the contract."""


class _Skipped(Exception):
    """The check does not apply."""


def check(model: str, overrides: Sequence[str] = ()) -> list[Result]:
    """Check a registered model on small generated data. Raises an `OgiveError` that lists the failures, if any.

    `overrides` are config keys, as on the command line, such as the model's own arguments.
    """
    results = list(results_of(model, [overrides] if isinstance(overrides, str) else overrides))
    refuse_failures(model, results)
    return results


def refuse_failures(model: str, results: Sequence[Result]) -> None:
    if failures := [f"\n  {result.check}: {result.detail}" for result in results if result.status == "failed"]:
        raise OgiveError(f"model={model} fails {len(failures)} of {len(results)} checks:{''.join(failures)}")


def results_of(model: str, overrides: Sequence[str] = ()) -> Iterator[Result]:
    """Each check's result, as it comes."""
    trial = _Trial(model, list(overrides))
    checks: dict[str, Callable[[], str | None]] = {
        "shapes": trial.shapes,
        "gradients": trial.gradients,
        "heads": trial.heads,
        "guard": trial.guard,
        "members": trial.members,
        "engines": trial.engines,
        "save and load": trial.save_and_load,
    }
    if trial.plugin.cls.kind == "series":
        checks["horizon 0"] = trial.label_at_every_step
    first = _outcome("shapes", checks.pop("shapes"), trial.plugin.origin)
    yield first
    for name, attempt in checks.items():
        is_moot = first.status == "failed"  # the others would only repeat it
        yield Result(name, "skipped", "needs shapes") if is_moot else _outcome(name, attempt, trial.plugin.origin)


def _outcome(name: str, attempt: Callable[[], str | None], origin: str) -> Result:
    try:
        with torch.random.fork_rng(devices=[]), console.talkative(False), warnings.catch_warnings():
            warnings.simplefilter("ignore", OgiveWarning)
            torch.default_generator.manual_seed(0)
            return Result(name, "ok", attempt() or "")
    except _Skipped as reason:
        return Result(name, "skipped", str(reason))
    except Exception as error:
        return Result(name, "failed", _described(error, origin))


def _described(error: Exception, origin: str) -> str:
    if isinstance(error, _Failed | OgiveError):
        return str(error)
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == origin]
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}" + (f" ({origin}:{lines[-1]})" if lines else "")


class _Trial:
    """The checks, with the data that they share."""

    def __init__(self, model: str, overrides: list[str]) -> None:
        self._overrides = [f"model={model}", *overrides]
        job = self._job()
        self.plugin, self._hooks = job.plugin, own_hooks(job.plugin.cls)
        self._data, self._batch = _data_and_batch(job)

    def _job(self, *changes: str) -> Job:
        by_key = {split(override)[1]: override for override in [*self._overrides, *_BRIEF_RUN, *changes]}
        config = load_config(list(by_key.values()))
        if config["data"]["path"]:
            return Job(config)
        frame, keys = _table() if config["data"]["kind"] == "table" else _series()
        config["data"] |= {key: value for key, value in keys.items() if f"data.{key}" not in by_key}
        config["data"]["path"] = FROM_A_FRAME
        return Job(config, frame)

    def _build(self, *changes: str, count: int = 1) -> list[Module]:
        job = self._job(f"model.members={count}", *changes)
        return job.blueprint(self._data.codec.spec).build(self._data.codec.spec, job.seed)

    def _trained(self, members: list[Module], engine: str) -> list[Module]:
        members, settings = (
            list(map(twin_of, members)),
            self._job(f"engine={engine}").settings(self._data.codec.spec, None),
        )
        fit(members, self._data.source, self._data.sampler(len(members), members[0].variants), settings)
        return members

    def shapes(self) -> None:
        _require_shapes(self._build()[0], self._batch)

    def gradients(self) -> None:
        _require_gradients(self._build()[0], self._batch)

    def heads(self) -> None:
        for head in _HEADS:
            try:
                (member,) = self._build(f"head={head}")
                _require_shapes(member, self._batch)
                _require_gradients(member, self._batch)
            except Exception as error:
                raise _Failed(f"with head={head}, {_described(error, self.plugin.origin)}") from error

    def guard(self) -> None:
        if faults := device_faults(self._build()[0], self._batch):
            raise _Failed("\n    ".join(faults))

    def members(self) -> None:
        if self._hooks:
            raise _Skipped(f"it overrides {listing(self._hooks)}, so it trains as one member")
        members = self._build(count=2)
        theirs = {weight.data_ptr() for weight in members[1].parameters() if weight.requires_grad and weight.numel()}
        if shared := [name for name, weight in members[0].named_parameters() if weight.data_ptr() in theirs]:
            raise _Failed(f"members share {listing(shared)}. Make every layer in __init__.")
        for before, after in zip(members, self._trained(members, "plain"), strict=True):
            if torch.equal(_weights([before]), _weights([after])):
                raise _Failed("training leaves a member's weights as they were.")

    def engines(self) -> None:
        if self._hooks:
            raise _Skipped(f"it overrides {listing(self._hooks)}, so it trains on the plain engine")
        try:
            toolchain.compiler()
        except NotCompilable as reason:
            raise _Skipped(reason) from reason
        self._trained(self._build(count=max(2, self._build()[0].variants)), "fused")  # which rehearses first

    def save_and_load(self) -> None:
        model: Any = run(self._job("engine=plain", "model.members=1"))
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            store.save(model, Path(folder))
            found, expected = (each.forecaster(self._batch.inputs) for each in (store.load(Path(folder)), model))
        if not torch.allclose(found, expected, rtol=1e-5, atol=1e-6):
            raise _Failed("the loaded model predicts differently. Keep what it needs in parameters and buffers.")

    def label_at_every_step(self) -> None:
        """A plugin may serve forecasts alone."""
        job = self._job("data.horizon=0", "data.gap=0", "model.members=1")
        try:
            data, batch = _data_and_batch(job)
            _require_shapes(job.blueprint(data.codec.spec).build(data.codec.spec)[0], batch)
        except Exception as error:
            raise _Skipped(f"not supported: {_described(error, self.plugin.origin)}") from error


def _data_and_batch(job: Job) -> tuple[Any, Batch]:
    with warnings.catch_warnings(action="ignore", category=OgiveWarning):
        data = job.data()
    index = data.sampler(1).batches(0, 0, 1, everything=False, device=torch.device("cpu"))[0, 0]
    return data, data.source.gather(index)


@torch.no_grad()
@at_step(0, 0)
def _require_shapes(member: Module, batch: Batch) -> None:
    if not weighted_losses(member.train(), batch).isfinite().all():
        raise _Failed("the loss is not finite.")
    first_row = pytree.tree_map(lambda tensor: tensor[:1], batch)
    member.eval()
    answers = []
    for rows in (batch, batch, first_row):
        weighted_losses(member, rows)
        answers.append(quantiles := member.quantiles(rows.inputs, _LEVELS))
        if quantiles.shape != (wanted := (*rows.target.shape, len(_LEVELS))):
            raise _Failed(f"quantiles must return shape {list(wanted)}, not {list(quantiles.shape)}.")
    whole, again, alone = answers
    if not whole.isfinite().all():
        raise _Failed("its quantiles are not finite.")
    if (whole.diff() < -_ROUNDING["atol"]).any():
        raise _Failed("its quantiles fall as the level rises.")
    if not torch.allclose(whole, again, **_ROUNDING):  # type: ignore[arg-type]
        raise _Failed("it predicts differently each time. Draw random numbers only when self.training is set.")
    if not torch.allclose(whole[:1], alone, **_ROUNDING):  # type: ignore[arg-type]
        raise _Failed("a row's prediction depends on the other rows of its batch.")


@at_step(0, 0)
def _require_gradients(member: Module, batch: Batch) -> None:
    loss = weighted_losses(member.train(), batch).mean()
    if not loss.requires_grad:
        raise _Failed("the loss depends on no parameter.")
    loss.backward()
    gradients = {name: w.grad for name, w in member.named_parameters() if w.requires_grad and w.numel()}
    if unused := [name for name, gradient in gradients.items() if gradient is None]:
        raise _Failed(f"no gradient reaches {listing(unused)}.")
    if broken := [name for name, g in gradients.items() if g is not None and not g.to_dense().isfinite().all()]:
        raise _Failed(f"the gradient is not finite for {listing(broken)}.")


def _weights(members: Sequence[Module]) -> Tensor:
    return torch.cat([weight.detach().flatten() for member in members for weight in member.parameters()])


def _table(rows: int = 200) -> tuple[pl.DataFrame, dict[str, Any]]:
    random = np.random.default_rng(0)
    numbers = {name: random.normal(size=rows) for name in ("a", "b", "c")}
    levels = {"colour": random.choice(list("rgb"), rows), "shop": random.choice(list("hijklmn"), rows)}
    target = numbers["a"] + (levels["colour"] == "r") + random.normal(size=rows)
    return pl.DataFrame(numbers | levels | {"y": target}), {"target": "y"}


def _series(count: int = 4, steps: int = 70) -> tuple[pl.DataFrame, dict[str, Any]]:
    frame, keys = _table(count * steps)
    owner, step = np.divmod(np.arange(count * steps), steps)
    days = [date(2024, 1, 1) + timedelta(int(number)) for number in step]
    frame = frame.with_columns(id=owner, day=pl.Series(days), size=owner * 1.5, kind=np.array(list("xy"))[owner % 2])
    keys |= {"series": ["id"], "time": "day", "static": ["size", "kind"], "future": ["a", "colour"]}
    return frame, keys | {"horizon": 5, "lookback": 21}
