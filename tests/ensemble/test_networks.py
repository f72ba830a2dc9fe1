"""Eager and compiled prediction both give what a loop over the members gives."""

import warnings

import pytest
import torch
from support.small_models import series, series_model, table, table_model
from support.training import Net, data, members_of

import ogive
from ogive import native
from ogive.ensemble import Member, Members, networks

SHARES = [0.5, 0.2, 0.3]


class Branching(Net):
    def forward(self, batch):
        return super().forward(batch) * (2 if float(batch.numeric[0, 0]) > 1e9 else 1)


@pytest.fixture
def programs(monkeypatch):
    ran, run = [], native.Program.run
    monkeypatch.setattr(native.Program, "run", lambda *given, **keys: ran.append(1) or run(*given, **keys))
    return ran


@torch.no_grad()
@pytest.mark.parametrize("plugin", [Net, Branching])
@pytest.mark.parametrize(("rows", "outputs"), [(1, 1), (100, 100), (1, 10**6), (131, 10**6)])
def test_each_way_gives_the_weighted_average_and_none_gives_way_in_silence(plugin, rows, outputs, programs):
    built, inputs = members_of(plugin, 3), data().source.gather(torch.arange(rows)).inputs
    members = Members([Member(each, 0, place) for place, each in enumerate(built)], (0, 0), dict(enumerate(SHARES)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ogive.OgiveWarning)
        predicted = members.predictor(outputs)(inputs)
    expected = sum(share * network(inputs) for network, share in zip(built, SHARES, strict=True))
    torch.testing.assert_close(predicted[:, :1], expected)
    assert bool(programs) == (outputs == 10**6 and plugin is Net)
    has_given_way = plugin is Branching and outputs == 10**6
    assert any("one network at a time" in str(each.message) for each in caught) == has_given_way


@pytest.mark.parametrize(
    ("made", "frame"),
    [(table_model, table(300, 1)), pytest.param(series_model, series(ahead=3), marks=pytest.mark.slow)],
)
def test_a_model_predicts_the_same_through_the_compiler(made, frame, programs, monkeypatch):
    eager = made().predict(frame)
    assert not programs
    monkeypatch.setattr(networks, "_WORTH_COMPILING", {"table": 0, "series": 0})
    compiled, names = made().predict(frame), ["mean", "q0.05", "q0.95"]
    assert programs
    torch.testing.assert_close(compiled[names].to_torch(), eager[names].to_torch(), rtol=1e-4, atol=1e-4)
