"""Every outcome with every model: a distribution's methods agree, and it survives saving and export."""

import copy

import numpy as np
import onnxruntime
import polars as pl
import pytest
from support.small_models import quick

SERIES = {"series": "id", "time": "t", "horizon": 3, "lookback": 8, "future": ["x"], "features": []}


def drawn(kind, rows, seed):
    random = np.random.default_rng(seed)
    x, size, hours = random.normal(size=rows), 10 ** random.uniform(-3, 5), random.uniform(0.5, 2, rows)
    amount, is_on = size * np.exp(1.5 * x + random.normal(size=rows) / 2), np.arange(rows) % 3 == 0
    y, keys = {
        "real": (size * (x + random.normal(size=rows)), {}),
        "bounded": (np.tanh(x).clip(-0.5, 0.7), {"lower": -0.5, "upper": 0.7, "outcome": "real"}),
        "positive": (amount, {}),
        "zeros": (amount * is_on, {}),
        "costs": (amount * is_on * hours, {"exposure": "hours"}),
        "cut": (amount, {"censored": "on"}),
        "rare": (random.poisson(hours * np.exp(x)), {"exposure": "hours"}),
        "capped": (random.poisson(np.exp(x)).clip(0, 3), {"upper": 3}),
        "many": (random.poisson(50 * np.exp(x)), {}),
        "words": (np.where(is_on, "yes", "no"), {}),
    }[kind]
    columns = {"id": np.arange(rows) % 2, "t": np.arange(rows) // 2, "x": x, "hours": hours, "on": is_on, "y": y}
    return pl.DataFrame(columns), keys


KINDS = ["real", "bounded", "positive", "zeros", "costs", "cut", "rare", "capped", "many", "words"]
MODELS = ["bernstein", "dense", "vae", "embed_mlp", "lstm", "linear", "tcn", "mlp", "gru"]


def trained(kind, name, rows, seed, *overrides, **more):
    frame, keys = drawn(kind, rows, seed)
    if name in ("dense", "lstm", "tcn", "gru"):
        model = quick(frame, name, *overrides, steps=8, **SERIES | keys | more)
        return model, frame.with_columns(y=pl.when(pl.col("t") < frame["t"].max() - 3).then("y"))
    return quick(frame, name, *overrides, steps=8, features=["x"], **keys | more), frame.head(12)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_quantile_cdf_mean_and_sample_agree(kind, seed, tmp_path):
    name = MODELS[(3 * KINDS.index(kind) + seed) % len(MODELS)]
    model, frame = trained(kind, name, (20, 90, 500)[seed], seed, out=tmp_path)
    assert (tmp_path / "report.html").exists()
    found, levels = model.distribution(frame), np.array([0.001, 0.05, 0.33, 0.5, 0.9, 0.999])
    quantiles, draws = found.quantile(levels), found.sample(40_000, seed=0)
    nudge = 1e-9 * np.abs(quantiles) + 1e-300
    assert (np.diff(quantiles) >= 0).all()
    assert (found.cdf(quantiles + nudge) >= levels - 1e-6).all() and (
        found.cdf(quantiles - nudge) <= levels + 1e-6
    ).all()
    np.testing.assert_allclose((draws[:, None] <= quantiles[..., None]).mean(-1), found.cdf(quantiles), atol=0.015)
    logits = np.linspace(-25, 25, 50_001)  # the mean is the integral of the quantiles
    even = 1 / (1 + np.exp(-logits))
    integral = found.quantile(even) @ (even * (1 - even)) * (logits[1] - logits[0])
    is_whole = model.metrics["outcome"] in ("count", "binary")
    np.testing.assert_allclose(found.mean(), integral, rtol=0.01, atol=0.01 * (is_whole or draws.std(1).max()))
    assert is_whole == (kind in ("rare", "capped", "many", "words")) == (draws % 1 == 0).all()
    assert copy.deepcopy(model).predict(frame).equals(model.predict(frame))


@pytest.mark.parametrize(
    ("kind", "name", "head"),
    [
        ("positive", "linear", "normal"),
        ("costs", "mlp", "student_t"),
        ("rare", "linear", "negbin"),
        ("capped", "linear", "poisson"),
        ("many", "bernstein", "quantile"),
        ("words", "linear", "bernoulli"),
        ("rare", "dense", "negbin"),
        ("positive", "dense", "bernstein"),
        ("words", "dense", "bernoulli"),
    ],
)
def test_an_exported_model_predicts_the_same(kind, name, head, tmp_path):
    model, frame = trained(kind, name, 300, 0, f"head={head}")
    model.export(tmp_path / "m.onnx", [0.1, 0.97])
    quantiles, mean = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, model.encode(frame))
    expected = model.predict(frame, [0.1, 0.97])
    np.testing.assert_allclose(quantiles.reshape(-1, 2), expected["q0.1", "q0.97"], rtol=1e-3)
    np.testing.assert_allclose(mean.ravel(), expected["mean"], rtol=1e-3)


@pytest.mark.parametrize(("kind", "head"), [("costs", "student_t"), ("cut", "normal"), ("rare", "poisson")])
def test_the_engines_agree(kind, head):
    frame, keys = drawn(kind, 300, 0)
    plain, fused = (
        quick(frame, "linear", f"head={head}", f"engine={engine}", "guard=strict", features=["x"], **keys).predict(
            frame
        )
        for engine in ("plain", "fused")
    )
    np.testing.assert_allclose(fused["mean"], plain["mean"], rtol=0.03)
