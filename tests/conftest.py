import os
import sys
from pathlib import Path

import pytest
import torch

os.environ.setdefault("OGIVE_CACHE", str(Path(__file__).parents[1] / ".ogive_cache"))
torch.set_num_threads(1)  # tests run side by side, on networks too small to gain from more


@pytest.fixture(autouse=True)
def forget_passing_plugins():
    """Keep a plugin that one test or example registers on the fly from clashing with another test's of that name."""
    from ogive.plugin import registry

    before = set(registry._defined)
    yield
    for key in set(registry._defined) - before:
        cls = registry._defined[key].cls
        if getattr(sys.modules.get(cls.__module__), cls.__name__, None) is not cls:
            del registry._defined[key]


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the slow statistical and install tests")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--slow"):
        return
    for item in items:
        if item.get_closest_marker("slow"):
            item.add_marker(pytest.mark.skip(reason="slow; add --slow to run it"))
