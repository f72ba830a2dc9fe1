"""The components that move the networks' centre: boosted trees and kernel ridge regression."""

import numpy as np
import polars as pl
import pytest
import torch
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge
from support.small_models import quick, table

import ogive
from ogive.api.model import targets_of
from ogive.ensemble import boosting, kernel
from ogive.ensemble.centres import CentreModule
from ogive.predict import has_spread
from ogive.scoring.regression import Response


def stepped(rows, seed=0):
    """A frame of inputs, and a signal that is 4 in one corner and 0 elsewhere."""
    random = np.random.default_rng(seed)
    frame = pl.DataFrame({"a": random.normal(size=rows), "b": random.normal(size=rows)})
    frame = frame.with_columns(kind=random.choice(list("uvw"), rows))
    return frame, frame.select(4 * ((pl.col("a") > 0.3) & (pl.col("kind") == "v"))).to_series().to_numpy(), random


def weights_of(model):
    ensemble = targets_of(model).first.ensemble
    return {component.kind: weight for component, weight in zip(ensemble.components, ensemble.weights, strict=True)}


def test_a_tree_finds_the_exact_step_and_its_newton_steps():
    x = torch.linspace(0, 1, 200).unsqueeze(1)
    response = Response((x[:, 0] > 0.333).double(), torch.ones(200).double())
    model = boosting.boost(boosting.Binned.of(x), response, torch.arange(200) % 5 == 0, 100, seed=0)
    assert model.edges[0, 0] == pytest.approx(0.333, abs=0.011)
    leaf = ((x[:, model.columns] > model.edges) * 2 ** torch.arange(boosting.DEPTH)).sum(-1)
    predicted = model.constant + model.leaves[torch.arange(len(model.leaves)), leaf].sum(1)
    assert (predicted[:, 0] - response.values).abs().median() < 0.01


def test_a_fold_of_the_kernel_is_a_ridge_regression_without_its_rows():
    random = np.random.default_rng(0)
    x = torch.tensor(random.normal(size=(120, 2)), dtype=torch.float32)
    y, is_held = (x[:, 0].sin() + x[:, 1]).double(), torch.arange(120) < 20
    run = type("Run", (), {"trained_for": (0, 0), "data": type("Data", (), {"independent": 120})})
    empty = CentreModule(ogive.Spec(numeric=2), 1, 1)
    fold, _ = kernel.Kernel._learn(x, [Response(y, torch.ones(120).double())], [is_held], empty, run)
    points = fold["anchors"]
    ours = (kernel._kernel(points[:20], points) @ fold["coefficients"])[:, 0]
    reference = KernelRidge(np.exp(-1.5), kernel=Matern(nu=0.5)).fit(points[20:], (y - y.mean())[20:])
    assert np.corrcoef(ours, reference.predict(points[:20]))[0, 1] > 0.9999
    assert fold["coefficients"][:20].abs().max() < 1e-4


@pytest.mark.parametrize("outcome", ["real", "zeros", "count", "classes"])
def test_they_make_up_for_a_weak_network_and_are_saved_and_exported(outcome, tmp_path):
    frame, signal, random = stepped(800)
    y = {
        "real": signal + 0.1 * random.normal(size=800),
        "zeros": np.exp(signal / 2 + 0.1 * random.normal(size=800)) * (frame["b"].to_numpy() > -0.5),
        "count": random.poisson(np.exp(signal / 2)),
        "classes": np.where(signal > 0, "corner", np.where(frame["b"] > 0, "up", "down")),
    }[outcome]
    keys = ["model.hidden=[2]", "model.periodic=0", "optim.lr=0.002", "data.batch_size=64", "floor=false"]
    alone, mixed = (
        quick(frame.with_columns(y=y), "bernstein", *keys, *more, steps=100, members=1)
        for more in (["boosted_trees=false", "kernel_ridge=false"], [])
    )
    assert weights_of(alone) == {"members": 1} and weights_of(mixed)["members"] < 0.5
    assert mixed.metrics["test/crps"] < 0.8 * alone.metrics["test/crps"]

    mixed.save(tmp_path / "saved")
    mixed.export(tmp_path / "model.onnx")
    new = stepped(50, seed=1)[0]
    assert ogive.load(tmp_path / "saved").predict(new).equals(mixed.predict(new))
    served, ours = (
        x.predict(new, []).select(pl.selectors.float()) for x in (ogive.runtime.load(tmp_path / "model.onnx"), mixed)
    )
    np.testing.assert_allclose(served.to_numpy(), ours.to_numpy(), rtol=1e-3, atol=1e-4)


def test_two_peaks_get_a_finer_quantile_function():
    random = np.random.default_rng(0)
    x = random.normal(size=600)
    one, two = (pl.DataFrame({"x": x, "y": random.lognormal(gap * (x > 0.5), 1 / (1 + gap))}) for gap in (0, 4))
    degrees = [targets_of(quick(y, "bernstein", steps=1)).first.blueprint.head_arguments["degree"] for y in (one, two)]
    assert degrees == [12, 40]


def test_the_floors_beside_a_point_model_are_points_too():
    """A floor with a spread would win weight for that alone, and pull the centre towards a straight line."""
    nearly_a_point = torch.full((1, 53), 1.7).index_add(1, torch.tensor([52]), torch.tensor([[2e-7]]))
    assert not has_spread(nearly_a_point) and has_spread(1e-3 * torch.arange(53.0)[None])
    model = quick(table(100), "linear", "head=point", "floor=true", steps=2, members=7)
    floors = targets_of(model).first.ensemble.components[1:]
    assert floors and all(floor.module.intercept.unique().numel() == 1 for floor in floors)
