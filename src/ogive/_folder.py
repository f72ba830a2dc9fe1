"""A run's folder: claiming it, and the files that describe the run."""

import json
import math
import time
import uuid
from pathlib import Path
from typing import Any

from omegaconf import OmegaConf

from ogive import _atomic
from ogive._config.composing import Config
from ogive._config.overrides import escaped
from ogive._errors import OgiveError

_HEADER = "# An Ogive run. Repeat it with: ogive train --config-dir THIS_FOLDER --config-name config out=NEW\n"


def fresh_name(label: str) -> str:
    """A default `out` that no other launch can share."""
    return f"runs/{time.strftime('%Y-%m-%d_%H-%M-%S')}_{label}_{uuid.uuid4().hex[:4]}"


def is_finished(out: Path) -> bool:
    return (out / "metrics.json").exists()


def refuse_if_used(out: Path) -> None:
    """Nothing is overwritten, except the config of a run that never got as far as a checkpoint."""
    if out.exists() and not out.is_dir():
        raise OgiveError(f"out={out} is a file. Choose a folder.")
    if is_finished(out) or (out / "multirun.yaml").exists():
        raise OgiveError(f"{out} already holds a finished run. Choose another out=, or remove that folder.")
    if (out / "checkpoints" / "last.ckpt").exists():
        raise OgiveError(f"{out} holds an interrupted run. Carry it on with resume={out}, or choose another out=.")
    config = out / "config.yaml"
    is_ours = config.is_file() and config.read_bytes().startswith(_HEADER.encode())
    for name in ("model", "report.html", *["config.yaml"] * (not is_ours)):
        if (out / name).exists():
            raise OgiveError(f"{out} already holds {name}, which a run would overwrite. Choose another out=.")


def write_config(out: Path, config: Config) -> None:
    """With absolute paths, so that the run can be repeated or resumed from any folder."""

    def absolute(path: Any) -> Any:
        return path if path in (None, "???") else str(Path(path).expanduser().absolute())

    data = config["data"] | {key: absolute(config["data"].get(key)) for key in ("path", "test_path")}
    saved = config | {"data": data, "out": absolute(out), "init": absolute(config.get("init")), "resume": None}
    saved.pop("search", None)
    _atomic.write(out / "config.yaml", _HEADER + OmegaConf.to_yaml(OmegaConf.create(escaped(saved))))


def write_metrics(out: Path, metrics: dict[str, Any]) -> None:
    """Written last: its presence marks the run as finished."""
    valid = {key: None if isinstance(x, float) and not math.isfinite(x) else x for key, x in metrics.items()}
    _atomic.write(out / "metrics.json", json.dumps(valid, indent=1) + "\n")
