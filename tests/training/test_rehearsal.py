"""Every way of running trains the network that is in the plugin's file, or declines with a reason."""

import math
import random
import types

import numpy as np
import pytest
import torch
from support import recorded_graphs
from support.slow_cases import slow
from support.training import STEPS, Net, assert_same, by_hand, trained
from torch import nn
from torch.utils.checkpoint import checkpoint

import ogive
from ogive.system import console, torch_private
from ogive.training import engine_choice, large_tables, runners


class Shared(Net):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.again, self.stack, self.tied = self.middle, nn.ModuleList([self.middle] * 2), nn.Linear(6, 6)
        self.tied.weight = self.middle.weight

    def hidden(self, batch):
        return self.tied(self.stack[1](self.again(super().hidden(batch)))).tanh()


class Rebinds(Net):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.register_buffer("mean", torch.zeros(6))

    def hidden(self, batch):
        hidden = super().hidden(batch)
        if self.training:
            self.mean = 0.9 * self.mean + 0.1 * hidden.detach().mean(0)
        return hidden - self.mean


class Padded(Net):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.table = nn.Embedding(3, 6, padding_idx=0)

    def hidden(self, batch):
        return super().hidden(batch) + self.table(batch.categorical[:, 0])


class Spare(Net):
    def hidden(self, batch):
        with torch.no_grad():
            fixed = self.first(batch.numeric).tanh()
        return self.middle(fixed)


class WarmsUp(Net):
    def loss(self, batch, target):
        share, size = min(1.0, self.global_step / 8), self.hidden(batch).square().mean()
        self.log_dict({"share": share, "size": size})
        return super().loss(batch, target) * (1 + 0.5**self.current_epoch) + share * size


class Recurrent(Net):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.lstm, self.gru = nn.LSTM(1, 3, 2, bidirectional=True), nn.GRU(6, 6, bias=False, batch_first=True)

    def hidden(self, batch):
        return self.gru(self.lstm(batch.numeric.t().unsqueeze(-1))[0].transpose(0, 1))[1][0]


class SetsData(Net):
    def hidden(self, batch):
        if self.training:
            self.middle.weight.data = self.middle.weight.data.clamp(-0.3, 0.3)
        return super().hidden(batch)


class Hooked(Net):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.middle.weight.register_hook(lambda gradient: gradient.tril())


class Counts(Net):
    calls = 0

    def hidden(self, batch):
        self.calls += self.training
        return super().hidden(batch) * (1 + (self.training and self.calls > 8))


class Unlike(Net):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.gain = torch.rand(6)

    def hidden(self, batch):
        return super().hidden(batch) * self.gain


class Reenters(Net):
    def hidden(self, batch):
        return checkpoint(self.middle, self.first(batch.numeric), use_reentrant=True).tanh()


class Decays(Net):
    def loss(self, batch, target):
        return super().loss(batch, target) * math.exp(-self.global_step / 9)


class RebindsLate(Rebinds):
    def hidden(self, batch):
        return super().hidden(batch) if self.global_step > 6 else Net.hidden(self, batch)


class KeepsFrozen(Net):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.norm = nn.BatchNorm1d(6).eval()

    def hidden(self, batch):
        return self.norm(super().hidden(batch))


class HooksLate(Net):
    def hidden(self, batch):
        hidden = super().hidden(batch)
        if hidden.requires_grad and self.global_step > 6:
            hidden.register_hook(lambda gradient: -gradient)
        return hidden


class SwitchesLate(Net):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.act, self.state = nn.LeakyReLU(0.1), types.SimpleNamespace(gain=1.0)

    def hidden(self, batch):
        if self.training and self.global_step == 6:
            self.act.negative_slope, self.state.gain = 0.9, 2.0
        return self.act(super().hidden(batch)) * self.state.gain


class Awkward(KeepsFrozen, Rebinds, Padded, Shared, Spare):
    """Five plugins in one, since each that is fused costs a compilation."""


FUSABLE = [RebindsLate, KeepsFrozen, HooksLate, Shared, Rebinds, Padded, Spare, WarmsUp, Recurrent]
NOT_FUSABLE = {
    SetsData: r"\.data",
    Hooked: "gradient hooks of middle.weight",
    Counts: "changes self.calls in Python",
    SwitchesLate: "self.state.gain, self.act.negative_slope in Python",
    Reenters: "use_reentrant",
    Unlike: "is not what eager torch makes it",
    Decays: "global_step or current_epoch as a Python number",
}


def capture_graphs(monkeypatch):
    recorded_graphs.install(monkeypatch)
    monkeypatch.setattr(runners, "_GRAPH_STEPS", 2)  # quick to capture, and short enough to be replayed in an epoch


