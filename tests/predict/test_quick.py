"""Each quick way gives what a loop over the members gives."""

import pytest
import torch
from support.small_models import series, series_model, table, table_model
from support.training import Net, data, members_of

from ogive import native
from ogive.predict import Forecaster, quick


def by_hand(members, inputs, shares):
    return sum(share * member(inputs) for member, share in zip(members, shares, strict=True)) / sum(shares)


class Branching(Net):
    def forward(self, batch):
        return super().forward(batch) * (2 if float(batch.numeric[0, 0]) > 1e9 else 1)


class Reading(Net):
    def forward(self, batch):
        return super().forward(batch) + batch.numeric.tolist()[0][0]


class Masking(Net):
    def forward(self, batch):
        return super().forward(batch) + len(batch.numeric[batch.numeric > 0])


@torch.no_grad()
@pytest.mark.parametrize("plugin", [Net, Branching, Reading, Masking])
def test_row_after_row_gives_each_its_own_answer_and_the_same_bits_as_at_first(plugin):
    members, rows = members_of(plugin, 3), [data().source.gather(torch.tensor([at])).inputs for at in range(12)]
    way = Forecaster(members).quick(members)
    found = [way(row, 1) for row in [*rows, rows[0]]]
    torch.testing.assert_close([each[:, :1] for each in found[:-1]], [by_hand(members, row, [1] * 3) for row in rows])
    assert found[0].equal(found[-1])


@pytest.fixture
def programs(monkeypatch):
    ran, run = [], native.Program.run
    monkeypatch.setattr(native.Program, "run", lambda *given, **keys: ran.append(1) or run(*given, **keys))
    return ran


@torch.no_grad()
@pytest.mark.parametrize("plugin", [Net, Branching])
@pytest.mark.parametrize(("rows", "outputs"), [(1, 1), (30, 30), (100, 100), (1, 10**6), (131, 10**6)])
def test_every_way_gives_the_weighted_average(plugin, rows, outputs, programs):
    members, inputs = members_of(plugin, 3), data().source.gather(torch.arange(rows)).inputs
    found = Forecaster(members).quick(members, [0.5, 0.2, 0.3])(inputs, outputs)
    torch.testing.assert_close(found[:, :1], by_hand(members, inputs, [0.5, 0.2, 0.3]))
    assert bool(programs) == (plugin is Net and outputs == 10**6)


@pytest.mark.parametrize(("made", "frame"), [(table_model, table(300, 1)), (series_model, series(ahead=3))])
def test_a_model_predicts_the_same_through_the_compiler(made, frame, programs, monkeypatch):
    eager = made().predict(frame)
    assert not programs
    monkeypatch.setattr(quick, "_WORTH_COMPILING", {"table": 0, "series": 0})
    compiled, names = made().predict(frame), ["mean", "q0.05", "q0.95"]
    assert programs
    torch.testing.assert_close(compiled[names].to_torch(), eager[names].to_torch(), rtol=1e-4, atol=1e-4)
