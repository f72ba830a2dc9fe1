"""The saved model: `model.json` and `weights.safetensors`. See docs/format.md."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, astuple, fields, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ogive.core import OgiveError, from_json, to_json
from ogive.encoding import Codec, SeriesCodec, TableCodec
from ogive.model.allowance import Allowance
from ogive.model.fitted import Fitted
from ogive.model.formats import ARITHMETIC, FORMAT, Description, Versions, migrated
from ogive.plugin import Blueprint, blank_inputs, registry
from ogive.predict import Forecaster, grid
from ogive.system import atomic, places

_CODECS: dict[str, type[Codec]] = {TableCodec.kind: TableCodec, SeriesCodec.kind: SeriesCodec}
_WAITING = ".weights.safetensors.new"  # after a dot and the hash of the weights


def pack(fitted: Fitted) -> tuple[str, bytes]:
    """The contents of the two files."""
    if fitted.unsaveable:
        raise OgiveError(f"this model predicts, but cannot be saved, copied or exported: {fitted.unsaveable}")
    state = {
        _prefix(place) + name: value.cpu().contiguous().clone()
        for place, part in enumerate(fitted.parts.values())
        for name, value in part.forecaster.state_dict().items()
    }
    weights = safetensors.torch.save(state)
    return json.dumps(_described(fitted, hashlib.sha256(weights).hexdigest()), indent=1, ensure_ascii=False), weights


def _prefix(place: int) -> str:
    """Of the names of a target's weights."""
    return f"siblings.{place - 1}." if place else ""


def _described(fitted: Fitted, digest: str) -> dict[str, Any]:
    description = Description(
        **asdict(fitted.blueprint),
        versions=_installed(fitted.blueprint),
        kind=fitted.codec.kind,  # type: ignore[arg-type]
        spec=asdict(fitted.codec.spec),
        data_keys=fitted.data_keys,
        encoding=to_json(fitted.codec),
        levels=grid.LEVELS.tolist(),
        calibration=fitted.forecaster.calibration,
        trained_for=fitted.forecaster.trained_for,
        variants=fitted.forecaster.variants,
        dependence=fitted.dependence,
        siblings=[_described(part, digest) for part in fitted.siblings],
        between=fitted.between,
        weights_sha256=digest,
    )
    return {"format": FORMAT} | to_json(description)


def unpack(text: str, weights: bytes, metrics: dict[str, Any] | None = None) -> Fitted:
    """The inverse of `pack`, on the CPU."""
    return _built(_parsed(text, "the pickled model"), weights, "the pickled model", metrics or {})


def save(fitted: Fitted, folder: Path) -> None:
    """Replacing `model.json` is the one step that changes the model. Its weights wait beside the old ones till then."""
    text, weights = pack(fitted)
    try:
        atomic.write(folder / f".{hashlib.sha256(weights).hexdigest()}{_WAITING}", weights)
        atomic.write(folder / "model.json", text.encode())
    except BaseException:
        with suppress(OSError):
            _settle(folder)
        raise
    try:
        _settle(folder)
    except OSError as error:
        raise OgiveError(
            f"could not replace {folder / 'weights.safetensors'}: {error.strerror}. Save again."
        ) from error


def _waiting(folder: Path) -> dict[str, Path]:
    return {path.name[1:].removesuffix(_WAITING): path for path in folder.glob(f".*{_WAITING}")}


def _settle(folder: Path) -> None:
    """Give the weights of `model.json` their proper name, and drop those of saves that never got as far."""
    description = folder / "model.json"
    content = description.read_bytes() if description.exists() else b""
    for digest, path in _waiting(folder).items():
        if digest.encode() in content:
            path.replace(folder / "weights.safetensors")
        else:
            path.unlink()


def load(path: Path, device: str = "cpu") -> Fitted:
    """`path` is the model's folder, or a run's."""
    folder = next((place for place in (path, path / "model") if (place / "model.json").is_file()), None)
    if folder is None:
        unfinished = (path / "config.yaml").is_file()
        fix = f"Finish the run with resume={path}." if unfinished else "Give the folder of a run or a saved model."
        raise OgiveError(f"there is no model in {path}. {fix}")
    with _reading(name := f"the model in {folder}"):
        description = _parsed((folder / "model.json").read_text(encoding="utf-8-sig"), name)
        weights = _waiting(folder).get(description.weights_sha256, folder / "weights.safetensors").read_bytes()
    return moved(
        _built(description, weights, name, {} if folder == path and _is_a_guest(path) else metrics(path)), device
    )


def moved(fitted: Fitted, device: str) -> Fitted:
    try:
        for part in fitted.parts.values():
            part.forecaster.to(torch.device(device))
    except (RuntimeError, AssertionError) as error:
        raise OgiveError(f'the device "{device}" cannot be used here ({error}). Try device=cpu.') from error
    return fitted


def _is_a_guest(folder: Path) -> bool:
    """Whether the model at the top of a run's folder is other than the one that the run scored."""
    own = folder / "model" / "model.json"
    if not own.is_file():
        return (folder / places.COMMAND).exists()
    return own.read_bytes() != (folder / "model.json").read_bytes()


