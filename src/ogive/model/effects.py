"""A column's effect: the average prediction as that column takes each of some values (Friedman 2001)."""

import numpy as np
import polars as pl

from ogive import files
from ogive.core import OgiveError, suggestion
from ogive.encoding import Arrays, Column, Encoder, Examples, TableCodec
from ogive.model.fitted import Fitted
from ogive.runtime import Columns, beside

_MOST_ROWS = 1000  # that are averaged over
_MOST_VALUES, _MOST_LEVELS = 25, 100


def effects(fitted: Fitted, table: files.Table, name: str) -> pl.DataFrame:
    """Give the effect of the input `name` over a sample of the table's rows, at values that the table has."""
    codec = fitted.codec
    if not isinstance(codec, TableCodec):
        raise OgiveError("effects is for tables. For series, explain gives each input's part in a forecast.")
    columns = {source: column for column in codec.encoder.columns for source in column.sources}
    spelled = {table.find(known): known for known in columns}.get(table.find(name) or name, name)
    if spelled not in columns:
        raise OgiveError(f'"{name}" is not an input of the model. {suggestion(name, columns)}')
    if not (column := columns[spelled]).has_values:
        raise OgiveError(f'"{name}" is {column.describe().partition(",")[0]}, so it has no values to try. Use explain.')
    present = table.column(column.name_in(table), column.read_as).drop_nulls()
    if not len(present):
        raise OgiveError(f'{table.name} has no value of "{name}" to try.')
    rows = np.sort(np.random.default_rng(0).permutation(table.height)[:_MOST_ROWS])
    values = _values_to_try(present).alias(spelled)
    result = effect_at(fitted, codec.to_predict(table.take(rows)).arrays, column, values)
    if values.dtype == pl.String and table.stored_type(column.name_in(table)).is_integer():  # codes, as they were given
        result = result.with_columns(result.to_series(0).cast(pl.Int64)).sort(pl.nth(0))
    return result


def effect_at(fitted: Fitted, arrays: Arrays, column: Column, values: pl.Series) -> pl.DataFrame:
    """Give a row for each of the `values`: the average prediction of the encoded rows, when all have that value."""
    encoder, count = fitted.codec.encoders()[""], len(arrays["numeric"])
    place = encoder.columns.index(column)
    slots = [slot for part in encoder.layout[place].parts for slot in range(part.start, part.stop)]
    encoded = Encoder([column]).encode(files.read(values.to_frame()), warn=False)[column.array]

    copies = {name: np.concatenate([array] * len(values)) for name, array in arrays.items()}
    copies[column.array][:, slots] = encoded.repeat(count, axis=0)
    if "unfamiliar" in copies:
        copies["unfamiliar"][:, place] = False
    predicted = fitted.summarised(Examples(copies, np.arange(count * len(values))), Columns(()))
    averaged = predicted.drop("class", strict=False)
    means = averaged.to_numpy().reshape(len(values), count, -1).mean(1)
    return beside(values.to_frame(), pl.DataFrame(means, averaged.columns, orient="row"))


def _values_to_try(present: pl.Series) -> pl.Series:
    """Take the commonest levels; or all of a few numbers or times, and else some that are spread evenly in rank."""
    if present.dtype == pl.String:
        counts = present.alias("level").value_counts().sort("count", "level", descending=[True, False])
        return counts["level"].head(_MOST_LEVELS).sort()
    if present.n_unique() > _MOST_VALUES:
        present = present.sort().gather(np.linspace(0.01, 0.99, _MOST_VALUES).dot(len(present)).astype(np.int64))
    return present.unique().sort()
