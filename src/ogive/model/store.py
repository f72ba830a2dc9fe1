"""The saved model: `model.json` and `weights.safetensors`. See docs/reference/format.md."""

import hashlib
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, astuple, fields, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ogive.core import OgiveError, Spec, from_json, to_json
from ogive.encoding import Codec
from ogive.ensemble import KINDS, Ensemble
from ogive.model.build_limit import BuildLimit
from ogive.model.fitted import Fitted
from ogive.model.formats import Description, SavedComponent, Versions
from ogive.model.targets import Targets
from ogive.plugin import Blueprint, blank_inputs, registry
from ogive.predict import grid
from ogive.runtime import ARITHMETIC, CODECS, FORMAT, migrated
from ogive.system import atomic, locking, places

_WAITING = ".weights.safetensors.new"  # after a dot and the hash of the weights
_State = dict[str, torch.Tensor]


def pack(targets: Targets) -> tuple[str, bytes]:
    """The contents of the two files."""
    state: _State = {}
    for place, model in enumerate(targets.values()):
        if model.unsaveable:
            raise OgiveError(f"this model predicts, but cannot be saved, copied or exported: {model.unsaveable}")
        for name, value in model.ensemble.module.state_dict().items():
            real = torch.view_as_real(value.resolve_conj()) if value.is_complex() else value
            state[_prefix(place) + name] = real.cpu().contiguous().clone()
    weights = safetensors.torch.save(state)
    first, *others = (_described(model, hashlib.sha256(weights).hexdigest()) for model in targets.values())
    whole = replace(first, siblings=list(map(to_json, others)), between=targets.correlation)
    return json.dumps({"format": FORMAT} | to_json(whole), indent=1, ensure_ascii=False), weights


def _prefix(place: int) -> str:
    """What the names of a target's weights begin with."""
    return f"siblings.{place - 1}." if place else ""


def _described(model: Fitted, digest: str) -> Description:
    weighted = zip(model.ensemble.components, model.ensemble.weights, strict=True)
    return Description(
        **asdict(model.blueprint),
        versions=_installed(model.blueprint),
        kind=model.codec.kind,  # type: ignore[arg-type]
        spec=asdict(model.codec.spec),
        data_keys=model.data_keys,
        encoding=to_json(model.codec),
        levels=grid.LEVELS.tolist(),
        components=[SavedComponent(component.kind, weight, component.settings()) for component, weight in weighted],
        calibration=model.ensemble.calibration,
        dependence=model.dependence,
        weights_sha256=digest,
    )


def unpack(text: str, weights: bytes, metrics: dict[str, Any] | None = None) -> Targets:
    """The inverse of `pack`, on the CPU."""
    with _reading(name := "the pickled model"):
        description = _parsed(json.loads(text), name)
    return _built(description, weights, name, metrics or {})


def as_saved(model: Fitted, metrics: dict[str, Any] | None = None) -> Fitted:
    """A copy on the CPU, as it would be after saving and loading."""
    return unpack(*pack(Targets.of_one(model)), metrics).first


def save(targets: Targets, folder: Path) -> None:
    """Replacing `model.json` is the one step that changes the model. Its weights wait beside the old ones till then."""
    text, weights = pack(targets)
    if folder.is_file():
        raise OgiveError(f"{folder} is a file, and a model is saved as a folder. Choose another name.")
    with locking.taking_turns(folder):
        _write(text, weights, folder)


def _write(text: str, weights: bytes, folder: Path) -> None:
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


def load(path: Path, device: str = "cpu") -> Targets:
    """`path` is the model's folder, or a run's."""
    folder = places.model_folder(path)
    with _reading(name := f"the model in {folder}"), locking.taking_turns(folder, to_read=True):
        description = _parsed(json.loads((folder / "model.json").read_text(encoding="utf-8-sig")), name)
        weights = _waiting(folder).get(description.weights_sha256, folder / "weights.safetensors").read_bytes()
    scores = {} if folder == path and _is_a_guest(path) else metrics(path)
    return moved(_built(description, weights, name, scores), device)


def moved(targets: Targets, device: str) -> Targets:
    """The same model, once its weights are on that device."""
    try:
        for model in targets.values():
            model.ensemble.to(torch.device(device))
    except (RuntimeError, AssertionError) as error:
        raise OgiveError(f'the device "{device}" cannot be used here ({error}). Try device=cpu.') from error
    return targets


def _is_a_guest(folder: Path) -> bool:
    """Whether the model at the top of a run's folder is other than the one that the run scored."""
    scored = folder / "model" / "model.json"
    if not scored.is_file():
        return (folder / places.COMMAND).exists()
    return scored.read_bytes() != (folder / "model.json").read_bytes()


def _parsed(saved: dict[str, Any], name: str) -> Description:
    return from_json(Description, migrated(saved, name), "model")


def _installed(blueprint: Blueprint) -> Versions:
    catalog = registry.discover()
    plugin, head = catalog.find("model", blueprint.plugin[:200]), catalog.find("head", blueprint.head[:200])
    return Versions(plugin.version, head.version, ARITHMETIC)


