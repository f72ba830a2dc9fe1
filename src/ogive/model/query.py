"""New data before a model: what each of its targets is to predict, alone and jointly."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.encoding import Examples, SeriesExamples, covariates
from ogive.files import Table
from ogive.model.fitted import Fitted
from ogive.model.targets import Targets
from ogive.predict import Copula, Distribution
from ogive.runtime import Columns, driver, examples_to_predict, side_by_side


class Query:
    """A table that has been encoded for each of a model's targets. Iterating gives each one's model and examples."""

    def __init__(self, targets: Targets, table: Table, origin: Any = None) -> None:
        self.targets, self.table = targets, table
        self.examples = examples_to_predict({name: model.codec for name, model in targets.items()}, table, origin)

    def __iter__(self) -> Iterator[tuple[Fitted, Examples]]:
        return zip(self.targets.values(), self.examples.values(), strict=True)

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
        return side_by_side(dict(zip(self.targets, frames, strict=True)), keys)

    def predictions(self, columns: Columns, paths: int = 0, seed: int = 0) -> pl.DataFrame:
        """Those columns, and that many joint draws as `path1` and so on."""
        frames = [model.summarised(examples, columns) for model, examples in self]
        if paths:
            by_target = self.distribution().paths(paths, seed).reshape(-1, paths, len(frames)).T
            for frame, draws in zip(frames, by_target, strict=True):
                frame.hstack(pl.DataFrame(dict(zip(path_names(paths), draws, strict=True))), in_place=True)
        return self.side_by_side(frames)

    def distribution(self) -> Distribution:
        return Distribution.joint({model.codec.target: model.form(examples) for model, examples in self}, self.copula)

    @cached_property
    def series(self) -> np.ndarray:
        """The series of each forecast, as the panel numbers them."""
        return cast(SeriesExamples, self.first_examples).owner[:: driver.outputs_per_example(self.targets.first.codec)]

    @cached_property
    def copula(self) -> Copula:
        self._require_the_same_keys()
        dependences = [model.dependence for model in self.targets.values()]
        groups = {}
        for name in {name for dependence in dependences if dependence for name in dependence.groups}:
            history = cast(SeriesExamples, self.first_examples).history
            groups[name] = covariates.groups(history.table, history.panel, name)[self.series]
        specs = [model.codec.spec for model in self.targets.values()]
        return Copula(dependences, specs, np.array(self.targets.correlation), groups)

    def _require_the_same_keys(self) -> None:
        keys, first = self.first_examples.keys, self.targets.first.codec.target
        for name, examples in self.examples.items():
            if keys is not None and not keys.equals(cast(pl.DataFrame, examples.keys)):
                raise OgiveError(
                    f'"{name}" and "{first}" cannot be forecast for the same series and times, as '
                    f'some series lack one of them. Leave those out, or ask for one target, as model["{name}"] does.'
                )


def path_names(count: int) -> list[str]:
    return [f"path{number + 1}" for number in range(count)]
