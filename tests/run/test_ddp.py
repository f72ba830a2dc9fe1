"""Real processes on the CPU. Each costs seconds to start, so one start serves several checks."""

import signal
import socket
import textwrap
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from support.commands import LINEAR, TABLE, assert_same_weights, callback, metrics, start, table, train

import ogive
from ogive.system import ranks

ODD = ["model=tiny", *TABLE, "data.batch_size=15", "trainer.max_steps=30", "trainer=cpu"]
DROPOUT = [*ODD, "model.dropout=0.2", "strategy=ddp"]


def assert_ranks_shared_the_work():
    first, second = (torch.load(f"witness{rank}of2.pt") for rank in (0, 1))
    alone = torch.load("witness0of1.pt")
    torch.testing.assert_close(first["weights"], second["weights"], rtol=0, atol=0)
    torch.testing.assert_close(first["weights"], alone["weights"], rtol=0, atol=1e-5)
    shares = torch.cat([first["targets"], second["targets"]], -1)
    assert (first["targets"].shape, second["targets"].shape) == ((2, 8), (2, 7))
    assert torch.equal(shares.sort().values, alone["targets"].sort().values)


@pytest.mark.slow
def test_fit_on_two_processes_matches_one_and_writes_nothing(folder):
    frame = table().with_columns(flat=1)
    keys = {"target": "y", "model": "tiny", "batch_size": 15}
    overrides = ["model.members=2", "trainer.max_steps=30", "trainer=cpu", "guard=off", *callback("Witness")]
    before = set(folder.rglob("*"))
    with pytest.warns(ogive.OgiveWarning, match="flat"):
        shared = ogive.fit(frame, **keys, overrides=[*overrides, "strategy=ddp"])
    with pytest.warns(ogive.OgiveWarning, match="flat"):
        alone = ogive.fit(frame, **keys, overrides=overrides)
    assert all(path.name.startswith("witness") for path in set(folder.rglob("*")) - before)
    assert_ranks_shared_the_work()
    np.testing.assert_allclose(shared.predict(frame), alone.predict(frame), atol=1e-4)
    assert shared.metrics["test/crps"] == pytest.approx(alone.metrics["test/crps"], rel=1e-4)


@pytest.mark.slow
def test_a_sweep_passes_a_signal_on_to_its_ranks(capfd):
    stop = callback("Signal", number=signal.SIGTERM.value, step=3, parent=True)
    assert train("-m", *DROPOUT, "trainer.max_steps=100000", "optim.patience=0", *stop, "out=sweep") == 143
    said = capfd.readouterr().err
    assert said.count("Training 2 x Tiny") == 1
    assert said.endswith("Interrupted. Carry on with: ogive train resume=sweep\n")
    assert "Traceback" not in said
    assert torch.load("sweep/0/checkpoints/last.ckpt")["ogive"]["step"] >= 3


@pytest.mark.slow
def test_ranks_of_torchrun_agree_on_everything():
    """Each rank runs these commands in turn, as a script under torchrun would."""
    table(5).write_csv("five.csv")
    commands = {
        "default": ["train", *ODD, "strategy=ddp", *callback("Witness")],
        "whole": ["train", *DROPOUT, "out=whole"],
        "used": ["train", *DROPOUT, "out=whole"],
        "stopped": ["train", *DROPOUT, *callback("Signal", number=15, step=13), "out=parts"],
        "resumed": ["train", "resume=parts"],
        "column": ["train", *DROPOUT, "data.target=absent", "out=never"],
        "idle": ["train", *LINEAR],
        "diverged": ["train", *LINEAR, "strategy=ddp", "optim=sgd", "optim.clip=0", "optim.lr=1e6", "out=wild"],
        "backtest": ["backtest", *LINEAR, "strategy=ddp", "folds=2", "out=folds"],
        "one row": ["train", *LINEAR, "strategy=ddp", "data.path=five.csv", "out=few"],
        "predict": ["predict", "run=whole", "input=five.csv", "output=five_out.csv"],
    }
    script = f"""
        import os, pathlib
        from ogive.cli import main
        statuses = [main(command) for command in {list(commands.values())!r}]
        pathlib.Path("statuses" + os.environ["RANK"]).write_text(repr(statuses))
    """
    Path("script.py").write_text(textwrap.dedent(script))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    loopback = ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", f"--master-port={port}"]
    process = start("-m", "torch.distributed.run", "--nproc-per-node=2", *loopback, "script.py")
    try:
        printed, said = process.communicate(timeout=600)
    finally:
        process.terminate()
    assert process.returncode == 0, said

    expected = [{"used": 2, "stopped": 143, "column": 2, "idle": 2, "diverged": 2}.get(name, 0) for name in commands]
    assert [Path(f"statuses{rank}").read_text() for rank in (0, 1)] == [repr(expected)] * 2
    for message in ("already holds", 'no column "absent"', "Add strategy=ddp", "diverged", "Interrupted"):
        assert said.count(message) == 1, said
    assert printed.count("Wrote 5 rows") == 1
    assert len(list(Path("runs").iterdir())) == 1

    assert 13 <= metrics("parts")["train/resumed_at_step"] < 30
    assert_same_weights("parts", "whole")
    assert train(*ODD, *callback("Witness")) == 0
    assert_ranks_shared_the_work()
    assert train(*LINEAR, "data.path=five.csv", "out=few_alone") == 0
    assert metrics("few")["test/crps"] == pytest.approx(metrics("few_alone")["test/crps"], rel=1e-4)
    assert pl.read_csv("folds/predictions.csv")["row"].sort().to_list() == list(range(1, 201))
    np.testing.assert_allclose(pl.read_csv("five_out.csv")["mean"], ogive.load("whole").predict("five.csv")["mean"])


def test_only_the_tasks_of_srun_count_as_ranks(monkeypatch):
    batch_script = {"NTASKS": 8, "PROCID": 5, "LOCALID": 1, "NODEID": 1, "JOB_NAME": "train", "JOB_ID": 1}
    for name, value in batch_script.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert ranks.place() is None
    assert train(*LINEAR, "out=run") == 0
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "8")
    monkeypatch.setenv("SLURM_STEP_NUM_NODES", "2")
    assert ranks.place() == ranks.Place(rank=5, world_size=8, local_rank=1, local_world_size=4, group_rank=1)


@pytest.mark.parametrize(
    ("keys", "advice"),
    [
        (["trainer.devices=2"], "needs strategy=ddp"),
        (["strategy=ddp", "trainer.num_nodes=2"], "torchrun"),
        (["strategy=ddp", "trainer.devices=0"], "must be a count"),
    ],
)
def test_impossible_layouts_are_refused(keys, advice, capsys):
    assert train(*LINEAR, *keys) == 2
    assert advice in capsys.readouterr().err
    assert not Path("runs").exists()
