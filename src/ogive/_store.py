"""The saved model: `model.json` and `weights.safetensors`. See docs/format.md."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ogive import _atomic
from ogive._blueprint import Blueprint
from ogive._errors import OgiveError
from ogive.data.codec import Codec
from ogive.data.rows import TableCodec
from ogive.scoring.calibration import Calibration
from ogive.scoring.forecaster import Forecaster

FORMAT = 1


@dataclass(frozen=True)
class Parts:
    blueprint: Blueprint
    codec: Codec
    forecaster: Forecaster
    data_keys: dict[str, Any]  # the `data.` keys that describe the columns, which `init` carries over


def save(parts: Parts, folder: Path) -> None:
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
    # Both files are written before either is moved into place, so a full disk leaves an earlier pair whole.
    with _atomic.replacing(folder / "model.json") as scratch:
        scratch.write_text(json.dumps(description, indent=1, ensure_ascii=False), encoding="utf-8")
        _atomic.write(folder / "weights.safetensors", weights)


def describe(path: Path) -> tuple[Path, dict[str, Any]]:
    """The folder that holds the model (`path` may be a run), and its `model.json`."""
    folder = next((place for place in (path, path / "model") if (place / "model.json").is_file()), None)
    if folder is None:
        unfinished = (path / "config.yaml").is_file()
        fix = f"Finish the run with resume={path}." if unfinished else "Give the folder of a run or a saved model."
        raise OgiveError(f"there is no model in {path}. {fix}")
    try:
        description = json.loads((folder / "model.json").read_bytes())
        version = description["format"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise _damaged(folder, error) from error
    if version != FORMAT:
        raise OgiveError(f"{folder} has model format {version!r}, and this Ogive reads format {FORMAT}. Upgrade Ogive.")
    return folder, description


def load(path: Path) -> Parts:
    folder, description = describe(path)
    try:
        weights = (folder / "weights.safetensors").read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise ValueError("weights.safetensors is not the file that model.json was saved with")
        state = safetensors.torch.load(weights)
        blueprint = Blueprint(**{name: description[name] for name in Blueprint.__dataclass_fields__})
        if blueprint.members != len({name.split(".")[1] for name in state}):
            raise ValueError("the number of members does not match the weights")
        codec = _codec_type(description["kind"]).from_json(description["encoding"])
        calibration = Calibration.from_json(description["calibration"], codec.spec.horizon)
        forecaster = Forecaster(blueprint.build(codec.spec), calibration)
    except OgiveError:
        raise
    except Exception as error:  # any field may hold anything
        raise _damaged(folder, error) from error
    load_weights(forecaster, state, f'the model in {folder} does not fit the plugin "{blueprint.plugin}" as it is now')
    return Parts(blueprint, codec, forecaster, description.get("data_keys", {}))


def load_weights(forecaster: Forecaster, state: dict[str, torch.Tensor], complaint: str) -> None:
    try:
        forecaster.load_state_dict(state)
    except RuntimeError as error:
        raise OgiveError(f"{complaint}: {str(error).splitlines()[-1].strip()[:200]}") from error


def metrics(run: Path) -> dict[str, Any]:
    """A run's `metrics.json`; empty if there is none to be read."""
    try:
        found = json.loads((run / "metrics.json").read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def _codec_type(kind: str) -> type[Codec]:
    if kind == TableCodec.kind:
        return TableCodec
    from ogive.data.series import SeriesCodec

    return {SeriesCodec.kind: SeriesCodec}[kind]


def _damaged(folder: Path, error: Exception) -> OgiveError:
    cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
    return OgiveError(f"the model in {folder} is damaged: {cause}. Restore a copy, or train it again.")
