"""Finds the Python values that a step reads, and any that it changes. A fused step runs its Python only once."""

import builtins
import cProfile
import dataclasses
import datetime
import dis
import gc
import io
import random
import sys
import traceback
import types
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import lightning
import numpy as np
import torch
from torch import Tensor, nn
from torchmetrics import Metric, MetricCollection

from ogive.system.memory import no_collection
from ogive.system.torch_private import count_hooks, gradient_hooks, version_of
from ogive.training.step import Differs

_LIBRARIES = {"torch", "lightning", "lightning_utilities", "torchmetrics", "numpy", "ogive", *sys.stdlib_module_names}
_BOOKKEEPING = {*vars(lightning.LightningModule()), "_flat_weights", "_flat_weight_refs", "_flat_weights_names"}
_ANY_ATTRIBUTE = {"getattr", "setattr", "vars", "__dict__"}  # code that has such a name may reach all attributes
_SETTINGS = (bool, int, float, str, bytes, type(None), np.generic, torch.dtype, torch.device)
_GENERATORS = (random.Random, np.random.Generator, np.random.RandomState, torch.Generator)
_EVER_CHANGING = (
    lightning.Trainer,
    torch.optim.Optimizer,
    torch.optim.lr_scheduler.LRScheduler,
    Iterator,
    *_GENERATORS,
)
_MODULES_WITH_EFFECTS = {"time", "posix", "random", "logging", "torch.random"}
_DEEPEST = 4  # levels of containers and objects that are looked into
_LONGEST = 256  # items of a container; of a longer one only the length is followed
_MOST_BYTES = 2**20  # of an array that are compared; a larger one is told by its identity and torch's version of it


class Place(NamedTuple):
    """Where a Python value is kept: in a layer's attributes, in a file's globals, or in a closure."""

    holder: dict[str, Any]
    key: str
    is_users: bool = True  # and not one of torch's own layers


class _Identity:
    """Equal only for the very same object, which it keeps alive so that its id is not used again."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, _Identity) and self.value is other.value


def _is_users(module_name: str) -> bool:
    return module_name.partition(".")[0] not in _LIBRARIES


def _place_of(frame: types.FrameType, line: int) -> str:
    return f" ({frame.f_code.co_filename}:{line})"


def place_of_error(error: BaseException | None) -> str:
    """Return the user's innermost file and line on the way to an error or its causes, in brackets."""
    place = ""
    while error:
        for frame, line in traceback.walk_tb(error.__traceback__):
            if _is_users(frame.f_globals.get("__name__", "")):
                place = _place_of(frame, line)
        error = error.__cause__
    return place


def _is_derived(layer: nn.Module, key: str) -> bool:
    """Pruning and the older weight and spectral norms compute a weight at each pass, as a plain attribute."""
    return isinstance(vars(layer)[key], Tensor) and (hasattr(layer, f"{key}_orig") or hasattr(layer, f"{key}_v"))


def derived_weights(module: nn.Module) -> dict[str, Place]:
    return {
        f"derived/{path}.{key}": Place(vars(layer), key)
        for path, layer in module.named_modules()
        for key in vars(layer)
        if _is_derived(layer, key)
    }


