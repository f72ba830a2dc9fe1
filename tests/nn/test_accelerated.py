"""The ways in which recurrent layers run on a GPU give the results of torch's own."""

import pytest
import torch
from torch import nn

from ogive.nn.accelerated import SafeRecurrence
from ogive.training import batched


@pytest.mark.parametrize(("kind", "is_packed"), [(nn.LSTM, False), (nn.GRU, True), (nn.RNN, False)])
def test_one_call_for_each_layer_gives_what_torch_does(kind, is_packed, monkeypatch):
    layer, x = kind(3, 4, 3, dropout=0.3, bidirectional=True), torch.randn(5, 2, 3)
    x = nn.utils.rnn.pack_padded_sequence(x, [5, 3]) if is_packed else x
    start = (torch.randn(6, 2, 4), torch.randn(6, 2, 4)) if kind is nn.LSTM else torch.randn(6, 2, 4)
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # it draws its dropout in another order
    torch.manual_seed(0)
    expected = layer(x, start)
    torch.manual_seed(0)
    with SafeRecurrence():
        torch.testing.assert_close(layer(x, start), expected)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_layers_too_wide_to_be_joined_give_each_members_own_results(kind, monkeypatch):
    monkeypatch.setattr(batched, "_WIDEST", 8)
    layers, x = [kind(3, 4, batch_first=True) for _ in range(3)], torch.randn(3, 2, 5, 3)
    weights, _ = torch.func.stack_module_state(layers)
    with batched.Batched():
        outputs, _ = torch.vmap(lambda own, rows: torch.func.functional_call(layers[0], own, rows))(weights, x)
    torch.testing.assert_close(outputs, torch.stack([layer(rows)[0] for layer, rows in zip(layers, x, strict=True)]))
