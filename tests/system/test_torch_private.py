"""What Ogive relies on each of torch's private names to do."""

import subprocess
import sys
from typing import NamedTuple

import pytest
import torch
from torch.distributions import Normal
from torch.overrides import TorchFunctionMode

from ogive.system import torch_private as private

aten = torch.ops.aten


class Operators(private.DispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **(kwargs or {}))


class Functions(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.seen.append(func.__name__)
        return func(*args, **(kwargs or {}))


def test_pytree_walks_named_tuples_lists_and_dicts():
    class Pair(NamedTuple):
        left: object
        right: object

    tree = Pair([1, 2.0], {"a": 3})
    assert private.pytree.tree_leaves(tree) == [1, 2.0, 3]
    assert private.pytree.tree_map(lambda x: -x, tree).right == {"a": -3}
    assert private.pytree.tree_map_only(int, str, tree) == Pair(["1", 2.0], {"a": "3"})


def test_foreach_functions_change_every_tensor_in_place():
    tensors = [torch.zeros(1), torch.full((2,), 4.0)]
    private.foreach_lerp_(tensors, [torch.full((1,), 8.0), torch.zeros(2)], 0.25)
    private.foreach_mul_(tensors, 10)
    assert [tensor.tolist() for tensor in tensors] == [[20], [30, 30]]


def test_views_share_their_storage_and_copies_do_not():
    whole = torch.zeros(4)
    tensors = [whole, whole[1:], whole.clone()]
    assert [private.is_view(tensor) for tensor in tensors] == [False, True, False]
    first, view, copy = (private.storage_id(tensor.untyped_storage()) for tensor in tensors)
    assert first == view != copy
    empty = [torch.zeros(0), torch.zeros(0)]  # which have the same address
    assert len({private.storage_id(tensor.untyped_storage()) for tensor in empty}) == 2


def test_a_sparse_tensor_has_no_storage():
    assert private.has_storage(torch.ones(2))
    assert not private.has_storage(torch.ones(2).to_sparse())


def test_a_dispatch_mode_sees_operators_unless_it_is_suspended():
    x = torch.ones(2)
    with Operators() as mode:
        x.exp()
        with private.no_dispatch_modes():
            x.log()
        x.sin()
    assert mode.seen == [aten.exp.default, aten.sin.default]
    assert isinstance(mode.seen[0], private.Operator)


def test_a_function_mode_can_be_suspended():
    x = torch.ones(2)
    with Functions() as mode:
        with private.no_function_modes():
            x.log()
        x.sin()
    assert mode.seen == ["sin"]


def test_moving_a_module_calls_only_the_known_helpers():
    layer = torch.nn.Linear(1, 1)
    with Functions() as mode:
        layer.to("cpu")
    helpers = {name for name in mode.seen if not name.startswith("__") and name.startswith("_")}
    assert helpers - {"_set_grad_enabled"} == set(private.MODULE_TO_HELPERS)


@pytest.mark.slow
def test_a_dispatch_mode_does_not_import_dynamo():
    script = """
import sys, torch
from ogive.system.torch_private import DispatchMode
class Mode(DispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*args, **(kwargs or {}))
with Mode():
    torch.ones(1)
assert "torch._dynamo" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_distribution_checks_its_values_by_the_operator_that_is_looked_for():
    class Looks(private.DispatchMode):
        found = False

        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            self.found |= private.is_all_true(func)
            return func(*args, **(kwargs or {}))

    with Looks() as mode:
        Normal(0.0, 1.0, validate_args=True)
    assert mode.found
    with pytest.raises(RuntimeError):
        private.assert_later(torch.tensor(False))


def test_a_schema_describes_the_overload_and_its_arguments():
    schema = private.schema_of(aten.add_.Tensor)
    assert (schema.name, schema.overload_name, schema.is_mutable) == ("aten::add_", "Tensor", True)
    changed, other, alpha = schema.arguments
    assert (changed.alias_info.is_write, other.alias_info) == (True, None)
    assert (alpha.name, alpha.kwarg_only, alpha.default_value) == ("alpha", True, 1)
    assert private.schema_of(aten.exp.default).overload_name == ""
    assert private.schema_of(aten.exp.out).arguments[-1].is_out


def test_a_composite_kernel_calls_simpler_operators():
    x = torch.tensor([3.0])
    with Operators() as mode:
        result = private.composite_kernel(aten.square.default)(x)
    assert (result.item(), mode.seen) == (9, [aten.pow.Tensor_Scalar])
    assert private.composite_kernel(aten.mm.default) is None


def test_torchs_table_decomposes_an_operator():
    x = torch.tensor([-1.0, 2.0])
    with Operators() as mode:
        result = private.torch_decomposition(aten.silu.default)(x)
    torch.testing.assert_close(result, x / (1 + (-x).exp()))
    assert aten.silu.default not in mode.seen
    assert private.torch_decomposition(aten.mm.default) is None
