"""Resolves `${...}`. A job's folder is chosen after its config is composed, so a mark stands for it until then."""

import re
from typing import Any

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, OmegaConf

from ogive.config import Config, mapped
from ogive.config.overrides import OUT
from ogive.core import OgiveError

_HYDRA = re.compile(r"(?<!\\)((?:\\\\)*\$\{\s*hydra)\s*:\s*")  # unless it is escaped


def resolvable(config: DictConfig, hydra: Any = None) -> tuple[DictConfig, Any]:
    """A copy in which `${out}` and Hydra's output folder give the mark, and the `out` that the config names.

    `${hydra:...}` is read from `hydra`, or the config's own section, with no global state. Inside a user's own
    Hydra app it stays that app's.
    """
    raw: Any = OmegaConf.to_container(config)
    raw.pop("hydra", None)
    if "hydra" in repr(raw):
        raw["hydra"] = OmegaConf.to_container(config.hydra if hydra is None else hydra)
        _complete(raw["hydra"])
        if hydra is not None or not HydraConfig.initialized():
            raw = mapped(raw, lambda text: _HYDRA.sub(r"\1.", text))
    copy = OmegaConf.create(raw)
    OmegaConf.copy_cache(config, copy)  # so that ${now:...} is one moment
    out = copy.get("out")
    if out != OUT and OUT in str(out):
        raise OgiveError("out cannot lie inside Hydra's output folder, since that is out itself. Name a folder.")
    copy.out = OUT
    return copy, None if out == OUT else out


def _complete(hydra: Any) -> None:
    """What Hydra would fill in as it started a job."""
    hydra["runtime"]["output_dir"] = hydra["run"]["dir"] = OUT
    for key, unset, value in (("num", "???", 0), ("id", "???", "0"), ("name", "UNKNOWN_NAME", "ogive")):
        if hydra["job"][key] == unset:
            hydra["job"][key] = value


def placed(config: Config, out: Any) -> Config:
    """With the folder in place of its mark. If there is no folder, a bare `${out}` is null."""

    def place(text: str) -> str | None:
        if out or OUT not in text:
            return text.replace(OUT, str(out))
        if text == OUT:
            return None
        raise OgiveError(f"{text.replace(OUT, '${out}')} lies in the run's folder, and there is none. Give out=.")

    return mapped(config, place)