class Premises:
    """The Python values that some lines of a module's code can read: those that go by a name in these lines."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._names: set[str] = set()
        self._outside: dict[str, Place] = {}  # globals and closures
        self._closures: dict[types.CodeType, list[dict[str, Any]]] = {}
        self._own: set[int] = set()  # the ids of the module's layers

    def include(self, frame: types.FrameType) -> None:
        """Add what the line that is about to run in this frame can read."""
        code, file = frame.f_code, frame.f_globals.get("__name__")
        instructions = [x for x in dis.get_instructions(code) if x.positions and x.positions.lineno == frame.f_lineno]
        names = {x.argval for x in instructions if x.opcode in dis.hasname}
        self._names |= names | {f"_{name}" for name in names}  # a property reads the latter
        for name in {x.argval for x in instructions if x.opname.endswith("_GLOBAL")} & frame.f_globals.keys():
            self._outside[f"{file}.{name}"] = Place(frame.f_globals, name)
        # A comprehension reads its function's locals through a closure too, but those do not outlast the step.
        callers = [caller for caller, _ in traceback.walk_stack(frame) if caller.f_trace]
        lasting = set(code.co_freevars).difference(*(caller.f_code.co_cellvars for caller in callers))
        for name in {x.argval for x in instructions if x.opcode in dis.hasfree} & lasting:
            for cells in self._closures_of(code):
                self._outside[f"{name}@{id(cells[name])}"] = Place(cells, name)

    def _closures_of(self, code: types.CodeType) -> list[dict[str, Any]]:
        """A frame does not say which function it runs, so all that have its code are searched for."""
        if code not in self._closures:
            functions = [x for x in gc.get_referrers(code) if isinstance(x, types.FunctionType)]
            self._closures[code] = [dict(zip(code.co_freevars, x.__closure__ or (), strict=True)) for x in functions]
        return self._closures[code]

    def places(self) -> dict[str, Place]:
        """Return the places by names such as `self.net.gain`."""
        places, reads_all = dict(self._outside), bool(self._names & _ANY_ATTRIBUTE)
        for path, layer in self._layers(self._module, "self"):
            attributes, is_users = vars(layer), _is_users(type(layer).__module__)
            for key in attributes.keys() - _BOOKKEEPING:
                is_torchs_setting = not is_users and not isinstance(attributes[key], Tensor)
                is_read = is_torchs_setting or key in self._names or (reads_all and is_users)
                if is_read and not _is_derived(layer, key):
                    places[f"{path}.{key}"] = Place(attributes, key, is_users)
            if is_users:  # a class's attribute serves until the layer has one of its own
                for key in self._names & vars(type(layer)).keys() - attributes.keys():
                    places[f"{path}.{key}"] = Place(vars(type(layer)), key, is_users=False)  # type: ignore[arg-type]
        return places

    def _layers(self, layer: nn.Module, path: str) -> Iterator[tuple[str, nn.Module]]:
        """Metrics are left out, since their calls are made for real after a block."""
        if not isinstance(layer, Metric | MetricCollection):
            yield path, layer
            for name, child in layer.named_children():
                yield from self._layers(child, f"{path}.{name}")

    def read(self) -> dict[str, Any]:
        """Return something for each place that will compare unequal once the value there has changed."""
        layers = list(self._module.modules())
        self._own = set(map(id, layers))
        prints = {"the layers, their modes or their hooks": [(id(x), x.training, count_hooks(x)) for x in layers]}
        for name, place in self.places().items():
            prints[name] = self._fingerprint(place.holder.get(place.key), name, _DEEPEST)
        return prints

    def _fingerprint(self, value: Any, name: str, depth: int) -> Any:
        if isinstance(value, _SETTINGS):
            return value if value == value else "NaN"
        if isinstance(value, _EVER_CHANGING):
            raise Differs(f"the step uses {shown(name)}, a {type(value).__name__}, which changes as training goes on")
        if isinstance(value, Tensor | np.ndarray):
            return _Identity(value), _checksum(value)
        if depth == 0 or id(value) in self._own:
            return None
        if isinstance(value, list | tuple | set | Mapping):
            parts = (value.values() if isinstance(value, Mapping) else value) if len(value) <= _LONGEST else ()
            return len(value), [self._fingerprint(part, name, depth - 1) for part in parts]
        return _Identity(value), [self._fingerprint(part, name, depth - 1) for part in self._parts(value)]

    def _parts(self, value: Any) -> list[Any]:
        """Return what a step may read of an object that is not a container."""
        if isinstance(value, types.CellType):
            return gc.get_referents(value)  # its content, if it has any
        if isinstance(value, nn.Module):  # one that is not a layer of this module, so its tensors would be constants
            return [value.training, *value.parameters(), *value.buffers()]
        if isinstance(value, types.ModuleType | type):
            is_users = _is_users(value.__module__ if isinstance(value, type) else value.__name__)
            return [part for key, part in vars(value).items() if key in self._names] if is_users else []
        if dataclasses.is_dataclass(value) and not hasattr(value, "__dict__"):
            return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        parts = getattr(value, "__dict__", {})
        is_users = _is_users(type(value).__module__) or isinstance(value, lightning.LightningDataModule)
        return [part for key, part in parts.items() if not is_users or key in self._names]


def shown(name: str) -> str:
    """Return a place's name as its user would write it."""
    return name.partition("@")[0].removeprefix("__main__.")


