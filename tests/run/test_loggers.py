"""What loggers receive: real MLflow on a local file, W&B offline, and objects."""

from pathlib import Path

import lightning
import pytest
from lightning.pytorch.loggers import Logger, MLFlowLogger, WandbLogger
from support.commands import LINEAR, metrics, table, train
from support.small_models import quick

import ogive
from ogive.cli import main


@pytest.fixture(autouse=True)
def offline(folder, monkeypatch):
    settings = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true", "WANDB_ERROR_REPORTING": "false"}
    settings |= {"WANDB_MODE": "offline", "WANDB_SILENT": "true", "WANDB_CONSOLE": "off", "WANDB_DISABLE_GIT": "true"}
    settings |= {"WANDB__DISABLE_STATS": "true", "WANDB_X_DISABLE_STATS": "true", "WANDB_X_DISABLE_META": "true"}
    settings |= {f"WANDB_{kind}_DIR": str(folder / "home") for kind in ("CACHE", "CONFIG", "DATA")}
    for name, value in (settings | {"MLFLOW_TRACKING_URI": ""}).items():
        monkeypatch.setenv(name, value)


class Recorder(Logger):
    name, version = "recorder", 0

    def __init__(self):
        self.config, self.rows, self.status = {}, [], None

    def log_hyperparams(self, params):
        self.config |= params

    def log_metrics(self, metrics, step=None):
        self.rows.append(metrics)
        self.status = None

    def finalize(self, status):
        self.status = status


class Counter(lightning.Callback):
    ends = 0

    def on_train_end(self, *_):
        self.ends += 1


@pytest.mark.slow
def test_mlflow_gets_one_whole_run_for_each_job():
    import mlflow

    assert train(*LINEAR, "logger=mlflow", "strategy=ddp", "out=ranks") == 0  # both find no database
    assert train("-m", *LINEAR, "logger=mlflow", "optim.lr=0.01,1e30", "optim.clip=0", "+tags=[a]", "out=sweep") != 0
    assert main(["backtest", *LINEAR, "logger=mlflow", "folds=2", "out=folds"]) == 0
    model = quick(table(), "linear", "logger=mlflow")
    client = mlflow.MlflowClient(uri := f"sqlite:///{Path('mlflow.db').absolute()}")
    of_ranks, *runs = client.search_runs(
        [client.get_experiment_by_name("ogive").experiment_id], order_by=["start_time"]
    )
    assert of_ranks.info.status == "FINISHED" and "test/crps" in of_ranks.data.metrics
    assert [run.info.status for run in runs] == ["FINISHED", "FAILED", "FINISHED", "FINISHED", "FINISHED"]
    assert runs[0].data.params.items() >= {"optim/lr": "0.01", "tags": "['a']", "model/members": "2"}.items()
    for run, name in zip([runs[0], *runs[2:4]], ["sweep/0", "folds/fold1", "folds/fold2"], strict=True):
        assert run.info.run_name.endswith(name) and run.data.metrics["test/crps"] == metrics(name)["test/crps"]
    assert runs[4].data.metrics["test/crps"] == model.metrics["test/crps"]
    assert len(client.get_metric_history(runs[4].info.run_id, "val/loss")) > 1

    users_logger = MLFlowLogger(tracking_uri=uri)
    quick(table(), "linear", logger=users_logger)
    with pytest.warns(ogive.OgiveWarning, match="did not take the config"):  # MLflow lets no parameter change
        ogive.fit(table(), "linear", target="y", overrides=["optim.steps=2"], logger=users_logger)
    users_logger.log_metrics({"mine": 1})
    assert client.get_run(users_logger.run_id).data.metrics.keys() >= {"mine", "test/crps"}


@pytest.mark.slow
def test_wandb_runs_end_with_their_jobs_but_a_users_stays_open(monkeypatch):
    import wandb

    ended, finish = [], wandb.Run.finish

    def watched(run, exit_code=None):
        ended.append((run.config["optim"]["lr"], run.summary.get("test/crps"), exit_code))
        finish(run, exit_code=exit_code)

    monkeypatch.setattr(wandb.Run, "finish", watched)
    try:
        train("-m", *LINEAR, "logger=wandb", "logger.offline=true", "optim.lr=0.01,1e30", "optim.clip=0", "out=sweep")
        assert ended == [(0.01, metrics("sweep/0")["test/crps"], 0), (1e30, None, 1)]
        assert len(list(Path("sweep").glob("*/wandb/offline-run-*"))) == 2 and wandb.run is None
        users_logger = WandbLogger(offline=True)
        quick(table(), "linear", logger=users_logger)
        quick(table(), "linear", "logger=wandb")  # joins the run that the user has open
        users_logger.log_metrics({"mine": 1})
        assert len(ended) == 2 and wandb.run is users_logger.experiment
    finally:
        wandb.teardown()


def test_objects_are_used_and_not_saved(monkeypatch):
    logger, counter = Recorder(), Counter()
    model = quick(table(), "linear", logger=logger, callbacks=[counter], test_path=table(), out="run")
    assert counter.ends == 1 and logger.status == "success"
    assert "val/loss" in logger.rows[0] and logger.rows[-1]["test/crps"] == model.metrics["test/crps"]
    assert logger.config["data"]["test_path"] == "???" and logger.config["optim"]["steps"] == 20
    assert "test_loggers" not in Path("run/config.yaml").read_text()

    monkeypatch.setattr("ogive.run.finishing.assess", lambda *_: 1 / 0)  # once Lightning has called it a success
    with pytest.raises(ZeroDivisionError):
        quick(table(), "linear", logger=[logger], callbacks=counter)
    assert counter.ends == 2 and logger.status == "failed"


def test_objects_that_cannot_be_used():
    with pytest.raises(ogive.OgiveError, match=r'overrides=\["logger=csv"\]'):
        quick(table(), "linear", logger="csv")
    with pytest.raises(ogive.OgiveError, match="torchrun"):
        quick(table(), "linear", "strategy=ddp", callbacks=Counter())


def test_an_outage_gives_one_warning_and_the_run_goes_on():
    class Unreachable(Recorder):
        def log_metrics(self, metrics, step=None):
            if "test/crps" not in metrics:
                raise ConnectionError(f"no answer at step {step}")
            super().log_metrics(metrics)

        def finalize(self, status):
            raise ConnectionError("no answer at the end")

    logger, other = Unreachable(), Recorder()
    with pytest.warns(ogive.OgiveWarning) as caught:
        model = ogive.fit(table(), "linear", target="y", overrides=["optim.steps=20"], logger=[logger, other])
    assert sum("no answer" in str(warning.message) for warning in caught) == 1
    assert logger.rows[0]["test/crps"] == model.metrics["test/crps"] and len(other.rows) > 2
