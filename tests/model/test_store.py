import copy
import json
import pickle
from dataclasses import make_dataclass
from pathlib import Path

import polars as pl
import pytest
import torch
from support.small_models import SERIES_KEYS, quick, series, series_model, table, table_model

import ogive
from ogive.runtime import FORMAT

LOOSE = """
import ogive, torch

@ogive.register("loose_net")
class Loose(ogive.TableModule):
    def __init__(self, spec, head):
        super().__init__(spec, head)
        self.layer = torch.nn.Linear(spec.numeric, head.width)

    def forward(self, batch):
        return self.layer(batch.numeric)
"""


def edited(model, folder, path, value):
    model.save(folder)
    description = node = json.loads((folder / "model.json").read_text(encoding="utf-8"))
    *parents, last = [int(key) if key.isdecimal() else key for key in path.split(".")]
    for key in parents:
        node = node[key]
    node[last] = value
    (folder / "model.json").write_text(json.dumps(description))
    return folder


@pytest.mark.parametrize(("trained", "frame"), [(table_model, table(20)), (series_model, series(ahead=3))])
def test_a_round_trip_changes_neither_predictions_nor_files(trained, frame, tmp_path):
    trained().save(tmp_path / "a")
    with torch.inference_mode():
        loaded = ogive.load(tmp_path / "a")
    assert loaded.predict(frame).equals(trained().predict(frame))
    loaded.save(tmp_path / "b")
    first, second = (json.loads((tmp_path / name / "model.json").read_bytes()) for name in "ab")
    assert first == second  # which includes the weights' hash


@pytest.mark.parametrize(
    "keys", [{"lower": -99, "weight": "w", "na_values": ["?", -1]}, {"scale": False, "time": "when"}]
)
def test_unusual_settings_pass_the_checks_on_loading(keys):
    frame = table().with_columns(pl.col("when").dt.replace_time_zone("Asia/Kolkata"), w=1).rename({"x": "größe"})
    model = quick(frame, "linear", steps=2, **keys)
    assert copy.deepcopy(model).predict(frame).equals(model.predict(frame))


def test_a_model_of_a_loose_plugin_pickles_and_needs_its_plugin(tmp_path, monkeypatch):
    (tmp_path / "plugins").mkdir()
    (tmp_path / "plugins" / "loose.py").write_text(LOOSE)
    monkeypatch.chdir(tmp_path)
    model = quick(table(), "loose_net", steps=2)
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        assert twin.predict(table(5)).equals(model.predict(table(5)))
        assert twin.metrics == model.metrics
    model.save("saved")
    (tmp_path / "plugins" / "loose.py").unlink()
    with pytest.raises(ogive.OgiveError, match='the model plugin "loose_net" is not installed'):
        ogive.load("saved")


@pytest.mark.parametrize(
    ("path", "value", "complaint"),
    [
        ("format", 4, "has format 4, and this Ogive reads format 3. Upgrade"),
        ("components.0.weight", 0.5, "weights do not add up to 1"),
        ("components.0.kind", "prior", "components are not ones"),
        ("components.0.settings.shares", [-1], "shares.0 is not valid"),
        ("versions.arithmetic", 2, "version 2 of Ogive's arithmetic, and version 1 is installed"),
        ("levels.3", 0.002, "its levels are not those of its format"),
        ("format", "1" * 9999, "not a version number"),
        ("members", 10**9, "members does not match"),
        ("plugin", ["linear"], "model.plugin is not valid"),
        ("plugin", "dense", "does not match the plugin"),
        ("arguments.embedding", 10**10, "far larger network than its weights"),
        ("arguments.embedding", 5, "does not fit the plugin"),
        ("encoding.upper", 10**400, "encoding.upper is not valid"),
        ("encoding.scaling.scale", float("nan"), "scaling.scale is not valid"),
        ("encoding.encoder.columns.1.scale", 0, r"columns.1.numeric.scale is not valid"),
        ("encoding.encoder.columns.0.levels", ["a", "a", "c", "d"], "damaged"),
        ("encoding.encoder.columns.0.name", "\ud800", "damaged"),
        ("encoding.encoder.columns.2.zone", "Mars/Olympus", "damaged"),
        ("encoding.lower", -1, "does not match the plugin and its spec"),
        ("calibration.offsets", [[0]], "wrong shape"),
        ("weights_sha256", "", "not the file that model.json was saved with"),
    ],
)
def test_a_changed_description_gets_a_short_error(path, value, complaint, tmp_path):
    with pytest.raises(ogive.OgiveError, match=complaint) as caught:
        ogive.load(edited(table_model(), tmp_path, path, value))
    assert len(str(caught.value)) < 500


