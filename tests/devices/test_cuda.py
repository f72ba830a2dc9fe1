"""The CUDA path. Tests that take `device` also run on the CPU, with stand-ins for CUDA's graphs."""

import numpy as np
import polars as pl
import pytest
import torch
from support import recorded_graphs
from support.small_jobs import SERIES_MODELS, TABLE_MODELS, keys_for, write_data
from torch import nn

import ogive
from ogive.plugin.blueprint import build_members
from ogive.training import runners
from ogive.training.fitting import fit
from ogive.training.recipe import Recipe
from ogive.training.setup import Settings

NEEDS_CUDA = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")]
DEVICES = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)])
ON_CUDA = pytest.mark.parametrize("device", [pytest.param("cuda", marks=NEEDS_CUDA)])
STEPS = 21  # a graph of 16 steps, then single ones


class Dense(ogive.TableModule):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.features = ogive.nn.Features(spec)
        self.first, self.last = nn.Linear(self.features.width, 8), nn.Linear(8, head.width)

    def forward(self, batch):
        return self.last(self.first(self.features(batch)).tanh())


class Recurrent(Dense):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.first = ogive.nn.LSTM(1, 8, batch_first=True)

    def forward(self, batch):
        return self.last(self.first(self.features(batch).unsqueeze(-1))[0][:, -1])


class Waits(Dense):
    def forward(self, batch):
        return super().forward(batch) + 0.1 * batch.numeric.mean().item()


@pytest.fixture(scope="module")
def data():
    random = np.random.default_rng(0)
    x, kind = random.normal(size=400), random.choice(["a", "b"], 400)
    frame = pl.DataFrame({"x": x, "kind": kind, "y": x + (kind == "a")})
    return ogive.TableDataModule(frame, target="y", test=0, val=0, batch_size=16)


@pytest.fixture
def replays(monkeypatch):
    """A list that grows with each block that captured graphs run. On CUDA, a wait inside one is an error."""
    blocks, run = [], runners.Graphs.__call__

    def watched(self, shared, each):
        blocks.append(len(each["index"]))
        with runners._refusing_to_wait():
            run(self, shared, each)

    monkeypatch.setattr(runners.Graphs, "__call__", watched)
    return blocks


@pytest.fixture
def trained(data, monkeypatch):
    def trained(plugin, device, engine, budget=None, precision=32):
        if (device, engine) == ("cpu", "fused"):
            recorded_graphs.install(monkeypatch)
        members = build_members(lambda: plugin(data.spec, ogive.heads.Bernstein()), 2, seed=0)
        settings = Settings(
            recipe=Recipe(name="sgd", lr=0.05, steps=STEPS),
            engine=engine,
            guard="off",
            device_bytes=budget,
            trainer={"accelerator": device, "precision": precision},
        )
        outcome = fit(members, data.prepared.source, data.prepared.sampler(2), settings)
        assert (outcome.engine, outcome.device.type) == (engine, device)
        return torch.cat([weight.detach().cpu().flatten() for member in members for weight in member.parameters()])

    return trained


@DEVICES
@pytest.mark.parametrize(("plugin", "budget"), [(Dense, None), (Dense, 4000), (Recurrent, None)])
def test_replayed_graphs_equal_eager_steps_and_never_wait(trained, replays, device, plugin, budget):
    expected = trained(plugin, "cpu", "plain")
    room = 2e-3 if (device, plugin) == ("cuda", Recurrent) else 1e-5  # cuDNN multiplies in TF32
    torch.testing.assert_close(trained(plugin, device, "fused", budget), expected, atol=room, rtol=0)
    assert sum(replays) == STEPS
    assert (len(replays) > 1) == (budget is not None)


@DEVICES
def test_a_step_that_cannot_be_captured_runs_uncompiled_and_says_why(trained, replays, device):
    with pytest.warns(ogive.OgiveWarning, match=r"cannot be captured as a CUDA graph \(.*(capturing|synchroniz)"):
        found = trained(Waits, device, "fused")
    assert replays == []
    torch.testing.assert_close(found, trained(Waits, "cpu", "plain"), atol=1e-5, rtol=0)


@ON_CUDA
def test_the_device_is_usable_after_a_capture_has_failed_half_way(trained, device):
    class Breaks(Dense):
        def forward(self, batch):
            if torch.cuda.is_current_stream_capturing():
                batch.numeric.sum().item()
            return nn.functional.dropout(super().forward(batch), 0.1, self.training)

    with pytest.warns(ogive.OgiveWarning, match="cannot be captured"):
        assert trained(Breaks, device, "fused").isfinite().all()
    assert torch.cuda.current_stream() == torch.cuda.default_stream()


@pytest.mark.parametrize(
    ("device", "engine"), [("cpu", "plain"), *(pytest.param("cuda", e, marks=NEEDS_CUDA) for e in ("plain", "fused"))]
)
@pytest.mark.parametrize("plugin", [Dense, Recurrent])
def test_mixed_precision_stays_close_to_full_precision(trained, device, engine, plugin):
    half, full = trained(plugin, device, engine, precision="bf16-mixed"), trained(plugin, "cpu", "plain")
    assert half.dtype == torch.float32
    assert 1e-6 < (half - full).abs().max() < 0.02


@pytest.mark.parametrize("model", TABLE_MODELS + SERIES_MODELS)
def test_every_model_trains_in_mixed_precision_on_the_cpu(tmp_path, model):
    write_data(tmp_path)
    keys = [*keys_for(model, tmp_path), "trainer=cpu", "trainer.precision=bf16-mixed", "trainer.max_steps=2"]
    assert np.isfinite(ogive.fit(overrides=[*keys, "guard=off"]).metrics["test/crps"])


@ON_CUDA
@pytest.mark.parametrize("precision", ["32", "bf16-mixed"])
@pytest.mark.parametrize("model", TABLE_MODELS + SERIES_MODELS)
def test_every_model_is_captured_and_then_loads_on_the_cpu(tmp_path, replays, device, model, precision):
    write_data(tmp_path)
    keys = [*keys_for(model, tmp_path), "trainer=gpu", f"trainer.precision={precision}", "trainer.max_steps=40"]
    fitted = ogive.fit(overrides=[*keys, "engine=fused"], out=tmp_path / "run")
    assert fitted.metrics["device"].startswith(device)
    assert sum(replays) == fitted.metrics["train/steps"]
    there, here = (each.predict(tmp_path / "later.csv") for each in (fitted, ogive.load(tmp_path / "run")))
    np.testing.assert_allclose(there.select("mean", "q0.05"), here.select("mean", "q0.05"), rtol=1e-2, atol=1e-2)
