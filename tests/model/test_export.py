import json

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
import torch
from support.small_models import SERIES_KEYS, quick, series, series_model, table, table_model

import ogive
from ogive.cli import main

LEVELS = [0.9, 1e-6, 0.033, 0.5]  # out of order, beyond the grid, between its levels and on one


def session_of(path):
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def assert_agrees(outputs, predictions):
    quantiles, mean = outputs
    wanted = predictions.select(pl.col("^q.*$"), "mean").to_numpy()
    found = np.column_stack([quantiles.reshape(len(wanted), -1), mean.reshape(-1)])
    np.testing.assert_allclose(found, wanted, rtol=0, atol=2e-5 * np.ptp(wanted))


def assert_exports(model, frame, folder):
    model.export(folder / "m.onnx", LEVELS)
    outputs = session_of(folder / "m.onnx").run(None, model.encode(frame))
    assert_agrees(outputs, model.predict(frame, LEVELS))
    served = ogive.runtime.load(folder / "m.onnx").predict(frame)
    assert_agrees(outputs, served)
    return outputs


DAY = 86_400
PERIODS = {"day": DAY, "half day": DAY / 2, "year": 365.2425 * DAY}

# The next four functions follow the definitions of docs/reference/onnx.md, and use nothing of Ogive's.


def column_outputs(column, values):
    def scaled(center, scale):
        return np.nan_to_num((values - center) / scale).clip(-1e6, 1e6)

    if values.dtype.kind != "M":
        found = [scaled(column["center"], column["scale"])]
    else:
        values = (values - np.datetime64("1970-01-01")) / np.timedelta64(1, "s")
        found = [scaled(*column["trend"])] if column["trend"] else []
        for cycle in column["cycles"]:
            angle = 2 * np.pi * (values / PERIODS[cycle] % 1)
            found += [np.nan_to_num(np.sin(angle)), np.nan_to_num(np.cos(angle))]
        found += [(values // DAY + 3) % 7 == day for day in range(7) if column["weekdays"]]
    return found + [np.isnan(values)] * column["indicator"]


def table_inputs(encoded_columns, columns, prefix=""):
    """`encoded_columns` is saved["encoding"]["encoder"]["columns"], where `saved` is model.json."""
    numeric, categorical = [], []
    for column in encoded_columns:
        values = columns[column["name"]]
        if column["role"] == "categorical":
            codes = {level: code for code, level in enumerate(column["levels"], 1)}
            categorical.append([codes.get(value, 0) for value in values])
        else:
            numeric += column_outputs(column, values)
    arrays = {"numeric": np.array(numeric, np.float32).T, "categorical": np.array(categorical, np.int64).T}
    return {prefix + name: array for name, array in arrays.items() if len(array)}


def center_and_scale(history, span, relative, typical):
    """`history` holds all of one series' observed targets up to the origin, in order."""
    centers = np.array([history[max(0, end - span) : end].mean() for end in range(1, len(history) + 1)])
    distances, size = np.abs(history - centers), np.abs(history[-8 * span :]).mean()
    borrowed = (relative * size if size else typical) / min(len(history), 8 * span) ** 2
    floor = max(0.2 * distances[-8 * span :].mean(), borrowed, 1e-13 * size, 1e-30)
    return centers[-1], max(distances[-span:].mean(), floor)


def series_inputs(saved, columns):
    """A batch of one. `columns` holds every step of one series, at least L + G + H, and ends with those to forecast."""
    encoding, covariates = saved["encoding"], saved["encoding"]["covariates"]
    origin = -encoding["gap"] - encoding["horizon"]
    start, target = origin - encoding["lookback"], columns[encoding["target"]][:origin]
    window = target[-encoding["lookback"] :]
    scaling = encoding["window_scale"]
    center, scale = center_and_scale(target[~np.isnan(target)], **scaling) if scaling else (0.0, 1.0)
    arrays = {"target": window, "observed": np.float32(~np.isnan(window)), "center": center, "scale": scale}
    for kind, steps in {"static": 0, "past": slice(start, origin), "future": slice(start, None)}.items():
        encoded = covariates["encoders"][kind]["columns"]
        if kind == "future" and covariates["calendar"]:
            encoded = [*encoded, covariates["calendar"] | {"role": "calendar"}]
        arrays |= {name: array[steps] for name, array in table_inputs(encoded, columns, f"{kind}_").items()}
    return {name: np.array([array]) for name, array in arrays.items()}


def saved_in(session):
    return json.loads(session.get_modelmeta().custom_metadata_map["ogive.model"])


@pytest.mark.parametrize(("name", "head"), [("linear", "quantile"), ("embed_mlp", "point"), ("bernstein", "bernstein")])
def test_table_models_match_with_bounds_and_a_large_offset(name, head, tmp_path):
    frame = table().with_columns(pl.col("y").clip(0, 4) + 1e9)
    model = quick(frame, name, f"head={head}", members=4, lower=1e9, upper=1e9 + 4)
    quantiles, _ = assert_exports(model, frame.head(50), tmp_path)
    assert (quantiles.min(), quantiles.max() <= 1e9 + 4) == (1e9, True)


@pytest.mark.parametrize(
    ("name", "head", "keys"),
    [("lstm", "bernstein", {"lower": 0}), ("gru", "point", {"gap": 2}), ("tcn", "quantile", {"scale": False})],
)
def test_series_models_match(name, head, keys, tmp_path):
    model = quick(series(), name, f"head={head}", steps=8, **SERIES_KEYS | keys)
    frame = series(ahead=5).filter((pl.col("shop") != "s1") | (pl.col("when") > pl.date(2021, 3, 20)))  # one is short
    assert assert_exports(model, frame, tmp_path)[0].shape == (4, 3, len(LEVELS))


def test_a_label_at_every_step_matches(tmp_path):
    frame = series(steps=14)
    model = quick(frame, "lstm", steps=8, **SERIES_KEYS | {"horizon": 0})
    assert assert_exports(model, frame, tmp_path)[0].shape == (4, 14, len(LEVELS))


def test_the_command_is_quiet_and_the_docs_suffice_for_a_table(tmp_path, capfd):
    table_model().save(tmp_path / "run")
    assert main(["export", f"run={tmp_path / 'run'}", f"output={tmp_path / 'm.onnx'}", "quantiles=[0.1,0.9]"]) == 0
    assert capfd.readouterr() == (f"Wrote {tmp_path / 'm.onnx'}\n", "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.onnx", "run"]
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)

    session, frame = session_of(tmp_path / "m.onnx"), table(30, seed=1)
    frame[0, "group"], frame[1, "x"], frame[2, "when"], frame[3, "colour"] = "new", None, None, None
    columns = {column.name: column.to_numpy() for column in frame}
    inputs = table_inputs(saved_in(session)["encoding"]["encoder"]["columns"], columns)
    with pytest.warns(ogive.OgiveWarning, match="not seen in training"):
        wanted, encoded = table_model().predict(frame, [0.1, 0.9]), table_model().encode(frame)
    torch.testing.assert_close(inputs, encoded)
    familiar = [0, *range(4, 30)]  # `predict` mixes over a column's usual values where training saw no blank
    outputs = session.run(None, inputs)
    assert_agrees([output[familiar] for output in outputs], wanted[familiar])
    inputs["categorical"][[0, 3], [0, 1]] = 5, -1  # out of range is unknown, not the next column's level
    torch.testing.assert_close(session.run(None, inputs), outputs)


def test_the_docs_suffice_for_series(tmp_path):
    series_model().export(tmp_path / "m.onnx")
    session, frame = session_of(tmp_path / "m.onnx"), series(steps=200, ahead=3).filter(pl.col("shop") == "s2")
    inputs = series_inputs(saved_in(session), {column.name: column.to_numpy() for column in frame})
    assert_agrees(session.run(None, inputs), series_model().predict(frame))


@ogive.register("export_probe")
class Probe(ogive.TableModule):
    """Ignores the categorical columns, and does something awkward."""

    def __init__(self, spec, head, habit: str = "len"):
        super().__init__(spec, head)
        self.layer, self.habit = torch.nn.Linear(spec.numeric, head.width), habit

    def forward(self, batch):
        x = batch.numeric
        if self.habit == "numpy":  # a trace takes the result for a constant
            x = torch.from_numpy(np.tanh(x.numpy()))
        if self.habit == "new":  # only the newer exporter has column_stack, and it names a value after `mean`
            x = torch.column_stack([x[:, 2:].asinh(), x.mean(1), (x[:, 0] > 0).long()])
        return self.layer(x) + torch.ones(len(x), 1)


@pytest.mark.parametrize("habit", ["len", "new"])
def test_a_plugin_may_use_len_and_rare_operators_and_ignore_an_input(habit, tmp_path, capfd):
    assert_exports(quick(table(), "export_probe", f"model.habit={habit}", members=1), table(11), tmp_path)
    assert capfd.readouterr().out == ""


def test_a_graph_that_differs_from_the_model_is_not_written(tmp_path):
    model = quick(table(), "export_probe", "model.habit=numpy", "guard=off", members=1)
    with pytest.raises(ogive.OgiveError, match="could not be exported, and nothing was written"):
        model.export(tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_refusals(tmp_path):
    with pytest.raises(ogive.OgiveError, match="model=vae cannot be exported"):
        quick(table(), "vae", steps=2, members=1).export(tmp_path / "m.onnx")
    for name, levels, complaint in [("model.json", [0.5], r"ends in \.onnx"), ("m.onnx", [50], "between 0 and 1")]:
        with pytest.raises(ogive.OgiveError, match=complaint):
            table_model().export(tmp_path / name, levels)