def test_changed_series_settings(tmp_path):
    model = quick(series(), "gru", steps=1, members=1, **SERIES_KEYS)
    changes = {
        "encoding.lookback": 10**9,
        "encoding.frequency.stride": 0,
        "arguments.steps": -1,
        "arguments.layers": 10**6,
    }
    for path, value in changes.items():
        with pytest.raises(ogive.OgiveError, match=r"damaged|does not fit"):
            ogive.load(edited(model, tmp_path, path, value))


@pytest.mark.parametrize("content", [b"", b'{"format": 1', b"[]", b"\xff\xfe", pytest.param(b"[" * 100_000, id="deep")])
def test_a_file_that_is_no_description(content, tmp_path):
    (tmp_path / "model.json").write_bytes(content)
    with pytest.raises(ogive.OgiveError, match="is damaged"):
        ogive.load(tmp_path)


@pytest.mark.parametrize("folder", sorted(Path(__file__).parent.glob("saved/*/*")), ids=lambda path: path.name)
def test_a_model_saved_in_any_released_format_predicts_what_it_did(folder):
    found, expected = ogive.load(folder).predict(folder / "input.csv"), pl.read_csv(folder / "expected.csv")
    columns = ["mean", "q0.05", "q0.5", "q0.95"]
    torch.testing.assert_close(found[columns].to_torch(), expected[columns].to_torch(), rtol=1e-4, atol=1e-4)


def test_every_released_format_has_samples():
    assert {folder.name for folder in Path(__file__).parent.glob("saved/*")} == {
        f"format{n + 1}" for n in range(FORMAT)
    }


def test_a_new_field_of_the_spec_leaves_saved_models_readable(tmp_path, monkeypatch):
    table_model().save(tmp_path)
    grown = make_dataclass("Spec", [("novelty", int, 7)], bases=(ogive.Spec,), frozen=True)
    monkeypatch.setattr("ogive.encoding.encoder.Spec", grown)
    loaded = ogive.load(tmp_path)
    assert loaded._codec.spec.novelty == 7
    assert loaded.predict(table(5)).equals(table_model().predict(table(5)))


def test_a_model_is_refused_by_another_version_of_its_plugin(tmp_path, monkeypatch):
    (tmp_path / "plugins").mkdir()
    (plugin := tmp_path / "plugins" / "loose.py").write_text(LOOSE)
    monkeypatch.chdir(tmp_path)
    quick(table(), "loose_net", steps=2).save("saved")
    plugin.write_text(LOOSE.replace('"loose_net"', '"loose_net", version=2'))
    with pytest.raises(ogive.OgiveError, match='version 1 of the plugin "loose_net", and version 2 is installed'):
        ogive.load("saved")


def test_a_pickle_of_format_1_opens():
    folder = Path(__file__).parent / "saved" / "format1" / "gru"
    contents = (folder / "model.json").read_text(), (folder / "weights.safetensors").read_bytes(), {"val/crps": 1.5}
    model = pickle.loads(b"cogive._model\n_unpickled\n" + pickle.dumps(contents, 0)[:-1] + b"R.")
    assert model.metrics == {"val/crps": 1.5}
    assert model.predict(folder / "input.csv").equals(ogive.load(folder).predict(folder / "input.csv"))
