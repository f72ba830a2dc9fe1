import json
import signal
import sys
from pathlib import Path

import pytest
import yaml
from hydra.core.config_store import ConfigStore
from support.commands import LINEAR, TABLE, assert_same_weights, callback, metrics, table, train

from ogive.cli import main

TINY = ["model=tiny", *TABLE, "trainer.max_steps=8"]
SEARCH = ["-m", "search=optuna", "search.random_trials=2", *TINY, "optim.lr=tag(log,interval(1e-4,1e-1))"]


def config(run):
    return yaml.safe_load(Path(run, "config.yaml").read_text(encoding="utf-8"))


def folders(out):
    return sorted(path.name for path in Path(out).glob("[!.]*") if path.is_dir())


def test_a_sweep_runs_each_job_as_a_single_run_would_and_ranks_them(capsys):
    assert train("-m", *TINY, "model=linear,tiny", "optim.lr=0.001,0.3", "out=sweep") == 0
    assert folders("sweep") == ["0", "1", "2", "3"]
    tried = {(config(f"sweep/{n}")["model"]["name"], config(f"sweep/{n}")["optim"]["lr"]) for n in range(4)}
    assert tried == {(model, rate) for model in ("linear", "tiny") for rate in (0.001, 0.3)}
    header, *rows = capsys.readouterr().out.strip().splitlines()
    assert header.split()[-2:] == ["model", "optim.lr"]
    ranked = [metrics(row.split()[1])["val/crps"] for row in rows]
    assert len(ranked) == 4
    assert ranked == sorted(ranked)

    assert train(*TINY, "optim.lr=0.3", "out=single") == 0
    assert_same_weights("single", "sweep/3")
    assert train("-m", *TINY, "out=sweep") == 2
    assert "already holds a sweep" in capsys.readouterr().err
    assert train("-m", *TINY, "out=single") == 2


@pytest.mark.parametrize(
    ("swept", "status", "cause"),
    [
        ("model.crash=true,false", 1, "ZeroDivisionError: as asked"),
        pytest.param("data.target=absent,y", 2, 'no column "absent"', marks=pytest.mark.slow),
        ("optim.lr=-1,0.01", 2, "optim.lr must be above 0"),
    ],
)
def test_a_failed_job_is_listed_and_the_others_still_run(swept, status, cause, capsys):
    assert train("-m", *TINY, swept, "out=sweep") == status
    said = capsys.readouterr().err
    assert f"failed: {Path('sweep/0')} ({swept.partition('=')[0]}=" in said
    assert cause in said
    assert metrics("sweep/1")["train/steps"] == 8


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        ("optim.lrr=0.1,0.2", '"optim.lr"'),
        ("model=linear,tinny", '"tiny"'),
        ("trainer.max_epoch=1,2", '"trainer.max_epochs"'),
        ("optim.lr=interval(0.1,0.2)", "search=optuna"),
        ("hydra/launcher=jobilb", '"joblib"'),
        ("hydra.launcher.n_jobs=2", "hydra/launcher=NAME"),
    ],
)
def test_a_mistake_stops_the_sweep_before_any_job(mistake, advice, capsys):
    assert train("-m", *LINEAR, mistake, "out=sweep") == 2
    assert advice in capsys.readouterr().err
    assert not Path("sweep").exists()


def test_a_sweep_that_trained_nothing_can_be_corrected_in_place():
    assert train("-m", *LINEAR, "data.target=absent", "seed=1,2", "out=sweep") == 2
    assert train("-m", *LINEAR, "seed=1", "out=sweep") == 0
    assert folders("sweep") == ["0"]


def test_a_missing_extra_is_named(monkeypatch, capsys):
    train(*LINEAR, "--cfg", "job")
    monkeypatch.delitem(ConfigStore.instance().repo["hydra"]["launcher"], "joblib.yaml", raising=False)
    assert train("-m", *LINEAR, "hydra/launcher=joblib") == 2
    monkeypatch.delitem(sys.modules, "ogive.run.search", raising=False)
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert train(*SEARCH) == 2
    said = capsys.readouterr().err
    assert "ogive[launchers]" in said
    assert "ogive[optuna]" in said


@pytest.mark.slow
def test_swept_paths_columns_and_lists_arrive_as_typed():
    path, out = "year=2019/größe (m²).csv", "it's #1 (größe)/a,b"
    Path(path).parent.mkdir()
    table().rename({"y": "Sale Price", "x": "2024"}).with_columns(z=table()["x"] ** 2).write_csv(path)
    keys = [f"data.path={path}", "data.target=Sale Price,2024", "data.features=[kind,z],[z]"]
    assert train("-m", *LINEAR, *keys, f"out={out}") == 0
    data = [config(f"{out}/{n}")["data"] for n in range(4)]
    assert [(one["target"], one["features"]) for one in data] == [
        (target, features) for target in ("Sale Price", "2024") for features in (["kind", "z"], ["z"])
    ]


