"""The job of a plain LightningModule, whose `trainer.` keys all mean what they do in Lightning."""

from dataclasses import dataclass
from typing import Annotated, Any

import lightning
from annotated_types import Interval

from ogive.config import Config, attachments, own_data, own_module, strategies, without_keys
from ogive.config.job import BaseJob, Job, checked_arguments
from ogive.core import OgiveError
from ogive.core.arguments import checked, converted
from ogive.system import console
from ogive.training import Settings, resolve_accelerator

_DEFAULT_EPOCHS = 10  # Lightning's own 1,000 would make a first try look like a hang
_Seed = Annotated[int, Interval(ge=0, lt=2**32)]  # the range that NumPy takes


@dataclass(frozen=True)
class ModuleJob(BaseJob):
    """Everything that one run of a plain LightningModule needs."""

    def __post_init__(self) -> None:
        self._check_all([self._check_choices, self._model_arguments, self._data_arguments, self._trainer_keys])

    def _check_choices(self) -> None:
        converted(self.config.get("seed", 0), _Seed, "seed")
        if (self.config.get("strategy") or {}).get("name") == "members":
            raise OgiveError(f"model={self.plugin.name} has no members to share out. Use strategy=ddp.")
        if not self.is_distributed:
            strategies.refuse_several_devices(self._trainer_keys())
        if not self.config["data"] and self.plugin.cls.train_dataloader is lightning.LightningModule.train_dataloader:
            raise OgiveError(
                f"model={self.plugin.name} has no train_dataloader. Give it one, or name a registered "
                "LightningDataModule with data=NAME."
            )

    def _model_arguments(self) -> Config:
        return checked_arguments(self.plugin, without_keys(self.config["model"], "name"))

    def _data_arguments(self) -> Config:
        section = self.config["data"]
        if not section:
            return {}
        # `arguments_of` passes over the keys that the class lacks, so those are put back to be refused.
        return checked_arguments(
            own_data.plugin_of(section), without_keys(section, "name") | own_data.arguments_of(section)
        )

    def _trainer_keys(self) -> Config:
        """Return the checked arguments of `ogive.Trainer` that the config gives, with nothing built."""
        keys = {key: value for key, value in (self.config.get("trainer") or {}).items() if value is not None}
        if group := min(keys.keys() & {"strategy", "logger", "callbacks"}, default=None):
            raise OgiveError(f"trainer.{group} is set by a group of its own. Use {group}= or +{group}.KEY=VALUE.")
        if isinstance(keys.get("max_time"), int | float):
            keys["max_time"] = {"seconds": keys["max_time"]}
        fallback = converted(keys.pop("fallback", True), bool, "trainer.fallback")
        engine = checked(Settings, {"engine": self.config.get("engine", "auto")})
        return checked(lightning.Trainer, keys, "trainer.") | engine | {"fallback": fallback}

    def module(self) -> lightning.LightningModule:
        """Build the module, and first any argument that is named by `_target_`."""
        return self.plugin.cls(**attachments.instantiate(self._model_arguments(), "model"))

    def data_module(self) -> lightning.LightningDataModule | None:
        """Build the DataModule, if the config names one."""
        if not self.config["data"]:
            return None
        return own_data.plugin_of(self.config["data"]).cls(**attachments.instantiate(self._data_arguments(), "data"))

    def trainer_arguments(self) -> dict[str, Any]:
        """Return the arguments of `ogive.Trainer`, with the loggers, callbacks and strategy built."""
        keys = self._trainer_keys()
        keys["accelerator"] = resolve_accelerator(keys.get("accelerator", "auto"), keys.pop("fallback"))
        if not keys.keys() & {"max_epochs", "max_steps", "max_time", "fast_dev_run"}:
            keys["max_epochs"] = max(_DEFAULT_EPOCHS, keys.get("min_epochs", 0))
            console.note(f"No limit was given, so this run has trainer.max_epochs={keys['max_epochs']}.")
        return self._attached(keys, self.out, callbacks=(), loggers=())


def job_of(config: Config) -> Job | ModuleJob:
    """Check a config for `ogive train`, and return the kind of job that its model calls for."""
    return ModuleJob(config) if own_module.has_plain(config) else Job(config)
