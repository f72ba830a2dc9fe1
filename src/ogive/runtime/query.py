"""New data before a model or its export: what each of its targets is to predict, alone and jointly."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar, cast

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.encoding import Codec, Examples, SeriesExamples, static
from ogive.files import Table
from ogive.runtime import driver
from ogive.runtime.columns import Columns, side_by_side
from ogive.runtime.copula import Copula
from ogive.runtime.dependence import Dependence
from ogive.runtime.distribution import Distribution, Predicted


class TargetModel(Protocol):
    """The model of one target, fitted or exported."""

    @property
    def codec(self) -> Codec: ...

    @property
    def dependence(self) -> Dependence | None: ...

    def backend(self, examples: Examples, outputs: int | None = None) -> driver.Backend:
        """What runs the model on these examples. `outputs` is the size of a larger job that they are part of."""


_Model = TypeVar("_Model", bound=TargetModel)
_Distribution = TypeVar("_Distribution", bound=Distribution)


class Query(Generic[_Model]):
    """A table that has been encoded for each of a model's targets. Iterating gives each one's model and examples.

    A series is forecast from `origin`, or else from its last value of any target. `events` adds dates to the model's.
    """

    def __init__(
        self,
        models: Mapping[str, _Model],
        correlation: Sequence[Sequence[float]],
        table: Table,
        origin: Any = None,
        events: Any = None,
    ) -> None:
        self.models, self.table, self._correlation = models, table, correlation
        self.first = next(iter(models.values()))
        if origin is not None and not self.first.codec.spec.horizon:
            raise OgiveError("origin is the time that a forecast is made at, and this model forecasts no steps ahead.")
        self.examples = {
            name: model.codec.with_events(events).to_predict(table, origin, [x for x in models if x != name])
            for name, model in models.items()
        }

    def __iter__(self) -> Iterator[tuple[_Model, Examples]]:
        return zip(self.models.values(), self.examples.values(), strict=True)

    @property
    def first_examples(self) -> Examples:
        return next(iter(self.examples.values()))

    @property
    def follows_rows(self) -> bool:
        """Whether there is one output row for each input row. Otherwise the output has keys of its own."""
        return self.first_examples.keys is None

    def side_by_side(self, frames: list[pl.DataFrame]) -> pl.DataFrame:
        """A frame for each target, joined into one after the output's keys."""
        keys = [examples.keys for examples in self.examples.values()]
        return side_by_side(dict(zip(self.models, frames, strict=True)), keys)

    def predictions(self, columns: Columns, paths: int = 0, seed: int = 0) -> pl.DataFrame:
        """Those columns, and that many joint draws as `path1` and so on."""
        frames = [driver.summarised(model.backend(examples), examples, columns) for model, examples in self]
        if paths:
            by_target = self.distribution(Distribution).paths(paths, seed).reshape(-1, paths, len(frames)).T
            for frame, draws in zip(frames, by_target, strict=True):
                frame.hstack(pl.DataFrame(dict(zip(path_names(paths), draws, strict=True))), in_place=True)
        return self.side_by_side(frames)

    def distribution(self, kind: type[_Distribution]) -> _Distribution:
        targets = {}
        for model, examples in self:
            backend, transform = model.backend(examples), model.codec.transform
            rows = Predicted(
                driver.values(backend, examples), backend.reader, transform.classes, transform.kind == "binary"
            )
            targets[model.codec.target] = rows
        return kind.joint(targets, self.copula)

    @cached_property
    def series(self) -> np.ndarray:
        """The series of each forecast, as the panel numbers them."""
        return cast(SeriesExamples, self.first_examples).owner[:: driver.outputs_per_example(self.first.codec)]

    @cached_property
    def copula(self) -> Copula:
        self._require_the_same_keys()
        dependences = [model.dependence for model in self.models.values()]
        groups = {}
        for name in {name for dependence in dependences if dependence for name in dependence.groups}:
            history = cast(SeriesExamples, self.first_examples).history
            groups[name] = static.groups(history.table, history.panel, name)[self.series]
        specs = [model.codec.spec for model in self.models.values()]
        return Copula(dependences, specs, np.array(self._correlation), groups)

    def _require_the_same_keys(self) -> None:
        keys, first = self.first_examples.keys, self.first.codec.target
        for name, examples in self.examples.items():
            if keys is not None and not keys.equals(cast(pl.DataFrame, examples.keys)):
                raise OgiveError(
                    f'"{name}" and "{first}" cannot be forecast for the same series and times, as '
                    f'some series lack one of them. Leave those out, or ask for one target, as model["{name}"] does.'
                )


def path_names(count: int) -> list[str]:
    return [f"path{number + 1}" for number in range(count)]
