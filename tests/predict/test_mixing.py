"""Known answers for the weighting of variants, the widening of forecasts and the prediction itself."""

import numpy as np
import pytest
import torch
from support.held_out import held_out
from support.small_models import table, table_model

import ogive
from ogive.data import source_of
from ogive.native import compile_step
from ogive.predict import Calibration, grid, stacking

NORMAL = torch.special.ndtri(grid.LEVELS).float()


def shares(*shifts, weight=1.0, lower=-torch.inf):
    """Of variants that predict a standard normal target with these biases."""
    target = torch.special.ndtri((torch.arange(2000) + 0.5) / 2000).unsqueeze(1).clamp(min=lower)
    variants = [(NORMAL + shift).expand(2000, 1, -1)[..., stacking.JUDGED_AT] for shift in shifts]
    return stacking.shares(
        stacking.Contest(variants, lambda knots: stacking.pinball(knots, held_out(knots, target, weight, lower)))
    )


def test_the_right_variant_takes_every_pick_and_the_others_keep_their_half():
    assert shares(3.0, 0.0, 2.0) == pytest.approx([0.5 / 13.5, 12.5 / 13.5, 0.5 / 13.5])


def test_opposite_biases_are_weighted_so_that_they_cancel():
    assert shares(1.0, -3.0) == pytest.approx([0.75, 0.25], abs=0.5 / 13)


def test_rows_of_weight_zero_have_no_say():
    weight = (torch.arange(2000) % 2).float().unsqueeze(1)
    assert shares(0.0, torch.tensor(2.0), weight=weight) == shares(0.0, 2.0)
    assert shares(5 * (1 - weight).unsqueeze(-1), 1.0, weight=weight) == pytest.approx([12.5 / 13, 0.5 / 13])


def test_forecasts_keep_little_of_a_narrowing_and_gain_a_margin():
    offsets = (2 + NORMAL).unsqueeze(0)
    fitted = Calibration(torch.tensor([[0.5, 1.0]]), torch.tensor([[2.0, 0.1]]), offsets)
    widened = fitted.widened(torch.ones(100, 6))  # 100 whole forecasts give a margin of 1.5 / 10
    np.testing.assert_allclose(widened.below, [[1.15 * 0.5**0.3, 1.15]], rtol=1e-6)
    np.testing.assert_allclose(widened.above, [[2.3, 1.15 * 0.1**0.3]], rtol=1e-6)
    np.testing.assert_allclose(widened.offsets[0], 2 + 1.15 * NORMAL, atol=1e-5)
    assert fitted.widened(torch.ones(1, 6)).above[0, 0] == pytest.approx(2 * 1.75)  # the margin has a limit


def test_thin_evidence_moves_a_factor_less_than_ample_evidence():
    def factor(rows):
        target = 0.5 * torch.special.ndtri((torch.arange(rows) + 0.5) / rows).unsqueeze(1)
        return float(Calibration.fit(held_out(NORMAL.expand(rows, 1, -1), target)).above[0, 0])

    assert factor(5000) == pytest.approx(0.5, rel=0.03)
    assert 0.55 < factor(4) < 1


def test_the_prediction_compiles_as_it_is():
    ensemble, codec = table_model()._targets.first.ensemble, table_model()._codec
    source = source_of(codec, codec.to_predict(codec.read(table(8))).arrays)

    @torch.no_grad()
    def predict(own, shared, each):
        own["knots"].copy_(ensemble(source.holding(shared).gather(each["index"]).inputs))

    own, each = {"knots": torch.zeros(1, 8, len(grid.LEVELS))}, {"index": torch.arange(8).view(1, 1, 8)}
    compile_step(predict, own, source.tensors, each).run(own, source.tensors, each)
    found = ogive.Distribution(codec.scaling.restore(own["knots"][0].double()))
    np.testing.assert_allclose(found.mean(), table_model().predict(table(8))["mean"], atol=1e-4)
