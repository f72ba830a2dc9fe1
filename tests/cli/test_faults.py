import resource
import shutil
import signal
from pathlib import Path

import lightning
import numpy as np
import pytest
import torch
from support.commands import (
    LINEAR,
    SERIES,
    TABLE,
    assert_same_weights,
    callback,
    metrics,
    series,
    start,
    table,
    train,
    weights,
)

import ogive
from ogive.run import folder
from ogive.training import checkpoints

# 8 steps an epoch, and a rate that is high enough to stop early.
TINY = ["model=tiny", *TABLE, "model.dropout=0.2", "data.batch_size=16", "optim.lr=0.3", "optim.patience=2"]
TINY += ["trainer.max_steps=160"]
# The fused engine ends a block wherever a checkpoint is due, which here is inside epochs.
SHORT_BLOCKS = callback("ModelCheckpoint", every_n_train_steps=3, save_top_k=0)
CHECKPOINT = Path("run/checkpoints/last.ckpt")


def interrupted(*arguments, step=3):
    assert train(*arguments, *callback("Signal", number=signal.SIGTERM.value, step=step), "out=run") == 143


def but_for_timing(run):
    return {key: value for key, value in metrics(run).items() if key not in ("train/seconds", "train/resumed_at_step")}


@pytest.mark.parametrize("engine", [pytest.param("plain", marks=pytest.mark.slow), "fused"])
def test_after_a_signal_resume_ends_like_an_unbroken_run(engine, capsys):
    command = [*TINY, *SHORT_BLOCKS, f"engine={engine}"]
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    assert train(*command, "out=whole") == 0
    last = metrics("whole")["train/steps"]
    assert 16 < last < 160
    for number, step in ((signal.SIGINT, 3), (signal.SIGTERM, 16), (signal.SIGINT, last - 3), (signal.SIGTERM, last)):
        out = f"at {step}"
        assert train(*command, *callback("Signal", number=number.value, step=step), f"out={out}") == 128 + number
        assert capsys.readouterr().err.endswith(f"Interrupted. Carry on with: ogive train resume='{out}'\n")
        assert train(f"resume={out}") == 0
        assert step <= metrics(out)["train/resumed_at_step"] < step + 3
        assert_same_weights(out, "whole")
        assert but_for_timing(out) == pytest.approx(but_for_timing("whole"))
    assert (signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)) == handlers


@pytest.mark.parametrize("engine", ["plain", pytest.param("fused", marks=pytest.mark.slow)])
def test_a_series_run_resumes_from_any_moment_of_either_stage(engine, monkeypatch):
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_SAVES", -1)
    command = [
        *SERIES,
        "model.dropout=0.2",
        "data.batch_size=8",
        "trainer.limit_train_batches=4",
        "trainer.max_epochs=4",
    ]
    assert train(*command, *SHORT_BLOCKS, *callback("Snapshots"), f"engine={engine}", "out=whole") == 0
    assert checkpoints.read(Path("whole/checkpoints/last.ckpt"))["ogive"]["main_ended"] == 12
    monkeypatch.setattr(checkpoints, "_SECONDS_BETWEEN_SAVES", 30)
    shutil.copytree("whole", "snapshots/end")
    Path("snapshots/end/metrics.json").unlink()
    resumed_at = []
    for moment in (3, 8, 13 if engine == "plain" else 15, 16, "end"):
        assert train(f"resume=snapshots/{moment}") == 0
        resumed_at.append(metrics(f"snapshots/{moment}")["train/resumed_at_step"])
        assert_same_weights(f"snapshots/{moment}", "whole")
        assert but_for_timing(f"snapshots/{moment}") == pytest.approx(but_for_timing("whole"))
    assert resumed_at == [0, 7 if engine == "plain" else 6, 12, 15, 16]


@pytest.mark.slow
def test_resume_after_kill_9():
    process = start("-m", "ogive", "train", *TINY, *callback("Signal", number=9, step=13), "out=run")
    process.communicate()
    assert process.returncode == -9
    assert train("resume=run") == 0
    assert metrics("run")["train/resumed_at_step"] == 8
    assert train(*TINY, "out=whole") == 0
    assert_same_weights("run", "whole")


def test_resume_refuses_changed_data_and_changed_settings(capsys, monkeypatch):
    interrupted(*LINEAR)
    assert train(*LINEAR, "out=run") == 2
    assert "holds an interrupted run" in capsys.readouterr().err
    assert train("resume=run", "optim.lr=0.5") == 2
    assert "optim.lr cannot change" in capsys.readouterr().err
    Path("table.csv").rename("moved.csv")
    table().with_columns(y=table()["y"].scatter(5, 0.0)).write_csv("table.csv")
    assert train("resume=run") == 2
    assert "the data has changed" in capsys.readouterr().err
    monkeypatch.chdir("plugins")
    assert train(*LINEAR, "resume=../run", "data.path=../moved.csv") == 0
    before = metrics("../run")
    assert train("resume=../run") == 0
    assert metrics("../run") == before