def test_an_interrupted_sweep_resumes_and_repeats_no_job(capsys):
    stop = callback("Signal", number=signal.SIGTERM.value, step="99,3")
    assert train("-m", *LINEAR, *stop, "out=sweep") == 143
    assert "ogive train resume=sweep\n" in capsys.readouterr().err
    first = metrics("sweep/0")
    assert train("resume=sweep", "seed=5") == 2
    assert train("resume=sweep") == 0
    assert metrics("sweep/0") == first
    assert metrics("sweep/1")["train/resumed_at_step"] == 3
    assert_same_weights("sweep/0", "sweep/1")


@pytest.mark.parametrize(
    ("extra", "launcher"),
    [
        ("joblib", ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "seed=0,1"]),
        ("submitit", ["hydra/launcher=submitit_local"]),
    ],
)
@pytest.mark.slow
def test_launchers_find_loose_plugins(extra, launcher):
    pytest.importorskip(extra)
    assert train("-m", *TINY, *launcher, "out=a sweep") == 0
    assert train(*TINY, "out=single") == 0
    assert_same_weights("a sweep/0", "single", tolerance=1e-6)


@pytest.mark.slow
def test_a_search_stays_in_its_space_and_resumes_as_if_unbroken(capsys):
    optuna = pytest.importorskip("optuna")
    space = ["model.width=range(2,9,3)", "optim.betas=[0.9,0.99],[0.8,0.9]", "optim=choice(adam,adamw)"]
    assert train(*SEARCH, *space, "search.trials=4", "out=whole") == 0
    configs = [config(f"whole/{n}") for n in range(4)]
    assert all(1e-4 <= one["optim"]["lr"] <= 1e-1 and one["model"]["width"] in (2, 5, 8) for one in configs)
    assert all(one["optim"]["betas"] in ([0.9, 0.99], [0.8, 0.9]) for one in configs)
    best = min(range(4), key=lambda n: metrics(f"whole/{n}")["val/crps"])
    assert f"Best: {Path('whole', str(best))} " in capsys.readouterr().out

    assert train(*SEARCH, *space, "search.trials=3", "out=parts") == 0
    log, first = Path("parts/study.log"), metrics("parts/0")
    log.write_bytes(log.read_bytes()[:-20])  # killed while recording the last score, holding the study's lock
    Path("parts/study.log.lock").symlink_to(log.absolute())
    assert train(*SEARCH, *space, "search.trials=4", "out=parts") == 0
    assert folders("parts") == ["0", "1", "2", "3"]
    assert metrics("parts/0") == first
    assert_same_weights("parts/3", "whole/3")
    storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(log)))
    scores = [trial.value for trial in optuna.load_study(study_name="ogive", storage=storage).trials]
    assert scores == [metrics(f"whole/{n}")["val/crps"] for n in range(4)]
    assert train(*SEARCH, "search.trials=5", "out=parts") == 2


def test_a_search_takes_up_the_trial_that_was_interrupted():
    pytest.importorskip("optuna")
    command = [*SEARCH, *callback("Signal", number=signal.SIGINT.value, step=3), "search.trials=1", "out=search"]
    assert train(*command) == 130
    assert train(*command) == 0
    assert folders("search") == ["0"]
    assert metrics("search/0")["train/resumed_at_step"] == 3


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ([*SEARCH, "data.val=0"], "data.val"),
        (SEARCH[:-1], "nothing to search"),
        (SEARCH[1:-1], "Add -m"),
        ([*SEARCH, "search.trails=3"], '"search.trials"'),
    ],
)
def test_a_search_that_cannot_work_says_why(command, advice, capsys):
    pytest.importorskip("optuna")
    assert train(*command) == 2
    assert advice in capsys.readouterr().err


def scored(name, val, test, **data):
    Path(name).mkdir(parents=True)
    scores = {"test/crps": test} | ({} if val is None else {"val/crps": val})
    Path(name, "metrics.json").write_text(json.dumps(scores))
    Path(name, "config.yaml").write_text(yaml.safe_dump({"seed": 0, "out": name, "data": {"target": "y", **data}}))


def test_compare_ranks_by_validation_and_shows_what_differs(capsys):
    scored("runs/a", val=2.0, test=0.1, batch_size=16)
    scored("runs/b", val=1.0, test=9.0, batch_size=32)
    scored("blind", val=None, test=0.01, batch_size=16)
    assert main(["compare", "blind", "runs", "runs/a"]) == 0
    said = capsys.readouterr()
    assert [line.split() for line in said.out.splitlines()] == [
        ["rank", "run", "val/crps", "test/crps", "data.batch_size"],
        ["1", "runs/b", "1.000", "9.000", "32"],
        ["2", "runs/a", "2.000", "0.1000", "16"],
        ["-", "blind", "-", "0.01000", "16"],
    ]
    assert "same thing" not in said.err
    scored("other", val=0.5, test=0.5, target="x")
    assert main(["compare", "runs", "other"]) == 0
    assert "differ in data.target" in capsys.readouterr().err
    assert [main(["compare", *names]) for names in ([], ["absent"], ["plugins"])] == [2, 2, 2]
