import copy
import pickle

import pytest
import torch
from torch import nn

from ogive.core import Spec
from ogive.nn import SeriesDecoder, TableNet

TABLE = {"hyperparameters": "knobs", "frequency_offsets": "detuning", "input_scales": "gates", "linear": "line"}
SERIES = {
    "flexibility": "knobs",
    "credibility": "own",
    "autoregression": "line",
    "spread_slopes": "doubts",
    "step_persistence": "gates",
    "persistence": "shared_gates",
}


def plugin():
    """Ogive's layers deep inside a user's, beside weights of the user's own that have their former names."""
    layers = [TableNet(Spec(numeric=2), 3), SeriesDecoder(Spec(lookback=8, horizon=2), 4, 3)]
    return nn.ModuleDict({"gates": nn.ModuleList(layers), "line": nn.Linear(1, 1)})


def former(key):
    for prefix, names in [("gates.0.", TABLE), ("gates.1.net.", SERIES)]:
        if key.startswith(prefix):
            return prefix + ".".join(names.get(part, part) for part in key.removeprefix(prefix).split("."))
    return key


@pytest.mark.parametrize("twin", [lambda net: net, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_weights_load_under_their_former_names(twin):
    expected = {key: torch.rand_like(value) for key, value in plugin().state_dict().items()}
    saved = {former(key): value for key, value in expected.items()}
    keys = list(saved)
    assert len(set(keys) - set(expected)) == 11
    net = twin(plugin())
    net.load_state_dict(saved)
    torch.testing.assert_close(dict(net.state_dict()), expected, rtol=0, atol=0)
    assert list(saved) == keys


def test_the_callers_dict_is_unchanged_with_no_prefix_too():
    net = TableNet(Spec(numeric=2), 3)
    saved = {TABLE.get(key, key): value for key, value in net.state_dict().items()}
    keys = list(saved)
    net.load_state_dict(saved)
    assert list(saved) == keys
