"""What `vary` does, against independent calculations."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ogive.core import Rows, Spec, Windows
from ogive.nn import SeriesDecoder, TableNet

# The highest typical frequency, the octaves below it, the periodic embeddings' weight, the gain and the sharpness
TABLE_VARIANTS = pytest.mark.parametrize(
    ("variant", "frequency", "octaves", "periodic", "gain", "sharpness"),
    [(0, 3, 3, 1, 1, 2), (1, 0.15, 0, 1, 0.5, 1), (2, 20, 4.5, 2, 1, 8)],
)
FLEXIBLE, CAUTIOUS = 0, 1
SPEC = Spec(lookback=28, horizon=7, seasons=(7,), examples=2500, static=Spec(numeric=1))


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def scrambled(net):
    with torch.no_grad():
        for parameter in net.parameters():
            parameter.normal_(0, 0.2)
    return net.eval()


@TABLE_VARIANTS
def test_a_table_variant_draws_its_frequencies_and_weights(variant, frequency, octaves, periodic, gain, sharpness):
    net = TableNet(Spec(numeric=2000), 1, hidden=[8])
    net.vary(variant)
    # The frequencies are normal, times 2 to a uniform power. So the mean of their squares is an integral.
    mean_square = (1 - 4**-octaves) / (octaves * math.log(4)) if octaves else 1
    cycles = net.frequencies / (2 * math.pi)
    assert cycles.square().mean().item() == pytest.approx(frequency**2 * mean_square, rel=0.05)
    weight = net.layers[0].weight
    assert gain * weight.abs().max().item() == pytest.approx(2 / math.sqrt(weight.shape[1]), rel=0.001)


@TABLE_VARIANTS
def test_a_table_variant_computes_its_formula(variant, frequency, octaves, periodic, gain, sharpness):
    net = scrambled(TableNet(Spec(numeric=1), 2, hidden=[5]))
    net.vary(variant)
    w = {name: value.double().numpy() for name, value in net.state_dict().items()}
    x = np.linspace(-6, 6, 9)[:, None]
    clipped = x / np.sqrt(1 + x**2 / 9)
    waves = np.cos(clipped * (w["frequencies"] + w["frequency_offsets"])[0] + w["phases"][0])
    inputs = np.hstack([clipped, periodic * waves @ w["mix"][0]]) * (1 + 5 * w["input_scales"])
    z = gain * inputs @ w["layers.0.weight"].T + w["layers.0.bias"]
    expected = z / (1 + np.exp(-sharpness * z)) @ w["output.weight"].T + w["output.bias"] + x @ w["linear"]
    found = net(Rows(torch.tensor(x).float(), torch.zeros(9, 0).long()))
    np.testing.assert_allclose(found.detach(), expected, atol=1e-3)


def windows(target):
    def rows(*shape, numeric=0):
        return Rows(torch.zeros(*shape, numeric), torch.zeros(*shape, 0).long())

    count, ones = len(target), torch.ones(len(target))
    covariates = rows(count, 28), rows(count, 35), rows(count, numeric=1)
    return Windows(target, torch.ones_like(target), *covariates, -math.inf * ones, math.inf * ones, 0 * ones, ones)


def decoder(variant):
    net = scrambled(SeriesDecoder(SPEC, 4, 3))
    net.vary(variant)
    return net


@pytest.mark.parametrize("variant", [FLEXIBLE, CAUTIOUS])
def test_an_untrained_decoder_repeats_the_cycle_and_most_of_a_change_in_level(variant):
    net = SeriesDecoder(SPEC, 4, 3).eval()
    net.vary(variant)
    week = torch.tensor([0.0, 1, -1, 0.5, 0.25, -0.5, 0.75])
    target = torch.stack([week.repeat(4), torch.cat([week.repeat(3), week + 1])])
    median = net(windows(target), torch.randn(2, 1, 4))[..., 0]
    # The mean of four weeks has a quarter of the rise. Three of them have an earlier week to show the whole rise.
    assert_close(median, torch.stack([week, week + 1 / 4 + 0.7 * 3 / 4]))


@pytest.mark.parametrize("variant", [FLEXIBLE, CAUTIOUS])
def test_only_the_flexible_decoder_reads_the_states_and_what_tells_series_apart(variant):
    net, batch, states = decoder(variant), windows(torch.randn(5, 28)), torch.randn(5, 2, 4)
    static = batch.static._replace(numeric=torch.ones(5, 1))
    others = [net(batch, -states), net(batch._replace(static=static), states)]
    others += [net(batch._replace(center=batch.center + 1), states), net.train()(batch, states)]
    assert [torch.equal(other, net.eval()(batch, states)) for other in others] == [variant == CAUTIOUS] * 4


@pytest.mark.parametrize(("variant", "median", "spread"), [(FLEXIBLE, 0.3, 1), (CAUTIOUS, 0, 0.1)])
def test_a_variant_takes_its_share_of_the_networks_correction(variant, median, spread):
    net, batch, states = decoder(variant), windows(torch.randn(5, 28)), torch.randn(5, 2, 4)
    before = net(batch, states)
    net.net.last.bias.data[:3] += 1
    assert_close(net(batch, states) - before, torch.tensor([median, spread, spread]).expand(5, 7, 3))


@pytest.mark.parametrize(("variant", "share"), [(FLEXIBLE, 0.1), (CAUTIOUS, 0)])
def test_autoregression_is_shrunk_by_the_variant_and_by_the_count_of_examples(variant, share):
    net, batch, states = decoder(variant), windows(torch.randn(5, 28)), torch.randn(5, 2, 4)
    before = net(batch, states)
    net.net.autoregression.data[:, -1] += 1
    expected = share * math.sqrt(2500 / 10_000) * batch.target[:, -1:].expand(5, 7)
    assert_close((net(batch, states) - before)[..., 0], expected)


def test_with_a_label_at_every_step_there_is_one_variant():
    net = SeriesDecoder(Spec(lookback=8), 4, 3)
    states = torch.randn(2, 8, 4)
    before = net(None, states)
    net.vary(0)
    assert net.variants == 1
    assert torch.equal(net(None, states), before)
