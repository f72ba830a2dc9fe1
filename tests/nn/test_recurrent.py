import copy
import random

import pytest
import torch
from support.slow_cases import slow
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close

from ogive.core.errors import OgiveWarning
from ogive.native import recurrent as kernel
from ogive.native import toolchain
from ogive.nn import recurrent
from ogive.system.torch_private import DispatchMode, pytree

KINDS = pytest.mark.parametrize("kind", ["LSTM", "GRU"])


class Operators(DispatchMode):
    ours = False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.ours |= func.namespace == "ogive"
        return func(*args, **(kwargs or {}))


def pair(kind, *args, **kwargs):
    """Our layer, and torch's in double precision with the same weights."""
    torch.manual_seed(0)
    ours, theirs = (getattr(home, kind)(*args, **kwargs) for home in (recurrent, torch.nn))
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs.double()


def results(layer, inputs):
    """Every output, and the gradient of a fixed mix of them for every input and weight."""
    inputs = pytree.tree_map(lambda tensor: tensor.to(layer.weight_hh_l0.dtype).detach().requires_grad_(), inputs)
    outputs = pytree.tree_leaves(layer(*inputs))
    loss = sum((output * torch.arange(output.numel()).sin().view(output.shape)).sum() for output in outputs)
    return [*outputs, *torch.autograd.grad(loss, [*pytree.tree_leaves(inputs), *layer.parameters()])]


def assert_agree(ours, theirs, inputs, *, own_kernel=True):
    with Operators() as seen:
        found = results(ours, inputs)
    assert seen.ours == own_kernel
    for got, expected in zip(found, results(theirs, inputs), strict=True):
        assert_close(got.double(), expected, rtol=0, atol=2e-5 * max(1, expected.abs().max().item()))


# Each layer's size costs a compilation. An odd seed gives two layers, and 3 makes them bidirectional.
@pytest.mark.parametrize(("kind", "seed"), [("LSTM", 3), ("GRU", 0), slow("LSTM", 0), slow("GRU", 1), slow("GRU", 3)])
def test_values_and_gradients_match_torch_over_random_shapes(kind, seed):
    draw = random.Random(f"{kind}{seed}")
    inputs, hidden, depth = draw.randint(1, 40), draw.randint(1, 70), 1 + seed % 2
    for _ in range(4):
        options = {"batch_first": draw.random() < 0.5, "bias": draw.random() < 0.7, "bidirectional": seed == 3}
        batch, steps = draw.choice([1, 5, 17, 32, 33, 70]), draw.choice([1, 2, 16, 17, 40])
        x = torch.randn(batch, steps, inputs)
        state = torch.randn(2, depth * (1 + options["bidirectional"]), batch, hidden)
        given = [(state[0], state[1]) if kind == "LSTM" else state[0]] if draw.random() < 0.6 else []
        layers = pair(kind, inputs, hidden, depth, **options)
        assert_agree(*layers, [x if options["batch_first"] else x.transpose(0, 1), *given])


@pytest.mark.slow
@pytest.mark.skipif("-march=native" not in toolchain.tuning_flags(), reason="x86 only")
def test_narrow_vectors_give_the_same_numbers(monkeypatch):
    monkeypatch.setattr(toolchain, "tuning_flags", lambda: ["-march=x86-64"])
    monkeypatch.setattr(kernel, "build_kernels", kernel.functools.cache(kernel.build_kernels.__wrapped__))
    assert_agree(*pair("LSTM", 3, 7), [torch.randn(19, 35, 3)])


@KINDS
def test_unbatched_input_inference_and_saturation(kind):
    ours, theirs = pair(kind, 3, 3)
    x = torch.randn(30, 3) * torch.logspace(-3, 6, 30)[:, None]
    assert_agree(ours, theirs, [x[:15]])
    with torch.no_grad():
        assert_close(ours(x)[0], theirs(x.double())[0].float())


@KINDS
def test_nan_stays_in_its_own_sequence(kind):
    x = torch.randn(4, 20, 3)
    x[1, 7] = torch.nan
    broken = pair(kind, 3, 3)[0](x)[0].isnan().any(-1)
    assert broken.nonzero().tolist() == [[1, 7], [2, 7], [3, 7]]


def test_denormals_work_again_afterwards():
    results(pair("LSTM", 3, 3)[0], [torch.randn(4, 2, 3)])
    assert (torch.tensor(1e-30) * 1e-10).item() > 0


@KINDS
def test_dropout_acts_between_layers_in_training_only(kind):
    ours, theirs = pair(kind, 3, 3, 2, dropout=1.0)
    assert_agree(ours, theirs, [torch.randn(6, 5, 3)])
    assert_agree(ours.eval(), theirs.eval(), [torch.randn(6, 5, 3)])


@KINDS
def test_torchs_own_layer_is_mapped_over_members_and_traced(kind):
    members = [getattr(torch.nn, kind)(3, 3) for _ in range(3)]
    stacked, _ = torch.func.stack_module_state(members)
    template = copy.deepcopy(members[0])

    def gradients(weights, x):
        def loss(own):
            return torch.func.functional_call(template, own, x)[0].square().sum()

        with recurrent.OwnKernel():
            return torch.vmap(torch.func.grad(loss))(weights)

    graph = make_fx(gradients, tracing_mode="fake")(stacked, torch.randn(6, 5, 3))
    assert "ogive.recurrent_backward" in graph.code
    x = torch.randn(6, 5, 3)
    found = graph(stacked, x)
    for index, member in enumerate(members):
        member(x)[0].square().sum().backward()
        for name, weight in member.named_parameters():
            assert_close(found[name][index], weight.grad)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize("options", [{"hidden_size": 200}, {"hidden_size": 6, "proj_size": 2}])
def test_wide_layers_and_projections_go_to_torch(options):
    assert_agree(*pair("LSTM", 3, **options), [torch.randn(4, 2, 3)], own_kernel=False)


@KINDS
def test_packed_sequences_go_to_torch(kind):
    ours, theirs = pair(kind, 3, 3)
    packed = torch.nn.utils.rnn.pack_sequence([torch.randn(4, 3), torch.randn(2, 3)])
    assert_close(ours(packed)[0].data, theirs(packed.double())[0].data.float())


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_exported_graphs_hold_no_operator_of_ours():
    code = torch.export.export(recurrent.GRU(3, 3), (torch.randn(4, 2, 3),)).graph_module.code
    assert "aten.gru" in code
    assert "ogive" not in code


def test_without_a_compiler_torch_does_the_work_and_the_reason_is_given_once(monkeypatch, tmp_path):
    monkeypatch.setenv("CXX", str(tmp_path / "absent"))
    monkeypatch.setattr(kernel, "build_kernels", kernel.build_kernels.__wrapped__)
    with pytest.warns(OgiveWarning, match="no C.. compiler") as caught:
        for kind in ("LSTM", "GRU"):
            assert_agree(*pair(kind, 3, 3), [torch.randn(4, 2, 3)], own_kernel=False)
    assert len(caught) == 1


def test_a_misshapen_weight_is_refused_before_the_kernel_reads_it():
    ours, _ = pair("GRU", 3, 3)
    ours.bias_hh_l0 = torch.nn.Parameter(torch.zeros(2))
    with pytest.raises(RuntimeError, match=r"expected float32 \[1, 9\]"):
        ours(torch.randn(4, 2, 3))
