"""Models from modules that a user's own Trainer has trained."""

import lightning
import pytest
import torch
from polars.testing import assert_frame_equal
from support.commands import series, table

import ogive
from ogive.plugin import registry

pytestmark = pytest.mark.filterwarnings("ignore")


def plugin(name):
    return registry.discover().find("model", name).cls


def trained(module, data, epochs=1):
    quiet = dict.fromkeys(["logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"], False)
    lightning.Trainer(max_epochs=epochs, accelerator="cpu", **quiet).fit(module, data)
    return module


def test_it_is_calibrated_scored_and_saved():
    torch.manual_seed(0)
    test = table(3000, seed=1)
    data = ogive.TableDataModule(table(3000), target="y", test_path=test)
    modules = [trained(plugin("tiny")(data.spec, ogive.heads.Bernstein(5), 6), data, 3) for _ in range(2)]
    model = ogive.calibrate(modules, data)
    found = model.predict(test)
    assert test["y"].is_between(found["q0.05"], found["q0.95"]).mean() == pytest.approx(0.9, abs=0.04)
    assert model.metrics["test/mae"] == pytest.approx((found["q0.5"] - test["y"]).abs().mean())
    with torch.no_grad():
        modules[0].net[0].weight.zero_()  # the model has its own copy
    model.save("saved")
    assert_frame_equal(ogive.load("saved").predict(test), found)


def test_series():
    data = ogive.SeriesDataModule(series(), target="y", time="t", series="id", horizon=3, lookback=8)
    model = ogive.calibrate(trained(plugin("tiny_series")(data.spec, ogive.heads.Point("huber")), data), data)
    model.save("saved")
    assert_frame_equal(ogive.load("saved").predict(series()), model.predict(series()))


def test_what_cannot_be_built_again_predicts_but_is_not_saved():
    class Nameless(plugin("tiny")):
        pass

    data, head = ogive.TableDataModule(table(), target="y"), ogive.heads.Normal()
    altered, unlike = plugin("tiny")(data.spec, head), [plugin("tiny")(data.spec, head, width) for width in (2, 3)]
    altered.net[1] = torch.nn.ReLU()
    for module, message in [(Nameless(data.spec, head), "register"), (altered, "something else"), (unlike, "differ")]:
        model = ogive.calibrate(module, data)
        assert model.predict(table(5)).height == 5
        with pytest.raises(ogive.OgiveError, match=message):
            model.save("saved")


def test_misuse():
    data = ogive.TableDataModule(table(), target="y", val=0)
    module = plugin("tiny")(data.spec, ogive.heads.Normal())
    for arguments, message in [
        ((module, data), "no validation rows"),
        ((module, ogive.TableDataModule(table().drop("x"), target="y")), "other data"),
        ((torch.nn.Linear(1, 1), data), "TableModule"),
        ((module, lightning.LightningDataModule()), "TableDataModule"),
    ]:
        with pytest.raises(ogive.OgiveError, match=message):
            ogive.calibrate(*arguments)


def test_other_splits_are_refused_and_a_lost_step_is_reported():
    class Ramp(ogive.TableModule):
        def __init__(self, spec, head):
            super().__init__(spec, head)
            self.layer = torch.nn.Linear(spec.numeric, head.width)

        def forward(self, batch):
            return self.layer(batch.numeric) * min(1, self.global_step / 9)

    data, other = (ogive.TableDataModule(table(), target="y", seed=seed) for seed in (0, 1))
    module = trained(Ramp(data.spec, ogive.heads.Point()), data)
    with pytest.raises(ogive.OgiveError, match="trained on other rows, columns or splits"):
        ogive.calibrate(module, other)
    module.trainer = None
    with pytest.warns(ogive.OgiveWarning, match="depend on global_step"):
        ogive.calibrate(module, data)
