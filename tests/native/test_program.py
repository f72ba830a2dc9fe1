"""Whole training steps, and the promises of compile_step and Program.run."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from ogive.native import NotCompilable, compile_step, keyed_randomness
from ogive.native.calls import DIRECT

MEMBERS, STEPS, BATCH, LEVELS = 3, 12, 20, 50


def network():
    layers = [nn.Linear(9, 24), nn.BatchNorm1d(24), nn.GELU(), nn.Dropout(0.2), nn.Linear(24, 17), nn.LayerNorm(17)]
    return nn.Sequential(*layers, nn.ReLU(), nn.Linear(17, 1))


def problem(seed=0, rows=200):
    """A step with clipping, momentum, batch statistics, dropout, and a table that is updated by rows."""
    torch.manual_seed(seed)
    net = network()
    shapes = {name: value.shape for name, value in net.named_parameters()}

    def step(own, shared, each):
        pieces = own["weights"].split([shape.numel() for shape in shapes.values()])
        leaves = {name: p.view(shapes[name]).detach().requires_grad_() for name, p in zip(shapes, pieces, strict=True)}
        index = each["index"]
        levels = shared["level"][index]
        vectors = own["table"][levels].requires_grad_()
        inputs = torch.cat([shared["x"][index], shared["none"][index], vectors], 1)
        buffers = {name: own[name] for name, _ in net.named_buffers()}
        loss = (torch.func.functional_call(net, leaves | buffers, inputs)[:, 0] - shared["y"][index]).square().mean()
        *gradients, by_row = torch.autograd.grad(loss, [*leaves.values(), vectors])
        gradient = torch.cat([g.flatten() for g in gradients])
        own["first"].lerp_(gradient * (1 / gradient.norm()).clamp(max=1), 0.1)
        own["weights"].sub_(own["first"] * each["rate"])
        own["table"].index_add_(0, levels, by_row * -each["rate"])
        own["loss"].add_(loss.detach())

    weights = torch.stack([nn.utils.parameters_to_vector(network().parameters()).detach() for _ in range(MEMBERS)])
    own = {"weights": weights, "first": torch.zeros_like(weights), "loss": torch.zeros(MEMBERS)}
    own |= {"table": torch.randn(MEMBERS, LEVELS, 4), "unused": torch.ones(MEMBERS, 2)}
    own |= {name: torch.stack([value] * MEMBERS) for name, value in net.named_buffers()}
    shared = {"x": torch.randn(rows, 5), "y": torch.randn(rows), "none": torch.zeros(rows, 0)}
    shared["level"] = torch.randint(LEVELS, (rows,))
    each = {"index": torch.randint(rows, (STEPS, MEMBERS, BATCH)), "key": torch.randint(2**62, (STEPS, MEMBERS))}
    each["rate"] = (torch.rand(STEPS, 1) / 5).expand(STEPS, MEMBERS)
    return step, own, shared, each


@pytest.fixture(scope="module")
def program():
    return compile_step(*problem())


def eager(step, own, shared, each):
    own = copy.deepcopy(own)
    steps, members = each["key"].shape
    for number in range(steps):
        for member in range(members):
            with keyed_randomness(each["key"][number, member]):
                step({k: v[member] for k, v in own.items()}, shared, {k: v[number, member] for k, v in each.items()})
    return own


def test_training_matches_eager_torch_on_other_data(program):
    step, own, shared, each = problem(seed=1, rows=333)
    expected = eager(step, own, shared, each)
    program.run(own, shared, each)
    torch.testing.assert_close(own, expected, rtol=1e-4, atol=1e-5)
    assert program.fallbacks == []


def test_threads_and_blocks_do_not_change_a_bit(program):
    _, own, shared, each = problem()
    other = copy.deepcopy(own)
    program.run(own, shared, each, threads=1)
    for block in (slice(0, 5), slice(5, None)):
        program.run(other, shared, {name: value[block] for name, value in each.items()}, threads=3)
    torch.testing.assert_close(other, own, rtol=0, atol=0)


def test_compiling_changes_nothing_and_the_source_holds_no_data(program):
    step, own, shared, each = problem(seed=2, rows=77)
    own, each = {k: v[:2] for k, v in own.items()}, {k: v[:3, :2] for k, v in each.items()}
    before, random_state = copy.deepcopy([own, shared, each]), torch.get_rng_state()
    assert compile_step(step, own, shared, each).source == program.source
    torch.testing.assert_close([own, shared, each, torch.get_rng_state()], [*before, random_state], rtol=0, atol=0)


def test_a_table_is_never_swept(program):
    assert f"< {LEVELS * 4};" not in program.source
    assert f"< {LEVELS};" not in program.source


@pytest.mark.parametrize("bad", [200, -201, 2**62])
def test_an_index_out_of_range_is_an_error(program, bad):
    _, own, shared, each = problem()
    each["index"][4, 2, 7] = bad
    with pytest.raises(IndexError, match="out of range"):
        program.run(own, shared, each, threads=2)


REFUSED_BY_TORCH = {
    "label": lambda x, at: F.cross_entropy(x, at),
    "embedding": lambda x, at: F.embedding(at, x).sum(),
    "gather": lambda x, at: x[:, 0].gather(0, at).sum(),
    "one_hot": lambda x, at: (F.one_hot(at, 3) * x).sum(),
    "chance": lambda x, at: F.binary_cross_entropy(x[:, 0].sigmoid(), at.float()),
    "support": lambda x, at: torch.distributions.Poisson(x[:, 0].exp()).log_prob(at).sum(),
}


def test_a_value_that_torch_refuses_is_refused():
    def step(own, shared, each):
        for name, case in REFUSED_BY_TORCH.items():
            own["total"].add_(case(shared["x"], shared[name]))

    good, bad = torch.ones(20, dtype=torch.int64), torch.tensor([1] * 19 + [-1])
    own, shared = (
        {"total": torch.zeros(1)},
        {"x": torch.zeros(20, 3)} | {name: good.clone() for name in REFUSED_BY_TORCH},
    )
    program = compile_step(step, own, shared, {})
    program.run(own, shared, {})
    for name, case in REFUSED_BY_TORCH.items():
        with pytest.raises((IndexError, ValueError, RuntimeError)):
            case(shared["x"], bad)
        with pytest.raises((IndexError, ValueError), match="in the compiled step"):
            program.run(own, shared | {name: bad}, {})


def test_arguments_of_another_shape_are_refused(program):
    _, own, shared, each = problem()
    with pytest.raises(ValueError, match=r'shared\["x"\] must be'):
        program.run(own, shared | {"x": shared["x"][:, :4]}, each)


def test_divergence_stays_visible_and_denormals_come_back(program):
    _, own, shared, each = problem()
    shared["x"][each["index"][0, 0, 0], 0] = torch.inf
    program.run(own, shared, each)
    assert own["loss"][0].isnan()
    assert torch.tensor(1e-30) * 1e-10 > 0


def small(step, **own):
    own = {name: value.unsqueeze(0) for name, value in (own or {"x": torch.arange(40.0)}).items()}
    return step, own, {"data": torch.arange(5000.0).view(1000, 5)}, {"key": torch.tensor([[3], [4]])}


def test_state_is_read_before_it_is_overwritten():
    def step(own, shared, each):
        old = own["x"].clone()
        own["x"].copy_(own["x"].flip(0) + own["y"] + own["z"].sum())
        own["y"].copy_(old * 2)
        own["z"].add_(old[:3])
        own["z"][1:].copy_(own["z"][:2].clone())
        own["y"].index_put_((torch.arange(1, 40),), own["y"][:39].clone())

    step, own, shared, each = small(step, x=torch.arange(40.0), y=torch.ones(40), z=torch.zeros(3))
    expected = eager(step, own, shared, each)
    compile_step(step, own, shared, each).run(own, shared, each)
    torch.testing.assert_close(own, expected)


def test_the_unread_part_of_a_window_is_never_computed():
    def step(own, shared, each):
        window = (shared["data"][each["key"] + torch.arange(701)] - 1).sqrt()
        own["x"].add_(window[-8:].flatten() + window[torch.arange(8) * 24].flatten())

    step, own, shared, each = small(step)
    expected, program = eager(step, own, shared, each), compile_step(step, own, shared, each)
    program.run(own, shared, each)
    torch.testing.assert_close(own, expected)
    assert "< 701;" not in program.source
    assert f"< {701 * 5};" not in program.source


OUTSIDE = torch.zeros(1)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda x: x.add_(x[0].item()), "reads a tensor's value"),
        (lambda x: x.add_(x.tolist()[0]), "reads a tensor's value"),
        (lambda x: x.add_(1 if x[0] > 0 else 2), "reads a tensor's value"),
        (lambda x: x.add_(torch.tensor([x[0]])), "list of tensors"),
        (lambda x: x.add_(x[x > 3].sum()), "boolean mask"),
        (lambda x: x.add_(x.nonzero().sum()), "nonzero"),
        (lambda x: OUTSIDE.add_(1), "not a parameter or a buffer"),
    ],
)
def test_an_untraceable_step_says_why(change, reason):
    with pytest.raises(NotCompilable, match=reason):
        compile_step(*small(lambda own, shared, each: change(own["x"])))
    assert OUTSIDE == 0


def test_a_missing_compiler_is_found_before_tracing(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(NotCompilable, match="no C\\+\\+ compiler"):
        compile_step(*small(lambda own, shared, each: pytest.fail("traced")))


def test_custom_operators_are_called_directly_or_through_torch():
    def doubled(x: torch.Tensor) -> torch.Tensor:
        if x[0] > 10:
            raise ArithmeticError("too large")
        return x * 2

    direct, called_back = (torch.library.custom_op(f"ogive_test::{n}", doubled, mutates_args=()) for n in "ab")
    DIRECT["ogive_test::a"] = (
        "simd.h",
        lambda args, outs: (f"for (int i = 0; i < {args[0].shape[0]}; ++i) {outs[0]}[i] = 2 * {args[0]}[i]", 0),
    )
    step, own, shared, each = small(lambda own, shared, each: own["x"].copy_(called_back(direct(own["x"] + 1))))
    try:
        expected, program = eager(step, own, shared, each), compile_step(step, own, shared, each)
    finally:
        del DIRECT["ogive_test::a"]
    program.run(own, shared, each)
    torch.testing.assert_close(own, expected)
    assert program.fallbacks == ["ogive_test.b.default"]
    with pytest.raises(ArithmeticError, match="too large"):
        program.run(own, shared, each)


def test_random_numbers_are_uniform_and_independent_of_each_other():
    with keyed_randomness(0):
        first, second, normal = torch.rand(100_000), torch.rand(100_000), torch.randn(100_000)
    with keyed_randomness(1):
        other = torch.rand(100_000)
    draws = torch.stack([first, first.roll(1), first.roll(128), second, other, torch.special.ndtr(normal)])
    assert (torch.corrcoef(draws) - torch.eye(6)).abs().max() < 0.015
    assert (draws.sort().values - torch.linspace(0, 1, 100_000)).abs().max() < 0.007
