"""Resolves `${...}`. A job's folder is chosen after its config is composed, so `OUT_MARK` stands for it until then."""

import re
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from ogive.config import MISSING, Config, map_texts
from ogive.config.overrides import OUT_MARK
from ogive.core import OgiveError

# The start of `${hydra:...}`, unless an odd number of backslashes escapes it.
_HYDRA_RESOLVER = re.compile(r"(?<!\\)((?:\\\\)*\$\{\s*hydra)\s*:\s*")


def resolvable(config: DictConfig, hydra: Any = None) -> tuple[DictConfig, Any]:
    """Return a copy in which `${out}` and Hydra's output folder give the mark, and the `out` that the config names.

    `${hydra:...}` is read from `hydra`, or the config's own section, with no global state. Inside a user's own
    Hydra app it stays that app's.
    """
    unresolved: Any = OmegaConf.to_container(config)
    unresolved.pop("hydra", None)
    if "hydra" in repr(unresolved):  # Hydra's section is large, so it is copied only if something may refer to it
        unresolved["hydra"] = OmegaConf.to_container(config.hydra if hydra is None else hydra)
        _fill_in_job(unresolved["hydra"])
        is_in_users_app = hydra is None and HydraConfig.initialized()
        if not is_in_users_app:  # ${hydra:job.num} becomes ${hydra.job.num}, an ordinary reference
            unresolved = map_texts(unresolved, lambda text: _HYDRA_RESOLVER.sub(r"\1.", text))
    copy = OmegaConf.create(unresolved)
    OmegaConf.copy_cache(config, copy)  # so that ${now:...} is one moment
    out = copy.get("out")
    if out != OUT_MARK and OUT_MARK in str(out):
        raise OgiveError("out cannot lie inside Hydra's output folder, since that is out itself. Name a folder.")
    copy.out = OUT_MARK
    return copy, None if out == OUT_MARK else out


def _fill_in_job(hydra: Any) -> None:
    """Set the values of Hydra's section that Hydra itself sets only as it starts a job."""
    hydra["runtime"]["output_dir"] = hydra["run"]["dir"] = OUT_MARK
    job = hydra["job"]
    if job["num"] == MISSING:
        job["num"] = 0
    if job["id"] == MISSING:
        job["id"] = "0"
    if job["name"] == "UNKNOWN_NAME":
        job["name"] = "ogive"


def placed(config: Config, out: Any) -> Config:
    """Put the folder `out` in place of its mark. If there is no folder, a bare `${out}` becomes null."""

    def place(text: str) -> str | None:
        if out or OUT_MARK not in text:
            return text.replace(OUT_MARK, str(out))
        if text == OUT_MARK:
            return None
        raise OgiveError(f"{text.replace(OUT_MARK, '${out}')} lies in the run's folder, and there is none. Give out=.")

    return map_texts(config, place)
