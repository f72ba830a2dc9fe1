"""A new kind of component is one class and one line in the list of kinds."""

import json

import numpy as np
import pytest
import torch
from support.small_models import quick, table
from torch import nn

import ogive
from ogive.ensemble import KINDS, Component
from ogive.predict import grid


class LeastSquares(Component):
    """A straight line through the first numeric input, with normal errors."""

    kind = "least_squares"

    def __init__(self, numbers, by_fold=None):
        self.module, self._by_fold = nn.Module(), by_fold
        self.module.register_buffer("numbers", numbers)

    @classmethod
    def fit(cls, run):
        def line(rows):
            batch = run.data.source.gather(rows)
            x, y = batch.inputs.numeric[:, 0].numpy(), batch.target.numpy()
            slope, intercept = np.polyfit(x, y, 1)
            return torch.tensor([slope, intercept, np.std(y - slope * x - intercept)], dtype=torch.float32)

        rows = torch.from_numpy(run.data.rows.copy())
        return cls(line(rows), {fold.numbers: line(rows[~torch.isin(rows, fold.held_out)]) for fold in run.folds})

    @classmethod
    def untrained(cls, blueprint, spec, settings):
        return cls(torch.zeros(3))

    def __call__(self, inputs):
        slope, intercept, deviation = self.module.numbers
        return slope * inputs.numeric[:, :1] + intercept + deviation * grid.SCORES

    def without(self, fold):
        return LeastSquares(self._by_fold[fold.numbers])


@pytest.fixture
def with_toy():
    KINDS.append(LeastSquares)
    yield
    KINDS.remove(LeastSquares)


def test_a_toy_component_is_trained_weighted_saved_exported_and_reported(with_toy, tmp_path):
    frame, fresh = table().select("x", "y"), table(300, seed=1)
    model = quick(
        frame, "bernstein", "optim.lr=1e-6", "floor=false", steps=1, out=tmp_path / "run"
    )  # the members learn nothing

    components = json.loads((tmp_path / "run" / "model" / "model.json").read_text())["components"]
    weights = {component["kind"]: component["weight"] for component in components}
    assert weights["least_squares"] > 0.8
    assert "Least squares" in (tmp_path / "run" / "report.html").read_text()
    predicted = model.predict(fresh)
    assert np.abs(predicted["mean"] - (3 * fresh["x"] + 1)).mean() < 0.3  # half of the groups add 2

    assert ogive.load(tmp_path / "run").predict(fresh).equals(predicted)
    model.export(tmp_path / "model.onnx")
    np.testing.assert_allclose(ogive.runtime.load(tmp_path / "model.onnx").predict(fresh), predicted, atol=1e-4)


def test_a_model_with_an_unknown_component_is_refused(with_toy, tmp_path, monkeypatch):
    quick(table().select("x", "y"), "bernstein", "optim.lr=1e-6", steps=1).save(tmp_path)
    monkeypatch.setattr(LeastSquares, "kind", "another")
    with pytest.raises(ogive.OgiveError, match="components are not ones that this Ogive has"):
        ogive.load(tmp_path)
