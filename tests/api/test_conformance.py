import itertools

import pytest
import torch
from support.small_jobs import SERIES_MODELS, TABLE_MODELS
from torch import nn

import ogive
from ogive.api import conformance
from ogive.cli import main
from ogive.plugin import registry


class Sound(ogive.TableModule):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.layer = nn.Linear(spec.numeric, head.width)

    def forward(self, batch):
        return self.layer(batch.numeric)


class Squeezes(Sound):
    def forward(self, batch):
        return self.layer(batch.numeric.squeeze())


class MixesRows(Sound):
    def forward(self, batch):
        return self.layer(batch.numeric - batch.numeric.mean(0))


class AlwaysRandom(Sound):
    def forward(self, batch):
        return self.layer(nn.functional.dropout(batch.numeric))


class Crosses(Sound):
    def quantiles(self, batch, levels):
        return super().quantiles(batch, levels).flip(-1)


class Unused(Sound):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.spare = nn.Parameter(torch.ones(2))


class RootOfZero(Sound):
    def forward(self, batch):
        return (super().forward(batch) * 0).sqrt()


class OneHeadOnly(Sound):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.layer = nn.Linear(spec.numeric, ogive.heads.Bernstein().width)


class Stray(Sound):
    def forward(self, batch):
        return super().forward(batch) + torch.zeros(self.head.width)


class Shares(Sound):
    common = nn.Parameter(torch.ones(1))

    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.layer.gain = self.common

    def forward(self, batch):
        return super().forward(batch) * self.layer.gain


class CountsInPython(Sound):
    calls = 0

    def forward(self, batch):
        self.calls += self.training
        return super().forward(batch) * (1 + self.training * self.calls)


class Forgets(Sound):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.register_buffer("mixing", torch.randn(spec.numeric), persistent=False)

    def forward(self, batch):
        return self.layer(batch.numeric * self.mixing)


@pytest.fixture
def register(monkeypatch):
    monkeypatch.setattr(registry, "_defined", dict(registry._defined) if registry.discover() else {})
    return ogive.register("candidate")


BUILT_IN = [*TABLE_MODELS, *SERIES_MODELS, "prior", "ft_transformer", "nhits", "patchtst", "tft"]


@pytest.mark.parametrize(
    "model", [model if model == "linear" else pytest.param(model, marks=pytest.mark.slow) for model in BUILT_IN]
)
def test_every_built_in_model_passes(model):
    others = [result.status for result in ogive.check(model) if result.status != "ok"]
    assert others == ["skipped"] * (model in ("prior", "nhits", "patchtst", "tft"))  # they give no labels


def test_the_list_of_built_in_models_is_whole():
    plugins = registry.discover().plugins
    shipped = {plugin.name for plugin in plugins if plugin.origin.startswith(str(registry.places.shipped("plugins")))}
    assert shipped == set(BUILT_IN)


@pytest.mark.parametrize(
    ("plugin", "check", "cause"),
    [
        (Squeezes, "shapes", "must return shape"),
        (MixesRows, "shapes", "depends on the other rows"),
        (AlwaysRandom, "shapes", "differently each time"),
        (Crosses, "shapes", "quantiles fall"),
        (Unused, "gradients", "no gradient reaches spare"),
        (RootOfZero, "gradients", "not finite for layer.weight"),
        (OneHeadOnly, "heads", "with head=point"),
        (Stray, "guard", "test_conformance.py"),
        (Shares, "members", "share layer.gain"),
        (CountsInPython, "engines", "engine"),
        (Forgets, "save and load", "predicts differently"),
    ],
)
def test_a_broken_plugin_fails_the_check_for_its_fault_and_none_before(register, plugin, check, cause):
    register(plugin)
    failure = next(itertools.dropwhile(lambda result: result.status == "ok", conformance.results_of("candidate")))
    assert (failure.check, failure.status) == (check, "failed")
    assert cause in failure.detail


def test_a_plugin_with_its_own_training_step_skips_what_cannot_apply(register):
    @register
    class Own(Sound):
        def training_step(self, batch, batch_idx=0):
            return super().training_step(batch, batch_idx)

    assert [result.check for result in ogive.check("candidate") if result.status != "ok"] == ["members", "engines"]


def test_a_failure_raises_in_python_and_sets_the_commands_status(register, capsys):
    register(MixesRows)
    with pytest.raises(ogive.OgiveError, match="fails 1 of 7 checks"):
        ogive.check("candidate")
    assert main(["check", "model=candidate"]) == 2
    assert "shapes: a row's prediction depends" in capsys.readouterr().err
    assert main(["check"]) == main(["check", "model=absent"]) == 2
    register(Sound)
    assert main(["check", "model=candidate"]) == 0


def test_a_plugin_that_needs_its_own_columns_is_told_how_to_give_them(register):
    class NeedsAge(Sound):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.age = spec.column("age")

    register(NeedsAge)
    with pytest.raises(ogive.OgiveError, match=r'(?s)"age".*add data\.path= and data\.target='):
        ogive.check("candidate")


def test_guard_strict_stops_a_run_before_it_trains(register, tmp_path, capsys):
    register(Stray)
    assert main(["train", "model=candidate", "guard=strict", f"out={tmp_path / 'run'}"]) == 2
    assert "torch.zeros(self.head.width)` makes a tensor on the CPU" in capsys.readouterr().err


def test_a_model_that_needs_a_longer_window_is_told_the_key_and_gets_the_window_of_its_defaults(register):
    class Long(ogive.SeriesModule):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.layer = nn.Conv1d(1, spec.horizon * head.width, 200)

        def forward(self, batch):
            return self.layer(batch.target.unsqueeze(1)).mean(-1).unflatten(-1, (self.spec.horizon, -1))

    register(Long)
    assert "data.lookback=21" in next(conformance.results_of("candidate")).detail
    ogive.register("candidate", defaults={"data.lookback": 200, "data.horizon": 90})(Long)
    assert next(conformance.results_of("candidate")).status == "ok"
