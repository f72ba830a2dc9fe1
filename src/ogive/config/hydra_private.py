"""Every private name of Hydra that Ogive uses. tests/config/test_hydra_private.py fails when one changes.

Its public entry points keep global state, which would collide with a user's own Hydra app.
"""

from hydra._internal.callbacks import Callbacks
from hydra._internal.config_loader_impl import ConfigLoaderImpl as ConfigLoader
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.utils import create_config_search_path as search_path_of

__all__ = ["BasicSweeper", "Callbacks", "ConfigLoader", "search_path_of"]
