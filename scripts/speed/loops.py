"""The reference workloads in plain PyTorch, and the usual ways to train them. Nothing here is Ogive's but the data."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import Any

import lightning
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

from ogive.data import examples

Stepper = Callable[[int], float]  # takes about that many steps, and returns the seconds that each took


def _standard(values: np.ndarray) -> Tensor:
    return torch.tensor((values - values.mean(0)) / values.std(0), dtype=torch.float32)


class Workload(nn.Module):
    """A network whose `forward` is the loss of one batch of `tensors`."""

    batch_size = 100
    tensors: list[Tensor]


class EmbedLinear(Workload):
    def __init__(self) -> None:
        super().__init__()
        frame, _ = examples.load("embed_linear")
        numbers = _standard(frame.drop("a", "b").to_numpy())
        self.tensors = [torch.tensor(frame["a", "b"].to_numpy()), numbers[:, :-1].contiguous(), numbers[:, -1]]
        self.a, self.b, self.layer = nn.Embedding(100, 3), nn.Embedding(100, 3), nn.Linear(56, 1)

    def forward(self, codes: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return functional.mse_loss(self.layer(torch.cat([x, self.a(codes[:, 0]), self.b(codes[:, 1])], 1))[:, 0], y)


class BernsteinSmall(Workload):
    levels: Tensor
    basis: Tensor

    def __init__(self, hidden: Sequence[int] = (32, 16), batch_size: int = 100) -> None:
        super().__init__()
        self.batch_size = batch_size
        numbers = _standard(examples.load("bernstein_small")[0].to_numpy())
        self.tensors = [numbers[:, :-1].contiguous(), numbers[:, -1]]
        layers = [layer for pair in pairwise([50, *hidden]) for layer in (nn.Linear(*pair), nn.ReLU())]
        self.net = nn.Sequential(*layers, nn.Linear(hidden[-1], 9))
        t = torch.arange(1, 11) / 11
        terms = torch.stack([math.comb(8, j) * t**j * (1 - t) ** (8 - j) for j in range(9)])
        self.register_buffer("levels", t)
        self.register_buffer("basis", terms.flip(0).cumsum(0).flip(0)[1:])

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        raw = self.net(x)
        error = y.unsqueeze(1) - (raw[:, :1] + functional.softplus(raw[:, 1:]) @ self.basis)
        return torch.maximum(self.levels * error, (self.levels - 1) * error).mean()


class LSTMSmall(Workload):
    batch_size = 32

    def __init__(self) -> None:
        super().__init__()
        matrices, _ = examples.load("lstm_small")
        self.tensors = [torch.tensor(matrix.T, dtype=torch.float32).contiguous() for matrix in matrices.values()]
        self.lstm, self.layer = nn.LSTM(1, 10, batch_first=True), nn.Linear(10, 1)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        return functional.mse_loss(self.layer(self.lstm(x.unsqueeze(-1))[0])[..., 0], y)


WIDER = {f"3 x {width}": ([width] * 3, batch) for width, batch in ((96, 128), (256, 256), (512, 1024))}
WORKLOADS: dict[str, Callable[[], Workload]] = {
    "embed_linear": EmbedLinear,
    "bernstein_small": BernsteinSmall,
    "lstm_small": LSTMSmall,
}
WORKLOADS |= {name: partial(BernsteinSmall, *shape) for name, shape in WIDER.items()}


def now(device: str) -> float:
    """The time, once the device has finished its work."""
    torch.zeros((), device=device).item()
    return time.perf_counter()


def bare_loop(preset: str, device: str, compiled: bool = False) -> Stepper:
    """Tensors shuffled once an epoch, `zero_grad`, `backward` and Adam in its fastest form."""
    net = WORKLOADS[preset]().to(device)
    tensors, size = [tensor.to(device) for tensor in net.tensors], net.batch_size
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    loss = torch.compile(net) if compiled else net

    def batches() -> Iterator[list[Tensor]]:
        while True:
            order = torch.randperm(len(tensors[0]), device=device)
            shuffled = [tensor[order] for tensor in tensors]
            for first in range(0, len(order) - size + 1, size):
                yield [tensor[first : first + size] for tensor in shuffled]

    stream = batches()

    def run(steps: int) -> float:
        start = now(device)
        for batch in islice(stream, steps):
            optimizer.zero_grad()
            loss(*batch).backward()
            optimizer.step()
        return (now(device) - start) / steps

    return run


def compiled_loop(preset: str, device: str) -> Stepper:
    """The bare loop with the network under `torch.compile`."""
    return bare_loop(preset, device, compiled=True)


class _Usual(lightning.LightningModule):
    def __init__(self, net: Workload) -> None:
        super().__init__()
        self.net, self.seconds = net, 0.0

    def on_train_start(self) -> None:
        self.seconds = -now(str(self.device))

    def on_train_end(self) -> None:
        self.seconds += now(str(self.device))

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        self.log("loss", loss := self.net(*batch))
        return loss

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters(), fused=True)


def lightning_loader(preset: str, device: str) -> Stepper:
    """A LightningModule with one `self.log`, fed by a `DataLoader`."""
    net = WORKLOADS[preset]()
    loader = DataLoader(TensorDataset(*net.tensors), net.batch_size, shuffle=True)

    def run(steps: int) -> float:
        module = _Usual(net)
        lightning.Trainer(accelerator=device, devices=1, max_steps=steps, **QUIET).fit(module, loader)
        return module.seconds / steps

    return run


QUIET: dict[str, Any] = dict.fromkeys(
    ["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False
)
