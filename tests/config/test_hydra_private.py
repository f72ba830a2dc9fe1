"""These fail when Hydra moves a private name that Ogive uses."""

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.types import RunMode

from ogive.config.hydra_private import BasicSweeper, Callbacks, ConfigLoader, search_path_of


def test_a_sweep_is_composed_and_split(folder):
    (folder / "app.yaml").write_text("size: 1")
    loader = ConfigLoader(search_path_of(str(folder)))
    config = loader.load_configuration("app", ["size=2,3"], RunMode.MULTIRUN)
    jobs = BasicSweeper.split_arguments(OverridesParser.create(loader).parse_overrides(["size=2,3"]), None)[0]
    assert [loader.load_sweep_config(config, job).size for job in jobs] == [2, 3]
    assert Callbacks(config).callbacks == []
