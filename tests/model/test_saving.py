"""Saving over a model, and into folders that hold scores."""

import contextlib
import errno
import json
import os
import shutil
import sys

import pytest
from support.small_models import quick, table, table_model

import ogive
from ogive.model import store

FILES = ["model.json", "weights.safetensors"]


def packed(model):
    return store.pack(model._targets)


@pytest.fixture(scope="module")
def new():
    return quick(table(), "linear")


@contextlib.contextmanager
def before_each_step(action):
    """Call `action` whenever a file is about to be opened, flushed, moved or removed."""

    def watch(frame, event, function):
        if event == "c_call" and function in (open, os.fsync, os.replace, os.unlink):
            action()

    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(None)


def test_a_kill_at_any_step_leaves_the_old_model_or_the_new(new, tmp_path):
    def moments(model, folder):
        left = []
        with before_each_step(lambda: left.append(shutil.copytree(folder, tmp_path / f"{folder.name}-{len(left)}"))):
            model.save(folder)
        assert sorted(path.name for path in folder.iterdir()) == FILES
        return left

    table_model().save(tmp_path / "m")
    left = moments(new, tmp_path / "m")
    is_new = [[packed(table_model()), packed(new)].index(packed(ogive.load(folder))) for folder in left]
    assert is_new == sorted(is_new) and set(is_new) == {0, 1}
    third = quick(table(), "linear", "seed=1")
    for folder in moments(third, left[is_new.index(1)]):  # killed again, over what the first kill left
        assert packed(ogive.load(folder)) in (packed(new), packed(third))


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_so_does_a_failure(fault, new, tmp_path):
    table_model().save(tmp_path)
    steps = []
    with before_each_step(lambda: steps.append(0)):
        new.save(tmp_path)
    for failing in range(len(steps)):
        table_model().save(tmp_path)
        assert sorted(tmp_path.glob("[!.]*")) == [tmp_path / name for name in FILES]

        def fail(count=iter(range(999)), failing=failing):  # noqa: B008
            if next(count) == failing:
                raise fault

        with contextlib.suppress(type(fault), ogive.OgiveError), before_each_step(fail):
            new.save(tmp_path)
        assert packed(ogive.load(tmp_path)) in (packed(table_model()), packed(new))


def test_a_runs_scores_never_pass_for_another_models(new, tmp_path):
    own = quick(table(), "linear", "seed=1", out=(run := tmp_path / "run"))
    (tmp_path / "link").symlink_to(run / "model")
    for folder in (run, run / "model", tmp_path / "link"):
        with pytest.raises(ogive.OgiveError, match="another run"):
            new.save(folder)
    for folder in (run / "model", run, run / "copy"):
        own.save(folder)
    assert ogive.load(run).metrics == own.metrics
    store.save(new._targets, run)  # as earlier versions let happen
    assert ogive.load(run).metrics == {}


def test_scores_that_a_user_put_beside_a_model_are_set_aside(new, tmp_path):
    table_model().save(tmp_path)
    (tmp_path / "metrics.json").write_text(json.dumps(table_model().metrics))
    with pytest.warns(ogive.OgiveWarning, match="metrics.old.json"):
        new.save(tmp_path)
    assert ogive.load(tmp_path).metrics == {}
    with pytest.raises(ogive.OgiveError, match=r"already holds model\.json"):
        quick(table(), "linear", out=tmp_path)
