"""What a process makes of Slurm's variables, and of Windows. No other process is started."""

import signal
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import lightning
import pytest
import torch
from lightning.pytorch.utilities import rank_zero_only
from support.commands import LINEAR, train
from support.small_models import SERIES_KEYS, quick, series

from ogive.config import strategies
from ogive.run import workers
from ogive.system import ranks


@pytest.fixture
def slurm(monkeypatch):
    def set_variables(**variables):
        for name, value in (variables | {"JOB_NAME": "train", "JOB_ID": 1}).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return set_variables


def test_the_prior_is_tuned_in_a_batch_script_that_has_several_tasks(slurm, monkeypatch):
    slurm(NTASKS=4, PROCID=0, LOCALID=0, NODEID=0)
    monkeypatch.setattr("ogive.ensemble.prior._FEWEST_EXAMPLES", 1)
    assert quick(series(), "dense", steps=4, members=1, **SERIES_KEYS).metrics["test/crps"] > 0


def test_a_task_that_runs_alone_logs_whatever_its_number(slurm, monkeypatch):
    slurm(STEP_NUM_TASKS=4, NTASKS=4, PROCID=2, LOCALID=2, NODEID=0)
    monkeypatch.setattr(rank_zero_only, "rank", 2)  # as Lightning sets it when it is imported
    assert train(*LINEAR, "out=run") == 0
    assert "test/crps" in next(Path("run/logs").rglob("metrics.csv")).read_text()
    assert rank_zero_only.rank == 2


def test_tasks_may_be_spread_unevenly(slurm, monkeypatch):
    for rank, (node, local_rank, on_node) in enumerate([(0, 0, 2), (0, 1, 2), (1, 0, 2), (1, 1, 2), (2, 0, 1)]):
        slurm(STEP_NUM_TASKS=5, STEP_NUM_NODES=3, STEP_TASKS_PER_NODE="2(x2),1")
        slurm(PROCID=rank, LOCALID=local_rank, NODEID=node)
        place = ranks.place()
        assert place == (rank, 5, local_rank, on_node, node)
        with monkeypatch.context() as joined:
            for name, value in place.environment().items():
                joined.setenv(name, value)
            joined.setattr(rank_zero_only, "rank", 0)  # which the trainer changes
            keys = {"accelerator": "cpu"}
            trainer = lightning.Trainer(**keys | strategies.trainer_arguments({"name": "ddp"}, keys), logger=False)
            assert trainer.strategy.root_device.type == "cpu"
            assert trainer.strategy.distributed_sampler_kwargs == {"num_replicas": 5, "rank": rank}


@pytest.mark.parametrize(("visible", "gpu"), [(1, 0), (4, 3)])
def test_a_task_takes_a_gpu_that_it_can_see(slurm, monkeypatch, visible, gpu):
    slurm(STEP_NUM_TASKS=4, STEP_NUM_NODES=1, STEP_TASKS_PER_NODE=4, PROCID=3, LOCALID=3, NODEID=0)
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: visible)
    assert strategies.trainer_arguments({"name": "members"}, {"callbacks": []})["devices"] == [gpu]
    ddp = strategies.trainer_arguments({"name": "ddp"}, {})
    gpus = ddp["devices"] if isinstance(ddp["devices"], list) else range(ddp["devices"])
    assert gpus[ddp["plugins"][0].local_rank()] == gpu and len(gpus) * ddp["num_nodes"] == 4


def test_on_windows_workers_get_no_interface_and_are_sent_no_sigint(monkeypatch):
    def interrupted(_):
        signal.raise_signal(signal.SIGINT)
        return [0]

    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)
    monkeypatch.setattr(workers, "sys", SimpleNamespace(platform="win32", path=[], executable="python"))
    monkeypatch.setattr(workers, "subprocess", processes := MagicMock())
    monkeypatch.setattr(workers, "_wait", interrupted)
    with pytest.raises(KeyboardInterrupt):
        workers.call(print, 1, 1)
    assert "GLOO_SOCKET_IFNAME" not in processes.Popen.call_args.kwargs["env"]
    processes.Popen.return_value.__enter__.return_value.send_signal.assert_not_called()