@pytest.mark.parametrize("plugin", [*FUSABLE, *NOT_FUSABLE])
def test_the_plain_engine_trains_what_the_file_says(plugin):
    assert_same(trained(plugin, "plain")[0], by_hand(plugin))


@pytest.mark.parametrize("way", ["compiled", "captured"])
@pytest.mark.parametrize("plugin", [Awkward, WarmsUp, slow(RebindsLate), slow(HooksLate), slow(Recurrent)])
def test_the_fused_engine_does_too(plugin, way, monkeypatch, capsys):
    if way == "captured":
        capture_graphs(monkeypatch)
    with console.talkative():
        found = trained(plugin, "fused")[0]
    assert_same(found, by_hand(plugin))
    assert ("one after another" in capsys.readouterr().err) == ((plugin, way) == (HooksLate, "captured"))
    assert not any("flatten_parameters" in vars(layer) for layer in found[0].modules())


@pytest.mark.parametrize(("plugin", "reason"), NOT_FUSABLE.items())
def test_or_it_declines_with_the_reason(plugin, reason, monkeypatch):
    with pytest.raises(ogive.OgiveError, match=f"the fused engine cannot run: .*{reason}"):
        trained(plugin, "fused")
    monkeypatch.setattr(engine_choice, "WORTH_COMPILING", 0)
    found, training, warned = trained(plugin, "auto")
    assert (training.engine, "on the plain engine" in warned) == ("plain", True)
    assert_same(found, by_hand(plugin))


@pytest.mark.parametrize("source", ["random", "numpy.random", "self.luck"])
def test_a_draw_outside_torch_is_not_compiled_away_and_repeats_with_the_seed(source):
    class SkipsALayer(Net):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.luck = np.random.default_rng(0)

        def hidden(self, batch):
            draw = {"random": random.random, "numpy.random": np.random.random, "self.luck": self.luck.random}[source]
            return super().hidden(batch) * (1 + 1e-3 * draw() if self.training else 1)

    with pytest.raises(ogive.OgiveError, match=f"draws from {source},"):
        trained(SkipsALayer, "fused")
    before = random.getstate()
    one, other = (trained(SkipsALayer, "plain")[0][0].state_dict() for _ in range(2))
    torch.testing.assert_close(one, other, rtol=0, atol=0)
    assert random.getstate() == before


def test_so_is_a_draw_from_a_new_generator():
    class Fresh(Net):
        def hidden(self, batch):
            return super().hidden(batch) * (np.random.default_rng().random() < 0.9999)

    with pytest.raises(ogive.OgiveError, match="default_rng"):
        trained(Fresh, "fused")


def test_weights_that_are_viewed_as_complex_numbers_fuse_wherever_they_lie():
    class Filters(Net):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.odd, self.gains = nn.Parameter(torch.ones(3)), nn.Parameter(torch.randn(4, 2))

        def hidden(self, batch):
            spectrum = torch.fft.rfft(super().hidden(batch)) * torch.view_as_complex(self.gains)
            return torch.fft.irfft(spectrum) * self.odd.mean()

    assert_same(trained(Filters, "fused", val=0.2)[0], trained(Filters, "plain", val=0.2)[0])


def test_dropout_between_recurrent_layers_and_under_a_checkpoint_passes_the_rehearsal():
    class Drops(Net):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.lstm = nn.LSTM(1, 6, 2, batch_first=True, dropout=0.4)
            self.block = nn.Sequential(nn.Linear(6, 6), nn.Dropout(0.4), nn.Tanh(), self.middle)

        def hidden(self, batch):
            return checkpoint(self.block, self.lstm(batch.numeric.unsqueeze(-1))[0][:, -1], use_reentrant=False)

    assert trained(Drops, "fused")[1].engine == "fused"


def test_large_tables_take_one_step_together_and_equal_the_loop(monkeypatch, capsys):
    class Wide(Net):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.table = nn.Embedding(3, 6)

        def hidden(self, batch):
            codes = batch.categorical[:, 0]
            return super().hidden(batch) * self.table(codes) + self.table(2 - codes)

    monkeypatch.setattr(large_tables, "_LARGE_TABLE", 2)
    recipe = {"name": "adamw", "clip": 0.5, "eps": 1e-3}
    expected = trained(Wide, "plain", 3, recipe=recipe)[0]
    capture_graphs(monkeypatch)
    with console.talkative():
        assert_same(trained(Wide, "fused", 3, recipe=recipe)[0], expected)
    assert "one after another" not in capsys.readouterr().err


