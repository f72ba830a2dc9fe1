"""A backtest fold's predictions of its test rows."""

import numpy as np
import polars as pl

from ogive.data import Prepared
from ogive.model import Fitted, Summary, beside

FILE = "predictions.parquet"


def predictions(model: Fitted, data: Prepared) -> pl.DataFrame:
    """Beside the truth. Series have their id, time and step ahead; a table's rows have their number, from 1."""
    test = data.test
    if test is None:
        return pl.DataFrame()
    known = pl.DataFrame({data.codec.target: np.asarray(test.truth)})
    if test.keys is None:
        known = beside(known, pl.DataFrame({"row": test.index + 1}))
    elif test.step is not None:
        known = beside(known, pl.DataFrame({"step": test.step}))
    return beside(beside(test.keys, known[:, ::-1]), model.summarised(test, Summary()))
