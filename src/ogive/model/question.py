"""New data before a model: what each of its targets is to predict, alone and jointly."""

from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from ogive.core import OgiveError
from ogive.encoding import SeriesExamples, covariates
from ogive.files import Table
from ogive.model.fitted import Fitted
from ogive.model.summary import Summary, path_names, side_by_side
from ogive.predict import Copula, Distribution


class Question:
    """`examples` has those of each of the model's `parts`."""

    def __init__(self, fitted: Fitted, table: Table, origin: Any = None) -> None:
        self.fitted, self.parts, self.table = fitted, fitted.parts, table
        if origin is not None and not fitted.codec.spec.horizon:
            raise OgiveError("origin is the time that a forecast is made at, and this model forecasts no steps ahead.")
        self.examples = [
            part.codec.to_predict(table, origin, [other for other in self.parts if other != name])
            for name, part in self.parts.items()
        ]

    def predictions(self, summary: Summary, paths: int = 0, seed: int = 0) -> pl.DataFrame:
        """With that many joint draws, as `path1` and so on."""
        pairs = zip(self.parts.items(), self.examples, strict=True)
        frames = {name: part.summarised(examples, summary) for (name, part), examples in pairs}
        if paths:
            drawn = self.distribution().paths(paths, seed).reshape(-1, paths, len(frames)).T
            for frame, own in zip(frames.values(), drawn, strict=True):
                frame.hstack(pl.DataFrame(dict(zip(path_names(paths), own, strict=True))), in_place=True)
        return side_by_side(frames, [examples.keys for examples in self.examples])

    def distribution(self) -> Distribution:
        pairs = zip(self.parts.items(), self.examples, strict=True)
        return Distribution.joint({name: part.form(examples) for (name, part), examples in pairs}, self.copula)

    @cached_property
    def series(self) -> np.ndarray:
        """Of each forecast, as the panel numbers them."""
        return cast(SeriesExamples, self.examples[0]).owner[:: self.fitted.codec.spec.horizon]

    @cached_property
    def copula(self) -> Copula:
        first, parts = self.examples[0], self.parts.values()
        for name, examples in zip(self.parts, self.examples, strict=True):
            if first.keys is not None and not first.keys.equals(cast(pl.DataFrame, examples.keys)):
                raise OgiveError(
                    f'"{name}" and "{self.fitted.codec.target}" cannot be forecast for the same series and times, as '
                    f'some series lack one of them. Leave those out, or ask for one target, as model["{name}"] does.'
                )
        names = {name for part in parts if part.dependence for name in part.dependence.groups}
        groups = {}
        if isinstance(first, SeriesExamples):
            groups = {
                name: covariates.groups(first.history.table, first.history.panel, name)[self.series] for name in names
            }
        dependences, specs = [part.dependence for part in parts], [part.codec.spec for part in parts]
        return Copula(dependences, specs, np.array(self.fitted.between), groups)
