import random
import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from ogive.core import Batch, Rows, Spec
from ogive.core.errors import OgiveError, OgiveWarning
from ogive.heads import Point
from ogive.nn.recurrent import LSTM
from ogive.plugin.module import TableModule
from ogive.training.guard import device_faults, guard

BATCH = Batch(Rows(torch.linspace(-1, 1, 32).view(8, 4), torch.arange(8).view(8, 1) % 3), torch.ones(8), torch.ones(8))
GLOBAL = torch.ones(4)


class Net(TableModule):
    def __init__(self, middle):
        super().__init__(Spec(numeric=4, levels=(3,)), Point())
        self.middle, self.first, self.last = middle, nn.Linear(4, 4), nn.Linear(4, 1)
        self.plain, self.cache = torch.ones(4), None
        self.register_buffer("buffer", torch.ones(4))
        self.register_buffer("order", torch.tensor([3, 1, 0, 2]))
        self.norm, self.drop, self.embed = nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Embedding(3, 4)
        self.own_lstm, self.gru = LSTM(4, 4), nn.GRU(4, 4)
        self.attend = nn.TransformerEncoderLayer(4, 2, 8)

    def forward(self, batch):
        return self.last(self.middle(self, self.first(batch.numeric)))


class ReadsInBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * len(gradient.tolist())


class Reverses(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient * ctx.saved_tensors[0] * torch.ones(4, device=gradient.device)


def cached(net, x):
    if net.cache is None:
        net.cache = torch.tensor([1.0, 2, 3, 4], device=x.device)
    return x * net.cache


def filled(net, x):
    x = x.clone()
    x[x < 0] = 0.0
    x[:, 0] = 1.0
    return x


FAULTY = [
    ("reads a value", lambda net, x: x / x.abs().max().item()),
    ("reads a value", lambda net, x: x / float(x.detach().max())),
    ("reads a value", lambda net, x: x * len(f"{x}")),
    ("reads a value", lambda net, x: x + x[: net.order[0]].sum()),
    ("to the host", lambda net, x: x.cpu().to(x.device)),
    ("to the host", lambda net, x: x.to("cpu")),
    ("to the host", lambda net, x: x * float(x.detach().numpy().max())),
    ("to the host", lambda net, x: x * float(np.asarray(x.detach()).max())),
    ("to the host", lambda net, x: x * len(x.tolist())),
    ("branches", lambda net, x: x if x.sum() > 0 else -x),
    ("size that depends", lambda net, x: x + x[x > 0].sum()),
    ("size that depends", lambda net, x: x + x.nonzero().sum()),
    ("size that depends", lambda net, x: x + torch.where(x > 0)[0].sum()),
    ("size that depends", lambda net, x: x + x.masked_select(x > 0).sum()),
    ("size that depends", lambda net, x: x + net.order.unique().sum()),
    ("makes a tensor on the CPU", lambda net, x: x + torch.zeros(4)),
    ("makes a tensor on the CPU", lambda net, x: x + torch.randn(x.shape, device="cpu").exp()),
    ("makes a tensor on the CPU", lambda net, x: torch.cat([x, torch.tensor([[1.0] * 4])])[:8]),
    ("uses self.plain", lambda net, x: x * net.plain[None]),
    ("stays on the CPU", lambda net, x: x * GLOBAL),
    ("stays on the CPU", lambda net, x: x * torch.from_numpy(np.ones(4, np.float32))),
    ("from the host", lambda net, x: x * net.plain.to(x.device)),
    ("from the host", lambda net, x: x * torch.ones(4).type_as(x)),
    ("from the host", lambda net, x: x * x.new_tensor([1, 2, 3, 4])),
    ("index from the host", lambda net, x: x[:, [3, 2, 1, 0]]),
    ("validate_args", lambda net, x: torch.distributions.Normal(x, x.exp()).rsample()),
    ("backward pass", lambda net, x: x.cumprod(1)),
]
SOUND = [
    lambda net, x: net.drop(net.norm(x)) * net.buffer + net.embed(net.order % 3).sum(),
    lambda net, x: x + torch.zeros(4, device=x.device) + torch.ones(4, device=net.device) + x.new_ones(4),
    lambda net, x: x + torch.randn_like(x) + torch.arange(4, device=net.buffer.device).to(x.dtype).to(x),
    lambda net, x: x * torch.tensor(2.0).sqrt() * torch.ones(3).sum().item() * x.shape[0] * np.float32(2),
    lambda net, x: torch.where(x > 0, x, 0.0).masked_fill(x > 1, 1)[:, net.order].double().float().to(x.device),
    lambda net, x: x @ functional.one_hot(net.order, 4).float() + x.repeat_interleave(2, 1)[:, ::2].data.T.mT,
    lambda net, x: torch.distributions.Normal(x, x.exp(), validate_args=False).rsample(),
    lambda net, x: net.attend(net.gru(net.own_lstm(x[None])[0])[0])[0],
    lambda net, x: Reverses.apply(x).sort().values,
    lambda net, x: torch.vmap(torch.sin)(x),
    cached,
    filled,
]


@pytest.mark.parametrize(("problem", "middle"), FAULTY)
def test_a_fault_is_named_with_its_file_and_line(problem, middle):
    (fault,) = device_faults(Net(middle), BATCH)
    assert fault.startswith(f"{__file__}:{middle.__code__.co_firstlineno}: ")
    assert problem in fault.rpartition("`")[2]


@pytest.mark.parametrize("middle", SOUND)
def test_sound_code_raises_no_alarm(middle):
    assert device_faults(Net(middle), BATCH) == []


def test_a_fault_in_the_backward_pass_is_found():
    (fault,) = device_faults(Net(lambda net, x: ReadsInBackward.apply(x)), BATCH)
    assert "`return gradient * len(gradient.tolist())` copies to the host" in fault


def test_a_stray_tensor_is_reported_where_it_was_made():
    def middle(net, x):
        noise = torch.randn(8, 4)
        scaled = noise * 0.1
        return x + scaled

    (fault,) = device_faults(Net(middle), BATCH)
    assert "`noise = torch.randn(8, 4)`" in fault


def test_nothing_is_disturbed():
    net = Net(lambda net, x: cached(net, net.drop(net.norm(x))) * random.random() * np.random.rand()).eval()

    def state():
        tensors = [torch.get_rng_state(), *net.state_dict().values()]
        return [tensor.tolist() for tensor in tensors], random.getstate(), np.random.get_state()[1:3].__repr__()

    before = state()
    guard(net, BATCH, "strict")
    assert state() == before
    assert (net.cache, net.training, net.first.weight.grad) == (None, False, None)


def test_the_three_modes():
    net = Net(FAULTY[0][1])
    with pytest.warns(OgiveWarning, match="test_guard.py"):
        guard(net, BATCH, "warn")
    with pytest.raises(OgiveError, match=r"test_guard\.py"):
        guard(net, BATCH, "strict")
    with warnings.catch_warnings(action="error"):
        guard(net, BATCH, "off")