def _checksum(array: Tensor | np.ndarray) -> Any:
    if isinstance(array, np.ndarray):
        return zlib.crc32(array.tobytes()) if array.nbytes <= _MOST_BYTES else None
    if not array.is_cpu or array.layout != torch.strided or array.nbytes > _MOST_BYTES:
        return version_of(array)
    return zlib.crc32(array.detach().resolve_conj().flatten().contiguous().view(torch.uint8).numpy().data)


def changed(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """Name the places that differ between two readings."""
    return [] if before == after else [name for name in before | after if before.get(name) != after.get(name)]


class Watch:
    """Follows one ordinary step line by line. Afterwards `fault` is the first thing that a fused step would not do."""

    def __init__(self, module: nn.Module) -> None:
        self.premises, self.fault = Premises(module), ""
        self._module = module
        self._seen: set[Any] = set()  # lines of code
        self._reading: dict[str, Any] = {}
        self._place = ""  # of the user's line that began last

    @contextmanager
    def __call__(self) -> Iterator[None]:
        hooked = [name for name, weight in self._module.named_parameters() if any(gradient_hooks(weight))]
        self.fault = f"it would not call the gradient hooks of {hooked[0]}" if hooked else ""
        tracer, profiler = sys.gettrace(), sys.getprofile()
        self._check(compares=False)
        with no_collection():
            sys.settrace(self._on_line)
            sys.setprofile(self._on_call)
            try:
                yield
            finally:
                if isinstance(profiler, cProfile.Profile):  # which is no function
                    profiler.enable()
                else:
                    sys.setprofile(profiler)
                sys.settrace(tracer)
        self._check()

    def _check(self, compares: bool = True) -> None:
        if self.fault:
            return
        try:
            reading = self.premises.read()
        except Differs as difference:
            self.fault = f"{difference}{self._place}"
            return
        generator: Any = np.random.get_state(legacy=False)["state"]
        reading["NumPy's random state"] = zlib.crc32(generator["key"].data), generator["pos"]
        if compares and (names := changed(self._reading, reading)):
            self.fault = f"the step changes {shown(names[0])} in Python, which would happen only once{self._place}"
        self._reading = reading

    def _on_line(self, frame: types.FrameType, event: str, _: Any) -> Any:
        if self.fault or not _is_users(frame.f_globals.get("__name__", "")):
            return None
        if isinstance(frame.f_locals.get("self"), Metric):  # it will be called for real
            return None
        line = frame.f_code, frame.f_lineno
        if event == "line" and line not in self._seen:  # once is enough to find the line, and the end is checked too
            self._seen.add(line)
            self._check()
            self._place = _place_of(frame, frame.f_lineno)
            self.premises.include(frame)
            self._check(compares=False)
        elif event == "return" and (frame.f_code, "return") not in self._seen:
            self._on_return(frame)
        return self._on_line

    def _on_return(self, frame: types.FrameType) -> None:
        """What changes from now on is the doing of the user's line that called this function."""
        self._seen.add((frame.f_code, "return"))
        self._check()
        callers = (caller for caller, _ in traceback.walk_stack(frame.f_back) if caller.f_trace)
        if caller := next(callers, None):
            self._place = _place_of(caller, caller.f_lineno)

    def _on_call(self, frame: types.FrameType, event: str, function: Any) -> None:
        caller = frame.f_back if event == "call" else frame
        if self.fault or event not in ("call", "c_call") or not (caller and caller.f_trace):
            return
        if event == "call":
            name, has_effects = frame.f_code.co_name, frame.f_globals.get("__name__") in _MODULES_WITH_EFFECTS
        else:
            name, owner = function.__name__, function.__self__
            has_effects = (
                function in (builtins.print, builtins.input, builtins.open)
                or function.__module__ in _MODULES_WITH_EFFECTS
                or isinstance(owner, (io.IOBase, *_GENERATORS))
                or owner is datetime.datetime
            )
        if has_effects:
            self.fault = f"the step calls {name}, which would happen only once{_place_of(caller, caller.f_lineno)}"
