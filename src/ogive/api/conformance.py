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

from ogive.config import FROM_A_FRAME, own_module
from ogive.config.job import Job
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

_HEADS = ("point", "quantile", "bernstein")  # of unlike widths, so that a fixed last layer shows
_LEVELS = torch.tensor([0.01, 0.25, 0.5, 0.75, 0.99])
# Plain SGD, since Adam would blow a rounding error in a tiny gradient up to a whole step.
_PLAIN_SGD = {"name": "sgd", "lr": 0.01, "schedule": "constant"}
_BRIEF_RUN = ["trainer=cpu", "trainer.max_steps=12"]
_BRIEF_RUN += ["guard=off", "seed=1", "data.batch_size=16", "data.test=0", "data.val=0"]
_ON_GENERATED_DATA = "\n    The data was generated. For columns of your own, add data.path= and data.target=."
_USUAL_WINDOW = {"lookback": 21, "gap": 0, "horizon": 5}
_FEWEST_STEPS = 70  # of a generated series
# Kernels differ with the size of a batch, and so does their rounding in 32 bits.
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 1e-3, 1e-4


class Result(NamedTuple):
    """How a plugin did in one check."""

    check: str
    status: str  # "ok", "failed" or "skipped"
    detail: str = ""


class _Failed(Exception):
    """The plugin breaks the contract."""


class _Skipped(Exception):
    """The check does not apply."""


def check(model: str, overrides: Sequence[str] = ()) -> list[Result]:
    """Check that a registered model keeps the plugin contract, on small generated data.

    Args:
        model: the name that it is registered under.
        overrides: config keys as on the command line, such as `["model.width=8"]`.

    Returns:
        A result for each check, with its name in `check`, its `status` and any `detail`.

    Raises:
        OgiveError: if any check fails. The message lists the failures.
    """
    results = list(results_of(model, [overrides] if isinstance(overrides, str) else overrides))
    refuse_failures(model, results)
    return results


def refuse_failures(model: str, results: Sequence[Result]) -> None:
    if failures := [f"\n  {result.check}: {result.detail}" for result in results if result.status == "failed"]:
        raise OgiveError(f"model={model} fails {len(failures)} of {len(results)} checks:{''.join(failures)}")


def results_of(model: str, overrides: Sequence[str] = ()) -> Iterator[Result]:
    """Run the checks, and yield each result as it comes."""
    suite = _Suite(model, list(overrides))
    checks: dict[str, Callable[[], None]] = {
        "shapes": lambda: _require_shapes(suite.build()[0], suite.batch),
        "gradients": lambda: _require_gradients(suite.build()[0], suite.batch),
        "heads": suite.heads,
        "guard": suite.guard,
        "members": suite.members,
        "engines": suite.engines,
        "save and load": suite.save_and_load,
    }
    if suite.plugin.cls.kind == "series":
        checks["horizon 0"] = suite.label_at_every_step
    origin = suite.plugin.origin
    shapes = _result_of("shapes", checks.pop("shapes"), origin)
    yield shapes._replace(detail=shapes.detail + suite.advice) if shapes.status == "failed" else shapes
    for name, attempt in checks.items():
        if shapes.status == "failed":  # the others would only repeat it
            yield Result(name, "skipped", "needs shapes")
        else:
            yield _result_of(name, attempt, origin)


def _result_of(name: str, attempt: Callable[[], None], origin: str) -> Result:
    try:
        with torch.random.fork_rng(devices=[]), console.talkative(False), warnings.catch_warnings():
            warnings.simplefilter("ignore", OgiveWarning)
            torch.default_generator.manual_seed(0)
            attempt()
            return Result(name, "ok")
    except _Skipped as reason:
        return Result(name, "skipped", str(reason))
    except Exception as error:
        return Result(name, "failed", _described(error, origin))


def _described(error: Exception, origin: str) -> str:
    """Put an error in one line, with the last line of the plugin's file `origin` that led to it."""
    if isinstance(error, _Failed | OgiveError):
        return str(error)
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == origin]
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line}" + (f" ({origin}:{lines[-1]})" if lines else "")


