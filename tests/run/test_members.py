"""`strategy=members` on two real processes."""

import os
import signal
from pathlib import Path

import lightning
import pytest
from support.commands import SERIES, TABLE, assert_same_weights, metrics, train

pytestmark = pytest.mark.slow
JOB = ["model=tiny", *TABLE, "model.members=5", "model.dropout=0.2", "optim.steps=300", "engine=fused", "trainer=cpu"]


class Loss(lightning.Callback):
    """Kills the second rank, once."""

    def on_train_epoch_end(self, trainer, _):
        if trainer.global_step > 100 and os.environ.get("RANK") == "1" and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)


def test_two_ranks_give_the_bits_of_one_process_even_after_one_is_lost(capfd, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")]))
    assert train(*JOB, "out=one") == 0
    assert train(*JOB, "strategy=members", f"+callbacks.loss._target_={__name__}.Loss", "out=two") == 1
    said = capfd.readouterr().err
    assert "ogive train resume=two" in said
    assert "Traceback" not in said
    assert train("resume=two") == 0
    assert_same_weights("one", "two")
    assert metrics("two")["train/resumed_at_step"] > 0
    assert [metrics("two")[key] for key in ("test/crps", "train/loss")] == [
        metrics("one")[key] for key in ("test/crps", "train/loss")
    ]


def test_series_with_a_refit_agree_too():
    job = [*SERIES, "model.members=3", "optim.steps=200", "engine=fused", "trainer=cpu"]
    assert train(*job, "out=one") == train(*job, "strategy=members", "trainer.devices=2", "out=two") == 0
    assert_same_weights("one", "two")
