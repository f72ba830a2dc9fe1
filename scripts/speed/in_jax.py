"""The workloads in JAX with optax, as its users write them: a whole epoch is one jitted `lax.scan`."""

import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from speed.loops import WORKLOADS, Stepper

os.environ.setdefault("XLA_FLAGS", "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1")
os.environ.setdefault("NPROC", "1")  # the size of XLA's pool of threads


def _losses(net: Any) -> tuple[Any, Callable[..., Any]]:
    """The torch workload's first weights, and its loss."""
    import jax
    import jax.numpy as jnp

    def arrays(*tensors: Any) -> list[Any]:
        return [jnp.asarray(tensor.detach().numpy()) for tensor in tensors]

    def embed_linear(weights: Any, codes: Any, x: Any, y: Any) -> Any:
        a, b, matrix, bias = weights
        return jnp.mean(((jnp.concatenate([x, a[codes[:, 0]], b[codes[:, 1]]], 1) @ matrix + bias)[:, 0] - y) ** 2)

    def bernstein(layers: Any, x: Any, y: Any) -> Any:
        for matrix, bias in layers[:-1]:
            x = jax.nn.relu(x @ matrix + bias)
        raw = x @ layers[-1][0] + layers[-1][1]
        error = y[:, None] - (raw[:, :1] + jax.nn.softplus(raw[:, 1:]) @ basis)
        return jnp.maximum(levels * error, (levels - 1) * error).mean()

    def lstm(weights: Any, x: Any, y: Any) -> Any:
        inputs, recurrent, bias, matrix, offset = weights

        def cell(state: Any, given: Any) -> Any:
            i, f, g, o = jnp.split(given + state[0] @ recurrent, 4, -1)
            kept = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (hidden := jax.nn.sigmoid(o) * jnp.tanh(kept), kept), hidden

        start = jnp.zeros((len(x), len(recurrent)))
        states = jax.lax.scan(cell, (start, start), x.T[..., None] @ inputs + bias)[1]
        return jnp.mean(((states @ matrix + offset)[..., 0] - y.T) ** 2)

    if hasattr(net, "lstm"):
        return arrays(
            net.lstm.weight_ih_l0.T, net.lstm.weight_hh_l0.T, net.lstm.bias_ih_l0, net.layer.weight.T, net.layer.bias
        ), lstm
    if hasattr(net, "a"):
        return arrays(net.a.weight, net.b.weight, net.layer.weight.T, net.layer.bias), embed_linear
    levels, basis = arrays(net.levels, net.basis)
    return [arrays(layer.weight.T, layer.bias) for layer in net.net if isinstance(layer, nn.Linear)], bernstein


def scanned(preset: str, device: str) -> Stepper | None:
    if device != "cpu":
        return None
    import jax
    import optax

    net, adam = WORKLOADS[preset](), optax.adam(1e-3)
    (weights, loss), data = _losses(net), [jax.numpy.asarray(tensor.numpy()) for tensor in net.tensors]
    rows, count = len(data[0]), len(data[0]) // net.batch_size

    @jax.jit
    def epoch(carried: Any, batches: Any, data: Any) -> Any:
        def step(carried: Any, index: Any) -> Any:
            value, gradients = jax.value_and_grad(loss)(carried[0], *(part[index] for part in data))
            updates, moments = adam.update(gradients, carried[1])
            return (optax.apply_updates(carried[0], updates), moments), value

        carried, losses = jax.lax.scan(step, carried, batches)
        return carried, losses.mean()

    def run(steps: int) -> float:
        carried, random, epochs = (weights, adam.init(weights)), np.random.default_rng(0), max(1, round(steps / count))
        start = time.perf_counter()
        for _ in range(epochs):
            order = random.permutation(rows).astype(np.int32)  # JAX's own shuffle would take longer than the steps
            carried, mean = epoch(carried, order[: count * net.batch_size].reshape(count, -1), data)
        mean.block_until_ready()
        return (time.perf_counter() - start) / (epochs * count)

    return run
