"""Small files for the device tests, and the keys that describe them."""

from datetime import date, timedelta

import numpy as np
import polars as pl

TABLE_MODELS = ["linear", "embed_mlp", "bernstein", "vae", "mlp"]
SERIES_MODELS = ["lstm", "gru", "tcn", "dense"]
_SERIES_KEYS = ["data.series=[shop]", "data.time=day", "data.future=[x,kind]", "data.horizon=3", "data.lookback=8"]


def write_data(folder):
    """`data.csv` serves as a table and as two series; `later.csv` adds their next three days."""
    random = np.random.default_rng(0)
    shop, step = np.divmod(np.arange(2 * 103), 103)
    x, kind = random.normal(size=len(step)), random.choice(["a", "b", "c"], len(step))
    y = np.maximum(2 + x + (kind == "a") + random.normal(size=len(step)), 0)
    days = [date(2024, 1, 1) + timedelta(int(number)) for number in step]
    frame = pl.DataFrame({"shop": np.array(["p", "q"])[shop], "day": days, "x": x, "kind": kind, "y": y})
    frame.filter(step < 100).write_csv(folder / "data.csv")
    frame.with_columns(y=pl.when(pl.Series(step < 100)).then("y")).write_csv(folder / "later.csv")


def keys_for(model, folder):
    keys = [f"model={model}", f"data.path={folder / 'data.csv'}", "data.target=y", "data.lower=0"]
    return [*keys, "data.batch_size=8", "model.members=2", *_SERIES_KEYS * (model in SERIES_MODELS)]
