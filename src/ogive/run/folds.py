"""The predictions of a fold's test rows, which each run of a backtest by folds keeps in its folder."""

import numpy as np
import polars as pl

from ogive.data import Prepared
from ogive.encoding import Codec, Examples, named_classes
from ogive.model import Fitted, stacked
from ogive.runtime import Columns, beside

FILE = "predictions.parquet"


def predictions(model: Fitted, data: Prepared) -> pl.DataFrame:
    """Predict the test rows, and put them beside their outcomes."""
    if data.test is None:
        return pl.DataFrame()
    return beside_outcomes(data.test, data.codec, model.summarised(data.test, Columns()))


def beside_outcomes(test: Examples, codec: Codec, predicted: pl.DataFrame) -> pl.DataFrame:
    """Put before the predictions the columns that say which row each is, and then the outcomes.

    Series have their id, time and step ahead. A table's rows have their number, from 1.
    """
    truth, classes = np.asarray(test.truth), codec.transform.classes
    outcomes = pl.DataFrame({codec.target: named_classes(truth, classes) if classes else truth})
    if test.keys is None:
        outcomes = beside(outcomes, pl.DataFrame({"row": test.index + 1}))
    elif test.step is not None:
        outcomes = beside(outcomes, pl.DataFrame({"step": test.step}))
    outcomes_last = pl.DataFrame(list(reversed(outcomes.get_columns())))
    return beside(beside(test.keys, outcomes_last), predicted)


def of_all_targets(frames: dict[str, pl.DataFrame]) -> pl.DataFrame:
    """Stack one fold's predictions of each target. With several, their outcomes share the column `observed`."""
    if len(frames) > 1:
        frames = {
            target: frame if "observed" in frame.columns else frame.rename({target: "observed"}, strict=False)
            for target, frame in frames.items()
        }
    return stacked(frames)
