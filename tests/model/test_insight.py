import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy.spatial.distance import pdist
from support.small_models import series, series_model, table, table_model

import ogive
from ogive.model.insight import shared_axes


@pytest.mark.slow
def test_importance_equals_shuffling_the_frame_itself():
    model, frame = table_model(), table(3000, seed=1)
    found = model.importance(frame)
    assert found["column"].to_list()[:2] == ["x", "group"]
    assert sorted(found["column"]) == ["colour", "gappy", "group", "when", "x"]
    before = model.evaluate(frame)["crps"]
    for column, rise, error in found.iter_rows():
        shuffles = (frame.with_columns(pl.col(column).shuffle(seed)) for seed in range(4))  # one is too noisy
        wanted = np.mean([model.evaluate(shuffled)["crps"] for shuffled in shuffles]) - before
        assert rise == pytest.approx(wanted, abs=5 * error + 1e-4)
        assert error < 0.05


def test_importance_of_a_pandas_frame_is_a_pandas_frame():
    found = table_model().importance(table().to_pandas(), sample=50)
    assert isinstance(found, pd.DataFrame)
    assert found.equals(table_model().importance(table(), sample=50).to_pandas())


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
def test_importance_for_series_covers_every_kind_of_input():
    found = series_model().importance(series(steps=150))
    assert set(found["column"]) == {"y", "when", "price", "offer", "visits", "sky", "size", "town"}
    assert found["column"][0] == "price"


def test_levels_with_one_effect_lie_together():
    found = table_model().embeddings("group")
    assert found.columns == ["level", "x1", "x2", "x3", "x4"]
    a, b, c, d = found.sort("level")["x1"]
    assert max(abs(a - b), abs(c - d)) < 0.3 * abs(a - c)


def test_shared_axes_keep_distances_however_the_members_are_turned():
    points = torch.randn(9, 3, generator=torch.Generator().manual_seed(0))
    spaces = [points, -points, points[:, [2, 0, 1]] + 5]
    np.testing.assert_allclose(pdist(shared_axes(spaces)), pdist(points), rtol=1e-4)


def test_a_members_vectors_are_those_of_the_column():
    layer = table_model()._targets.first.ensemble.members.networks[1].features.embeddings
    found = table_model().embeddings("colour", member=1)
    assert found["level"].to_list() == ["green", "red"]
    np.testing.assert_array_equal(found.drop("level"), layer(torch.tensor([[0, 1], [0, 2]]))[:, 4:].detach())


def test_embeddings_of_series_covariates():
    assert series_model().embeddings("town")["level"].to_list() == ["a", "b"]
    assert series_model().embeddings("offer")["level"].to_list() == ["half", "none"]


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda model: model.embeddings("grop"), 'Did you mean "group"'),
        (lambda model: model.embeddings("x"), "only categorical inputs"),
        (lambda model: model.embeddings("group", member=3), "from 0 to 2"),
        (lambda model: model.importance(table(1)), "two or more"),
        (lambda model: model.importance(table().drop("y")), 'no column "y"'),
        (lambda model: model.importance(table(), repeats=0), "repeats must be 1 or more"),
    ],
)
def test_mistakes(call, complaint):
    with pytest.raises(ogive.OgiveError, match=complaint):
        call(table_model())
