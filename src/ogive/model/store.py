"""The saved model: `model.json` and `weights.safetensors`. See docs/format.md."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ogive.core.errors import OgiveError
from ogive.data.series import SeriesCodec
from ogive.encoding.codec import Codec
from ogive.encoding.table import TableCodec
from ogive.model import integrity
from ogive.model.insight import blank_inputs
from ogive.plugin import registry
from ogive.plugin.blueprint import Blueprint
from ogive.predict.calibration import Calibration
from ogive.predict.forecaster import Forecaster
from ogive.system import atomic

FORMAT = 1
_CODECS: dict[str, type[Codec]] = {TableCodec.kind: TableCodec, SeriesCodec.kind: SeriesCodec}


@dataclass(frozen=True)
class Parts:
    blueprint: Blueprint
    codec: Codec
    forecaster: Forecaster
    data_keys: dict[str, Any]  # the `data.` keys that describe the columns, which `init` carries over


def pack(parts: Parts) -> tuple[str, bytes]:
    """The contents of the two files."""
    state = parts.forecaster.state_dict()
    weights = safetensors.torch.save({name: value.cpu().contiguous().clone() for name, value in state.items()})
    description = {
        "format": FORMAT,
        **asdict(parts.blueprint),
        "kind": parts.codec.kind,
        "spec": asdict(parts.codec.spec),
        "data_keys": parts.data_keys,
        "encoding": parts.codec.to_json(),
        "calibration": parts.forecaster.calibration.to_json(),
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    return json.dumps(description, indent=1, ensure_ascii=False), weights


def unpack(text: str, weights: bytes) -> Parts:
    """The inverse of `pack`, on the CPU."""
    return _built(_parsed(text, "the pickled model"), weights, "the pickled model")


def save(parts: Parts, folder: Path) -> None:
    text, weights = pack(parts)
    # Both files are written before either is moved into place, so a full disk leaves an earlier pair whole.
    with atomic.replacing(folder / "model.json") as scratch:
        scratch.write_text(text, encoding="utf-8")
        atomic.write(folder / "weights.safetensors", weights)


def describe(path: Path) -> tuple[Path, dict[str, Any]]:
    """The folder that holds the model (`path` may be a run), and its `model.json`."""
    folder = next((place for place in (path, path / "model") if (place / "model.json").is_file()), None)
    if folder is None:
        unfinished = (path / "config.yaml").is_file()
        fix = f"Finish the run with resume={path}." if unfinished else "Give the folder of a run or a saved model."
        raise OgiveError(f"there is no model in {path}. {fix}")
    with _reading(name := f"the model in {folder}"):
        text = (folder / "model.json").read_text(encoding="utf-8-sig")
    return folder, _parsed(text, name)


def load(path: Path) -> Parts:
    folder, description = describe(path)
    with _reading(name := f"the model in {folder}"):
        weights = (folder / "weights.safetensors").read_bytes()
    return _built(description, weights, name)


def _parsed(text: str, name: str) -> dict[str, Any]:
    with _reading(name):
        description = json.loads(text)
        if type(version := description["format"]) is not int or not 0 < version < 10**6:
            raise ValueError("format is not a version number")
    if version > FORMAT:
        raise OgiveError(f"{name} has format {version}, and this Ogive reads format {FORMAT}. Upgrade Ogive.")
    with _reading(name):
        json.dumps(description, ensure_ascii=False).encode()  # JSON can spell half of a character, which text cannot
        integrity.check(_blueprint(description), "model")
        if not isinstance(description["data_keys"], dict) or description["kind"] not in _CODECS:
            raise ValueError("kind or data_keys is of the wrong type")
    return description


def _blueprint(description: dict[str, Any]) -> Blueprint:
    return Blueprint(**{name: description[name] for name in Blueprint.__dataclass_fields__})


def _built(description: dict[str, Any], weights: bytes, name: str) -> Parts:
    blueprint, catalog = _blueprint(description), registry.discover()
    plugin, _ = catalog.find("model", blueprint.plugin[:200]), catalog.find("head", blueprint.head[:200])
    with _reading(name):
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise ValueError("weights.safetensors is not the file that model.json was saved with")
        state = safetensors.torch.load(weights)
        if blueprint.members != len({key.split(".")[1] for key in state if key.startswith("members.")}):
            raise ValueError("the number of members does not match the weights")
        codec = _CODECS[description["kind"]].from_json(description["encoding"])
        integrity.check(codec, "encoding")
        if plugin.cls.kind != codec.kind or json.loads(json.dumps(asdict(codec.spec))) != description["spec"]:
            raise ValueError("the encoding does not match the plugin and its spec")
        calibration = Calibration.from_json(description["calibration"], codec.spec.horizon)
    misfit = f'{name} does not fit the plugin "{blueprint.plugin}" as it is now'
    try:
        with integrity.Allowance(state, blueprint.members):
            forecaster = Forecaster(blueprint.build(codec.spec), calibration)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):  # some arguments fail only when the network runs
            forecaster._members[0].quantiles(blank_inputs(codec.spec, 2), forecaster.levels)
    except Exception as error:
        raise OgiveError(f"{misfit}: {_cause(error)}.") from error
    load_weights(forecaster, state, misfit)
    return Parts(blueprint, codec, forecaster, description["data_keys"])


def load_weights(forecaster: Forecaster, state: dict[str, torch.Tensor], complaint: str) -> None:
    try:
        forecaster.load_state_dict(state)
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
    except Exception as error:
        raise OgiveError(f"{name} is damaged: {_cause(error)}. Restore a copy, or train it again.") from error


def _cause(error: Exception) -> str:
    line = str(error).partition("\n")[0][:200].rstrip(".")
    return f"{line} is missing" if isinstance(error, KeyError) else line or type(error).__name__