def _parsed(text: str, name: str) -> Description:
    with _reading(name):
        saved = json.loads(text)
        if type(number := saved["format"]) is not int or not 0 < number < 10**6:
            raise ValueError("format is not a version number")
        if number > FORMAT:
            raise OgiveError(f"{name} has format {number}, and this Ogive reads format {FORMAT}. Upgrade Ogive.")
        return from_json(Description, migrated(saved), "model")


def _installed(blueprint: Blueprint) -> Versions:
    catalog = registry.discover()
    plugin, head = catalog.find("model", blueprint.plugin[:200]), catalog.find("head", blueprint.head[:200])
    return Versions(plugin.version, head.version, ARITHMETIC)


def _built(saved: Description, weights: bytes, name: str, metrics: dict[str, Any]) -> Fitted:
    with _reading(name):
        if hashlib.sha256(weights).hexdigest() != saved.weights_sha256:
            raise ValueError("weights.safetensors is not the file that model.json was saved with")
        state = safetensors.torch.load(weights)
    parts = []
    for place, own in reversed(list(enumerate([saved, *(_parsed(json.dumps(each), name) for each in saved.siblings)]))):
        keys = [key for key in state if key.startswith(_prefix(place))]
        parts.append(_part(own, {key.removeprefix(_prefix(place)): state.pop(key) for key in keys}, name))
    fitted = replace(parts.pop(), metrics=metrics, siblings=parts[::-1], between=saved.between)
    with _reading(name):
        if {len(saved.between), len(fitted.parts), *map(len, saved.between)} != {1 + len(parts)}:
            raise ValueError("the targets do not match their correlations")
    return fitted


def _part(saved: Description, state: dict[str, torch.Tensor], name: str) -> Fitted:
    blueprint = Blueprint(**{field.name: getattr(saved, field.name) for field in fields(Blueprint)})
    parts = f'the plugin "{saved.plugin}"', f'the head "{saved.head}"', "Ogive's arithmetic"
    for part, then, now in zip(parts, astuple(saved.versions), astuple(_installed(blueprint)), strict=True):
        if then != now:
            raise OgiveError(
                f"{name} was saved with version {then} of {part}, and version {now} is installed, under which it "
                f"would predict something else. Install version {then}, or train it again."
            )
    with _reading(name):
        if saved.members != len({key.split(".")[1] for key in state if key.startswith("members.")}):
            raise ValueError("the number of members does not match the weights")
        codec = from_json(_CODECS[saved.kind], saved.encoding, "encoding")
        if registry.discover().find("model", saved.plugin).cls.kind != codec.kind or not _agree(
            saved.spec, to_json(codec.spec)
        ):
            raise ValueError("the encoding does not match the plugin and its spec")
        if saved.levels != grid.LEVELS.tolist():
            raise ValueError("its levels are not those of its format")
    misfit = f'{name} does not fit the plugin "{saved.plugin}" as it is now'
    try:
        with Allowance(state, saved.members):
            prior = blueprint.priors().build(codec.spec)[0] if saved.calibration.prior_share else None
            forecaster = Forecaster(blueprint.build(codec.spec), saved.calibration, prior)
        forecaster.trained_for, forecaster.variants = saved.trained_for, saved.variants or forecaster.variants
        with torch.no_grad(), torch.random.fork_rng(devices=[]):  # some arguments fail only when the network runs
            forecaster.mixed(forecaster.networks[:1], blank_inputs(codec.spec, 2))
    except Exception as error:
        raise OgiveError(f"{misfit}: {_cause(error)}.") from error
    load_weights(forecaster, state, misfit)
    fitted = Fitted(blueprint, codec, forecaster, saved.data_keys, dependence=saved.dependence)
    with _reading(name):
        if codec.transform.kind not in ("real", *registry.discover().find("head", saved.head).cls.outcomes):
            raise ValueError("the head does not suit the outcome")
        saved.calibration.check(codec.spec.horizon, fitted.outcome.others)
    return fitted


def _agree(saved: Any, now: Any) -> bool:
    """In every field that there was at the time."""
    return all(_agree(part, now[key]) for key, part in saved.items()) if isinstance(saved, dict) else bool(saved == now)


def load_weights(network: torch.nn.Module, state: dict[str, torch.Tensor], complaint: str) -> None:
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise OgiveError(f"{complaint}: {str(error).splitlines()[-1].strip()[:200]}") from error


def metrics(run: Path) -> dict[str, Any]:
    """A run's `metrics.json`; empty if there is none to be read."""
    try:
        found = json.loads((run / "metrics.json").read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Any field may hold anything, so any failure means damage."""
    try:
        yield
    except OgiveError:
        raise
    except Exception as error:
        raise OgiveError(f"{name} is damaged: {_cause(error)}. Restore a copy, or train it again.") from error


def _cause(error: Exception) -> str:
    line = str(error).partition("\n")[0][:200].rstrip(".")
    return f"{line} is missing" if isinstance(error, KeyError) else line or type(error).__name__