def _built(first: Description, weights: bytes, name: str, metrics: dict[str, Any]) -> Targets:
    with _reading(name):
        if hashlib.sha256(weights).hexdigest() != first.weights_sha256:
            raise ValueError("weights.safetensors is not the file that model.json was saved with")
        state = safetensors.torch.load(weights)
        descriptions = [first, *(_parsed(each, name) for each in first.siblings)]
    models: list[Fitted] = []
    for place in reversed(range(len(descriptions))):  # the first target's weights have no prefix: they are the rest
        keys = [key for key in state if key.startswith(_prefix(place))]
        target_state = {key.removeprefix(_prefix(place)): state.pop(key) for key in keys}
        models.insert(0, _built_for_one_target(descriptions[place], target_state, name))
    if len(models) == 1:
        models = [replace(models[0], metrics=metrics)]
    with _reading(name):
        return Targets(models, first.between, metrics)


def _built_for_one_target(saved: Description, state: _State, name: str) -> Fitted:
    blueprint = Blueprint(**{field.name: getattr(saved, field.name) for field in fields(Blueprint)})
    _require_versions(saved, _installed(blueprint), name)
    with _reading(name):
        codec = from_json(CODECS[saved.kind], saved.encoding, "encoding")
        _check_description(saved, codec, state)
    ensemble = _ensemble(saved, blueprint, codec.spec, state, name)
    model = Fitted(blueprint, codec, ensemble, saved.data_keys, saved.dependence)
    with _reading(name):
        head = registry.discover().find("head", saved.head).cls
        if not codec.transform.rules.is_default and codec.transform.kind not in head.outcomes:
            raise ValueError("the head does not suit the outcome")
        saved.calibration.check(codec.spec.horizon, len(model.outcome.parameters))
    return model


def _require_versions(saved: Description, installed: Versions, name: str) -> None:
    parts = f'the plugin "{saved.plugin}"', f'the head "{saved.head}"', "Ogive's arithmetic"
    for part, then, now in zip(parts, astuple(saved.versions), astuple(installed), strict=True):
        if then != now:
            raise OgiveError(
                f"{name} was saved with version {then} of {part}, and version {now} is installed, under which it "
                f"would predict something else. Install version {then}, or train it again."
            )


def _check_description(saved: Description, codec: Codec, state: _State) -> None:
    """Raises a `ValueError` if its parts disagree with each other or with the weights."""
    if saved.members != len({key.split(".")[1] for key in state if key.startswith("members.")}):
        raise ValueError("the number of members does not match the weights")
    plugin = registry.discover().find("model", saved.plugin).cls
    if plugin.kind != codec.kind or not _agree(saved.spec, to_json(codec.spec)):
        raise ValueError("the encoding does not match the plugin and its spec")
    if saved.levels != grid.LEVELS.tolist():
        raise ValueError("its levels are not those of its format")
    kinds = [component.kind for component in saved.components]
    if kinds[0] != KINDS[0].kind or kinds != [each.kind for each in KINDS if each.kind in kinds]:
        raise ValueError("its components are not ones that this Ogive has, in their order")
    if not math.isclose(sum(component.weight for component in saved.components), 1, abs_tol=1e-6):
        raise ValueError("its components' weights do not add up to 1")


def _ensemble(saved: Description, blueprint: Blueprint, spec: Spec, state: _State, name: str) -> Ensemble:
    classes = {each.kind: each for each in KINDS}
    misfit = f'{name} does not fit the plugin "{saved.plugin}" as it is now'
    try:
        with BuildLimit(state, saved.members):
            components = [classes[each.kind].untrained(blueprint, spec, each.settings) for each in saved.components]
        ensemble = Ensemble(components, [each.weight for each in saved.components], saved.calibration)
        with torch.no_grad(), torch.random.fork_rng(devices=[]):  # some arguments fail only when the network runs
            ensemble.members(blank_inputs(spec, 2))
    except Exception as error:
        raise OgiveError(f"{misfit}: {_cause(error)}.") from error
    load_weights(ensemble.module, state, misfit)
    return ensemble


def _agree(saved: Any, now: Any) -> bool:
    """Whether a saved record equals today's, in every field that there was at the time."""
    return all(_agree(part, now[key]) for key, part in saved.items()) if isinstance(saved, dict) else bool(saved == now)


def load_weights(network: torch.nn.Module, state: _State, complaint: str) -> None:
    """Load saved weights, among which a complex one may be pairs of real numbers."""
    complex_names = {name for name, value in network.state_dict().items() if value.is_complex()}
    try:
        pairs = {name: x for name, x in state.items() if name in complex_names and not x.is_complex()}
        network.load_state_dict(state | {name: torch.view_as_complex(x) for name, x in pairs.items()})
    except RuntimeError as error:
        raise OgiveError(f"{complaint}: {str(error).splitlines()[-1].strip()[:200]}") from error


def metrics(run: Path) -> dict[str, Any]:
    """A run's `metrics.json`; empty if there is none to be read."""
    try:
        scores = json.loads((run / "metrics.json").read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return scores if isinstance(scores, dict) else {}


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
