"""Monotone columns: no step goes the wrong way, whatever the data, the weights or the way of predicting."""

import warnings

import numpy as np
import polars as pl
import pytest
import torch
from support.small_models import quick, table

import ogive
from ogive.api.model import targets_of

LEVELS = [0.0001, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.9999]
OUTCOMES = {  # from a signal to a target, and the keys that it needs
    "real": lambda s, r: (s + np.exp(s / 2) * r.normal(size=len(s)), {}),
    "positive": lambda s, r: (np.exp(s + r.normal(size=len(s))), {}),
    "zeros": lambda s, r: (np.exp(s + r.normal(size=len(s))) * (r.normal(size=len(s)) < s), {}),
    "count": lambda s, r: (r.poisson(np.exp(s.clip(max=4))), {}),
    "rating": lambda s, r: ((s + r.normal(size=len(s)) + 3).round().clip(1, 5), {}),
    "binary": lambda s, r: (s + r.logistic(size=len(s)) > 0, {}),
    "censored": lambda s, r: (np.exp(s + r.normal(size=len(s))), {"censored": "flag"}),
}
DRAWS = [*((name, "bernstein", ()) for name in OUTCOMES), ("zeros", "embed_mlp", ()), ("real", "embed_mlp", ())]
DRAWS += [("real", "bernstein", ("head=student_t",))]


def drawn_model(seed):
    """The truth goes against the constraints, and the weights are shaken after training, so only the design helps."""
    outcome, plugin, overrides = DRAWS[seed]
    random = np.random.default_rng(seed)
    up, down, free = random.normal(size=400), random.lognormal(0, 1.5, 400), random.normal(size=400)
    signal = np.sin(3 * up) + random.normal() * np.log(down) / 2 + up * free / 2
    y, keys = OUTCOMES[outcome](signal, random)
    columns = {"up": up, "down": down, "free": free, "kind": random.choice(list("abc"), 400), "flag": signal > 1.5}
    frame = pl.DataFrame(columns | {"y": y})
    keys |= {"increasing": ["up"], "decreasing": ["down"], "test": 0}
    model = quick(frame, plugin, "model.hidden=[8]", *overrides, steps=15, members=3, **keys)
    generator = torch.Generator().manual_seed(seed)
    for weight in targets_of(model).first.ensemble.members.module.parameters():
        weight.data += 0.1 * torch.randn(weight.shape, generator=generator)
    return model, frame


@pytest.mark.parametrize("seed", range(len(DRAWS)))
def test_no_step_goes_the_wrong_way(seed, tmp_path):
    model, frame = drawn_model(seed)
    predictors = [model]
    if seed % 2:
        model.export(tmp_path / "model.onnx")
        predictors.append(ogive.runtime.load(tmp_path / "model.onnx"))
    rows = frame.head(6).with_columns(free=pl.Series([None, 40.0, -40.0, 0.0, 1.0, -1.0]))
    far = np.geomspace(1e-2, 1e6, 40)
    values = np.r_[-far[::-1], far]
    for column, direction in (("up", 1), ("down", -1)):
        grid = rows.drop(column).join(pl.DataFrame({column: values}), how="cross", maintain_order="left_right")
        for predictor in predictors:
            with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
                predicted = predictor.predict(grid, LEVELS).to_numpy().reshape(rows.height, len(values), -1)
            steps = direction * np.diff(predicted, axis=1)
            rounding = 1e-5 * (np.abs(predicted[:, 1:]) + frame["y"].cast(pl.Float64).std())
            assert (steps >= -rounding).all() and steps.max() > 0


def test_a_monotone_truth_is_recovered_with_its_growing_spread():
    random = np.random.default_rng(0)
    x = random.uniform(0, 1, 3000)
    frame = pl.DataFrame({"x": x, "y": 6 * x + 2 * (x > 0.5) + (0.2 + x) * random.normal(size=3000)})
    model = quick(frame, "bernstein", "model.hidden=[8]", "optim.lr=0.03", steps=250, members=1, increasing=["x"])
    predicted = model.predict(pl.DataFrame({"x": [0.1, 0.35, 0.65, 0.9]}), [0.05, 0.95])
    np.testing.assert_allclose(predicted["mean"], [0.6, 2.1, 5.9, 7.4], atol=0.2)
    np.testing.assert_allclose(predicted["q0.95"] - predicted["q0.05"], 3.29 * np.array([0.3, 0.55, 0.85, 1.1]), 0.25)


@pytest.mark.parametrize(
    ("model", "keys", "message"),
    [
        ("bernstein", {"increasing": ["group"]}, 'column "group" is categorical, and only a number'),
        ("bernstein", {"increasing": ["x"], "decreasing": ["x"]}, "in both data.increasing and data.decreasing"),
        ("bernstein", {"increasing": ["x"], "drop": ["x"]}, "is not an input"),
        ("mlp", {"decreasing": ["x"]}, "model=mlp cannot promise"),
    ],
)
def test_what_cannot_be_promised_is_refused(model, keys, message):
    with pytest.raises(ogive.OgiveError, match=message):
        quick(table(), model, **keys)


def test_a_promise_does_not_pass_to_another_forward():
    class Promises(ogive.TableModule):
        keeps_monotone = True

    @ogive.register("unkept")
    class Unkept(Promises):
        def forward(self, batch):
            return batch.numeric

    with pytest.raises(ogive.OgiveError, match="model=unkept cannot promise"):
        quick(table(), "unkept", increasing=["x"])
