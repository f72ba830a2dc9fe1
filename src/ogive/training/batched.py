"""Rules for `vmap` over members, where torch has none or a wrong one."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

_WIDEST = 4096  # hidden units of all the members together; beyond it, the zeros cost more than launches would


class _RecurrentOptions(NamedTuple):
    """The last arguments of `torch.lstm` and `torch.gru`."""

    has_biases: bool
    layers: int
    dropout: float
    is_training: bool
    is_bidirectional: bool
    batch_first: bool


class Batched(TorchFunctionMode):
    """Replaces the calls that `vmap` would get wrong or refuse: padded embeddings, attention, LSTMs and GRUs."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is functional.embedding and kwargs.get("padding_idx") is not None:
            return _padded_embedding(*args, **kwargs)
        if func in (functional.scaled_dot_product_attention, functional.multi_head_attention_forward):
            with sdpa_kernel(SDPBackend.MATH):
                return func(*args, **kwargs)
        if func in (torch.lstm, torch.gru) and not kwargs:
            x, state, weights, *options = args
            if isinstance(options[0], bool):  # the call for a packed sequence has its weights there
                states = [state] if isinstance(state, Tensor) else state
                return _JoinedRecurrent.apply(func, tuple(options), len(states), x, *states, *weights)
        return func(*args, **kwargs)


def _padded_embedding(rows: Tensor, table: Tensor, padding_idx: int, **options: Any) -> Tensor:
    """Look rows up, with no gradient for the padding row. torch's rule spares that of the first member alone."""
    vectors = functional.embedding(rows, table, **options)
    is_padding = rows == padding_idx % len(table)
    return torch.where(is_padding.unsqueeze(-1), vectors.detach(), vectors)


class _JoinedRecurrent(torch.autograd.Function):
    """Runs M recurrent layers as one that is M times as wide, with block-diagonal weights: a single call to cuDNN.

    Layers that would be too wide together, or have projections, get a call each.
    """

    @staticmethod
    def forward(*_: Any) -> Any:
        raise RuntimeError("this layer is the same in every member")

    @staticmethod
    def setup_context(*_: Any) -> None:
        pass

    @staticmethod
    def vmap(
        info: Any, dims: Sequence[Any], func: Any, options: tuple[Any, ...], state_count: int, *tensors: Tensor
    ) -> Any:
        """Take the input, `state_count` states and the weights. `dims` says where each argument has the members."""
        members, named_options = info.batch_size, _RecurrentOptions(*options)
        x, *states_and_weights = (
            tensor.expand(members, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
            for tensor, dim in zip(tensors, dims[-len(tensors) :], strict=True)
        )
        states, weights = states_and_weights[:state_count], states_and_weights[state_count:]
        hidden, member_dims = states[-1].shape[-1], (0,) * (1 + state_count)
        has_projections = states[0].shape[-1] != hidden
        if members * hidden > _WIDEST or has_projections:
            by_member = []
            for member in range(members):
                own_states = [state[member].contiguous() for state in states]
                own_state = own_states if state_count > 1 else own_states[0]
                by_member.append(func(x[member], own_state, [weight[member] for weight in weights], *options))
            return tuple(torch.stack(results) for results in zip(*by_member, strict=True)), member_dims

        directions = 2 if named_options.is_bidirectional else 1
        weights_per_direction = 4 if named_options.has_biases else 2
        identity = torch.eye(members, dtype=x.dtype, device=x.device)
        wide_x, *wide_states = (tensor.movedim(0, -2).flatten(-2) for tensor in (x, *states))
        wide_weights = []
        for place, weight in enumerate(weights):
            is_input_weight = place % weights_per_direction == 0
            is_first_layer = place < weights_per_direction * directions
            directions_read = directions if is_input_weight and not is_first_layer else 1
            wide_weights.append(_joined_weight(weight, hidden, directions_read, identity))

        wide_state = wide_states if state_count > 1 else wide_states[0]
        wide_output, *wide_ends = func(wide_x, wide_state, wide_weights, *options)
        output = wide_output.unflatten(-1, (directions, members, hidden)).movedim(-2, 0).flatten(-2)
        ends = [end.unflatten(-1, (members, hidden)).movedim(-2, 0) for end in wide_ends]
        return (output, *ends), member_dims


def _joined_weight(weight: Tensor, hidden: int, directions_read: int, identity: Tensor) -> Tensor:
    """Join the members' biases [M, gates * hidden] or matrices [M, gates * hidden, inputs] into the wide layer's.

    A matrix's inputs come from `directions_read` directions of the layer below, each of which has all the members.
    """
    by_gate = weight.unflatten(1, (-1, hidden)).transpose(0, 1)  # [gates, M, hidden] or [gates, M, hidden, inputs]
    is_bias = weight.dim() == 2
    if is_bias:
        return by_gate.flatten()
    members = len(identity)
    by_direction = by_gate.unflatten(-1, (directions_read, 1, -1))
    blocks = by_direction * identity.view(members, 1, 1, members, 1)  # [gates, M, hidden, directions, M, inputs]
    return blocks.flatten(3).flatten(0, 2)