class _Suite:
    """The checks, with the data that they share."""

    def __init__(self, model: str, overrides: list[str]) -> None:
        own_module.refuse(model)
        self._overrides = [f"model={model}", *overrides]
        job = self._job()
        self.plugin, self._hooks = job.plugin, own_hooks(job.plugin.cls)
        self._data, self.batch = _data_and_batch(job)
        self.advice = "" if job.frame is None else _ON_GENERATED_DATA
        if (spec := self._data.codec.spec).lookback:
            window = f"data.lookback={spec.lookback} and data.horizon={spec.horizon}"
            self.advice += f"\n    The windows had {window}. If the model needs others, add those keys."

    def _job(self, *changes: str) -> Job:
        by_key = {split(override)[1]: override for override in [*self._overrides, *_BRIEF_RUN, *changes]}
        config = load_config(list(by_key.values()))
        config["optim"] |= _PLAIN_SGD
        if config["data"]["path"]:
            return Job(config)
        frame, keys = _table() if config["data"]["kind"] == "table" else _series(config["data"])
        config["data"] |= {key: value for key, value in keys.items() if f"data.{key}" not in by_key}
        config["data"]["path"] = FROM_A_FRAME
        return Job(config, frame)

    def build(self, *changes: str, count: int = 1) -> list[Module]:
        job = self._job(f"model.members={count}", *changes)
        return job.blueprint(self._data.codec.spec).build(self._data.codec.spec, job.seed)

    def _trained(self, members: list[Module], engine: str) -> list[Module]:
        """Train copies of the members for a few steps."""
        members = [twin_of(member) for member in members]
        settings = self._job(f"engine={engine}").settings(self._data.codec.spec, None)
        fit(members, self._data.source, self._data.sampler(len(members), members[0].variants), settings)
        return members

    def heads(self) -> None:
        for head in _HEADS:
            try:
                (member,) = self.build(f"head={head}")
                _require_shapes(member, self.batch)
                _require_gradients(member, self.batch)
            except Exception as error:
                raise _Failed(f"with head={head}, {_described(error, self.plugin.origin)}") from error

    def guard(self) -> None:
        if faults := device_faults(self.build()[0], self.batch):
            raise _Failed("\n    ".join(faults))

    def members(self) -> None:
        if self._hooks:
            raise _Skipped(f"it overrides {listing(self._hooks)}, so it trains as one member")
        first, second = members = self.build(count=2)
        addresses = {weight.data_ptr() for weight in _trainable(second).values()}
        if shared := [name for name, weight in first.named_parameters() if weight.data_ptr() in addresses]:
            raise _Failed(f"members share {listing(shared)}. Make every layer in __init__.")
        for before, after in zip(members, self._trained(members, "plain"), strict=True):
            if all(map(torch.equal, before.parameters(), after.parameters())):
                raise _Failed("training leaves a member's weights as they were.")

    def engines(self) -> None:
        if self._hooks:
            raise _Skipped(f"it overrides {listing(self._hooks)}, so it trains on the plain engine")
        if any(weight.is_complex() for weight in self.build()[0].parameters()):
            raise _Skipped("it has complex weights, so it trains on the plain engine")
        try:
            toolchain.compiler()
        except NotCompilable as reason:
            raise _Skipped(reason) from reason
        one_of_each_variant = self.build(count=max(2, self.build()[0].variants))
        self._trained(one_of_each_variant, "fused")  # the engine first holds its steps against eager torch

    def save_and_load(self) -> None:
        model: Any = run(self._job("engine=plain", "model.members=1"))
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            store.save(model, Path(folder))
            loaded = store.load(Path(folder))
            reloaded, expected = loaded.first.ensemble(self.batch.inputs), model.first.ensemble(self.batch.inputs)
        if not torch.allclose(reloaded, expected, rtol=1e-5, atol=1e-6):
            raise _Failed("the loaded model predicts differently. Keep what it needs in parameters and buffers.")

    def label_at_every_step(self) -> None:
        """Try the plugin with no horizon. It may serve forecasts alone, so a failure only skips the check."""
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
    whole, again, alone = (_checked_quantiles(member, rows) for rows in (batch, batch, first_row))
    if not whole.isfinite().all():
        raise _Failed("its quantiles are not finite.")
    if (whole.diff() < -_ABSOLUTE_ROUNDING).any():
        raise _Failed("its quantiles fall as the level rises.")
    if not _is_close(whole, again):
        raise _Failed("it predicts differently each time. Draw random numbers only when self.training is set.")
    if not _is_close(whole[:1], alone):
        raise _Failed("a row's prediction depends on the other rows of its batch.")


def _checked_quantiles(member: Module, batch: Batch) -> Tensor:
    weighted_losses(member, batch)  # which checks the shape of the loss
    quantiles = member.quantiles(batch.inputs, _LEVELS)
    wanted = (*batch.target.shape, len(_LEVELS))
    if quantiles.shape != wanted:
        raise _Failed(f"quantiles must return shape {list(wanted)}, not {list(quantiles.shape)}.")
    return quantiles


@at_step(0, 0)
def _require_gradients(member: Module, batch: Batch) -> None:
    loss = weighted_losses(member.train(), batch).mean()
    if not loss.requires_grad:
        raise _Failed("the loss depends on no parameter.")
    loss.backward()
    gradients = {name: weight.grad for name, weight in _trainable(member).items()}
    if unused := [name for name, gradient in gradients.items() if gradient is None]:
        raise _Failed(f"no gradient reaches {listing(unused)}.")
    dense = {name: gradient.to_dense() for name, gradient in gradients.items() if gradient is not None}
    if broken := [name for name, gradient in dense.items() if not gradient.isfinite().all()]:
        raise _Failed(f"the gradient is not finite for {listing(broken)}.")


def _trainable(member: Module) -> dict[str, Tensor]:
    return {name: weight for name, weight in member.named_parameters() if weight.requires_grad and weight.numel()}


def _is_close(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first, second, rtol=_RELATIVE_ROUNDING, atol=_ABSOLUTE_ROUNDING)


def _table(rows: int = 200) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Make a table with numbers and categories, and its `data.` keys."""
    random = np.random.default_rng(0)
    numbers = {name: random.normal(size=rows) for name in ("a", "b", "c")}
    levels = {"colour": random.choice(list("rgb"), rows), "shop": random.choice(list("hijklmn"), rows)}
    target = numbers["a"] + (levels["colour"] == "r") + random.normal(size=rows)
    return pl.DataFrame(numbers | levels | {"y": target}), {"target": "y"}


def _series(section: dict[str, Any], count: int = 4) -> tuple[pl.DataFrame, dict[str, Any]]:
    """Make daily series with every kind of covariate, long enough for the `data` section's window, and their keys."""
    window = {key: section[key] if isinstance(section[key], int) else usual for key, usual in _USUAL_WINDOW.items()}
    steps = max(_FEWEST_STEPS, 2 * sum(window.values()))
    frame, keys = _table(count * steps)
    owner, step = np.divmod(np.arange(count * steps), steps)
    days = [date(2024, 1, 1) + timedelta(int(number)) for number in step]
    frame = frame.with_columns(id=owner, day=pl.Series(days), size=owner * 1.5, kind=np.array(list("xy"))[owner % 2])
    keys |= {"series": ["id"], "time": "day", "static": ["size", "kind"], "future": ["a", "colour"]}
    return frame, keys | window