def test_fit_resumes_with_the_same_frame():
    keys = {"target": "y", "model": "linear", "overrides": ["trainer.max_steps=8", "guard=off"]}
    stopping = keys | {"overrides": keys["overrides"] + callback("Signal", number=signal.SIGINT.value, step=3)}
    with pytest.raises(KeyboardInterrupt):
        ogive.fit(table(), **stopping, out="run")
    with pytest.raises(ogive.OgiveError, match="batch_size cannot change"):
        ogive.fit(table(), resume="run", batch_size=7)
    resumed = ogive.fit(table(), **keys, resume="run")
    assert resumed.metrics["train/resumed_at_step"] == 3
    assert resumed.predict(table()).equals(ogive.fit(table(), **keys).predict(table()))


def test_a_damaged_checkpoint_is_refused_and_left_alone(capsys):
    interrupted(*LINEAR)
    good = CHECKPOINT.read_bytes()
    place = good.index(b"state_dict")
    for bad in (b"", good[: len(good) // 2], good[:place] + b"X" + good[place + 1 :]):
        CHECKPOINT.write_bytes(bad)
        assert train("resume=run") == 2
        assert "is damaged" in capsys.readouterr().err
        assert CHECKPOINT.read_bytes() == bad
    CHECKPOINT.write_bytes(good)
    assert train("resume=run") == 0


def test_a_full_disk_leaves_the_last_checkpoint_whole(capsys):
    interrupted(*LINEAR)
    good, limits = CHECKPOINT.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) // 2, limits[1]))
    try:
        status = train("resume=run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2
    assert f"could not write {CHECKPOINT}" in capsys.readouterr().err
    assert list(CHECKPOINT.parent.iterdir()) == [CHECKPOINT]
    assert CHECKPOINT.read_bytes() == good
    assert train("resume=run") == 0


def test_a_diverged_run_leaves_no_weights_and_frees_its_folder(capsys):
    slowly = ["optim=sgd", "optim.clip=0", "optim.lr=3", "trainer.max_steps=400", "optim.patience=0"]
    assert train(*LINEAR, *slowly, "out=run") == 2
    assert "diverged" in capsys.readouterr().err
    assert not CHECKPOINT.exists()
    assert not Path("run/model").exists()
    assert train(*LINEAR, "out=run") == 0


def test_a_folder_is_never_shared_or_overwritten(capsys):
    with folder.held(Path("run")):
        assert train(*LINEAR, "out=run") == 2
    assert "another run is working" in capsys.readouterr().err
    Path("config.yaml").write_text("mine: 1")
    assert [train(*LINEAR, f"out={out}") for out in (".", "table.csv", "table.csv/run")] == [2, 2, 2]
    assert Path("config.yaml").read_text() == "mine: 1"
    assert train(*LINEAR, "data.target=absent", "out=deep/run") == 2
    assert not Path("deep").exists()


@pytest.mark.parametrize(
    ("command", "new"),
    [
        (["model=tiny", *TABLE, "model.width=5"], table(seed=1)),
        pytest.param(SERIES, series(seed=1), marks=pytest.mark.slow),
    ],
)
def test_init_starts_from_the_saved_model_and_its_encoders(command, new):
    assert train(*command, "trainer.max_steps=30", "out=first") == 0
    new.write_csv("new.csv")
    further = ["init=first", "data.path=new.csv", "trainer.max_steps=4", "seed=3", "guard=off"]
    assert train(*further, "optim.lr=1e-7", "out=still") == 0
    assert_same_weights("still", "first", tolerance=1e-5)

    assert train(*further, "out=second") == 0
    assert any((weights("second")[name] - value).abs().max() > 1e-3 for name, value in weights("first").items())
    assert train("--config-dir", "second", "--config-name", "config", "out=again") == 0
    assert_same_weights("again", "second")
    fitted = ogive.fit(new, init="first", overrides=further[2:])
    np.testing.assert_allclose(fitted.predict(new)["mean"], ogive.load("second").predict(new)["mean"], atol=1e-5)
    assert train(*further, "model=linear") == 2

    interrupted(*further, step=2)
    assert train(*further, "resume=run") == 0
    assert_same_weights("run", "second")


def test_a_users_checkpoint_loads_without_running_code():
    interrupted(*LINEAR)
    assert torch.load(CHECKPOINT, weights_only=True)["pytorch-lightning_version"] == lightning.__version__


def test_running_out_of_memory_is_one_line(monkeypatch, capsys):
    monkeypatch.setattr("ogive.data.table.observe", lambda *_: np.empty(2**60, np.uint8))
    assert train(*LINEAR, "out=run") == 1
    assert capsys.readouterr().err.splitlines()[-1].startswith("error: memory ran out.")
