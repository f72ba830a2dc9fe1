"""Checks the `data` section, and picks out the keys that go to the encoders."""

from typing import Any

from ogive.config import FORMAT_1_DEFAULTS, Config, own_data, targets, without_keys
from ogive.core import OgiveError
from ogive.core.arguments import checked
from ogive.encoding import DataOptions, SeriesOptions

_SERIES_ONLY = {"series", "horizon", "lookback", "frequency", "fill", "holidays", "events"}
# These say how one run read, split and batched its file, and so do not pass to a run that starts from its model.
_NOT_INHERITED = {
    *("separator", "encoding", "sheet", "header_row", "labels", "events", "until"),
    *("test", "test_path", "val", "seed", "copies", "batch_size", "device_memory_mb"),
    *("outcome", "other_targets"),
}


def options_class(section: Config) -> Any:
    """Return the dataclass whose fields are the keys of that kind of data."""
    return DataOptions if section["kind"] == "table" else SeriesOptions


def of_each_target(section: Config) -> list[Config]:
    """Check the section, and return for each target the keys that are fields of its `options_class`."""
    data_keys, _ = own_data.separate(section)
    keys_by_target = []
    for target_section in targets.each_target(data_keys):
        keys = without_keys(target_section, "kind", "example", "path", "calendar")
        if section["kind"] == "series":
            keys["calendar"] = target_section.get("calendar", FORMAT_1_DEFAULTS["data.calendar"])
        if section["kind"] == "table" and (misplaced := keys.keys() & _SERIES_ONLY):
            raise OgiveError(f"data.{min(misplaced)} is for series. Choose a series model, such as model=dense.")
        checked(options_class(section), keys, "data.")
        keys_by_target.append(keys)
    return keys_by_target


def column_keys(keys: Config) -> Config:
    """Return the `data.` keys that say what the columns are, as opposed to how a run used its file."""
    return {key: value for key, value in keys.items() if key not in _NOT_INHERITED and value not in (None, [])}