@pytest.mark.parametrize("engine", ["plain", "fused"])
def test_what_a_member_logs_is_averaged_over_its_steps(engine):
    history = trained(WarmsUp, engine, val=0.2)[1].history  # of 4 steps an epoch
    assert [row["share"] for row in history] == pytest.approx([1.5 / 8, 5.5 / 8, 1, 1])
    assert {row["val/share"] for row in history} == {1} and all(0 < row["size"] < 1 for row in history)


def network_of(names, padding):
    """A few ordinary parts in a row, after a table with that padding row."""

    class Scales(nn.Module):
        def __init__(self, in_place):
            super().__init__()
            self.register_buffer("scale", torch.ones(6))
            self.in_place = in_place

        def forward(self, x):
            if self.training and self.in_place:
                self.scale.lerp_(x.detach().abs().mean(0) + 1, 0.2)
            elif self.training:
                self.scale = 0.8 * self.scale + 0.2 * (x.detach().abs().mean(0) + 1)
            return x / self.scale.clone()

    def hooked(layer, kind):
        if kind == "forward":
            layer.register_forward_hook(lambda _, __, out: 0.5 * out)
        elif kind == "backward":
            layer.register_full_backward_hook(lambda _, gradients, __: (0.5 * gradients[0],))
        else:
            layer.weight.register_hook(lambda gradient: gradient.clamp(-0.01, 0.01))
        return layer

    makers = {
        "again": lambda net: net.middle,
        "batch": lambda net: nn.BatchNorm1d(6),
        "layer": lambda net: nn.LayerNorm(6),
        "in place": lambda net: nn.Sequential(nn.Linear(6, 6), nn.SiLU(inplace=True)),
        "buffer": lambda net: Scales(True),
        "rebound": lambda net: Scales(False),
        "norm": lambda net: nn.utils.parametrizations.weight_norm(nn.Linear(6, 6)),
        "spectral": lambda net: nn.utils.parametrizations.spectral_norm(nn.Linear(6, 6)),
        "frozen": lambda net: nn.Linear(6, 6).requires_grad_(False),
    } | {kind: lambda net, kind=kind: hooked(nn.Linear(6, 6), kind) for kind in ("forward", "backward", "gradient")}

    class Chain(Net):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.table, self.parts = nn.Embedding(3, 6, padding), nn.Sequential(*(makers[name](self) for name in names))

        def hidden(self, batch):
            return self.parts(super().hidden(batch) + self.table(batch.categorical[:, 0])).tanh()

    return Chain


@pytest.mark.parametrize(
    ("names", "padding"),
    [
        (["batch", "spectral", "rebound", "in place", "backward", "again"], -1),
        slow(["forward", "norm", "buffer", "frozen", "layer"], 0),
        slow(["again", "frozen", "backward", "buffer", "norm", "batch"], None),
        slow(["layer", "in place", "spectral", "forward", "rebound"], None),
        slow(["gradient"], None),
    ],
    ids=str,
)
def test_chains_of_ordinary_parts_agree_with_eager_torch_or_are_declined(names, padding, monkeypatch):
    plugin = network_of(names, padding)
    expected = by_hand(plugin)
    assert_same(trained(plugin, "plain")[0], expected)
    for way in ("compiled", "captured"):
        if way == "captured":
            capture_graphs(monkeypatch)
        if "gradient" in names:
            with pytest.raises(ogive.OgiveError, match="gradient hooks"):
                trained(plugin, "fused")
        else:
            assert_same(trained(plugin, "fused")[0], expected)


def test_a_loss_that_is_never_finite_is_not_blamed_on_the_rate():
    class Logs(Net):
        def loss(self, batch, target):
            return (target - self(batch)[:, 0]).log()

    class Roots(Net):
        def hidden(self, batch):
            return (0 * super().hidden(batch)).sqrt()

    with pytest.raises(ogive.OgiveError, match="the loss of Logs is nan before any training"):
        trained(Logs, "auto")
    with pytest.raises(ogive.OgiveError, match=r"the gradient of first\.weight, .* before any training"):
        trained(Roots, "auto")


def test_layers_in_a_plain_list_are_refused():
    class Listed(Net):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.more = [nn.Linear(6, 6)]

        def hidden(self, batch):
            return self.more[0](super().hidden(batch))

    with pytest.raises(ogive.OgiveError, match=r"keeps weights in self\.more.*nn\.ModuleList"):
        trained(Listed, "auto")


def test_a_torch_without_a_private_name_loses_only_the_fused_engine(monkeypatch):
    monkeypatch.delattr(torch_private.torch._C, "_dispatch_has_kernel_for_dispatch_key")
    monkeypatch.setattr(engine_choice, "WORTH_COMPILING", 0)
    _, training, warned = trained(Net, "auto")
    assert (training.engine, training.steps, "_dispatch_has_kernel" in warned) == ("plain", STEPS, True)
