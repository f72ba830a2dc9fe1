"""As much of a config's checking as needs only names and signatures, and so no torch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ogive.catalog import Plugin
from ogive.config import UNSAID, Config, outline, own_data, targets
from ogive.core import OgiveError, Spec, suggestion
from ogive.core.arguments import Count, checked, converted, parameters

FROM_A_FRAME = "???"  # data.path in the config of a run that was given a frame
OFFERED = ("lr", "weight_decay", "betas", "eps", "momentum")  # to an optimiser that `_target_` names
_BUILT = ("build", "scheduler", "interval")
_PLANNED: tuple[str, ...] = ("max_epochs", "max_steps", "limit_train_batches", "check_val_every_n_epoch", "fallback")
_PLANNED += ("accumulate_grad_batches",)
_REPLACED = {
    "gradient_clip_val": "optim.clip",
    "gradient_clip_algorithm": "optim.clip",
    "val_check_interval": "trainer.check_val_every_n_epoch",
    "limit_val_batches": "data.val",
    "overfit_batches": "trainer.limit_train_batches",
    "fast_dev_run": "trainer.max_steps=1",
    "min_epochs": "optim.patience=0",
    "min_steps": "optim.patience=0",
    "strategy": "the strategy group",
    "logger": "the logger group",
    "callbacks": "the callbacks group",
}


@dataclass(frozen=True)
class Draft:
    """Making one raises an `OgiveError` that lists its faults. A `Job` makes the same checks, and more."""

    config: Config

    def _checks(self) -> list[Callable[[], Any]]:
        return [self._check_kind, self._check_data, lambda: self.calibrate, self._network, self._settings]

    def _signature(self, name: str) -> Any:
        return outline.signature(name)

    def _recipe(self, optim: Config, spec: Spec | None) -> Any:
        given = {key: value for key, value in optim.items() if value is not None or key != "steps"}
        return recipe_keys(given, self._signature("Recipe"))

    def __post_init__(self) -> None:
        if missing := [key for key in ("model", "head", "data", "optim", "trainer") if not self.config.get(key)]:
            raise OgiveError(f"the config has no {missing[0]} section. Use a run's config.yaml, or an experiment.")
        faults = []
        for check in self._checks():
            try:
                check()
            except OgiveError as fault:
                faults.append(str(fault))
        if faults:
            raise OgiveError("\n".join(dict.fromkeys(faults)))

    @property
    def plugin(self) -> Plugin:
        return outline.catalog().find("model", self.config["model"]["name"])

    @property
    def calibrate(self) -> bool | Literal["overall"]:
        return converted(self.config.get("calibrate", UNSAID["calibrate"]), bool | Literal["overall"], "calibrate")

    @property
    def head(self) -> Plugin:
        return outline.catalog().find("head", self.config["head"]["name"])

    def _check_kind(self) -> None:
        plugin, kind = self.plugin, self.config["data"]["kind"]
        if plugin.cls.kind != kind:
            raise OgiveError(f"model={plugin.name} is a {plugin.cls.kind} model, and the data is of kind {kind}.")

    def _options(self) -> Any:
        from ogive.encoding import DataOptions, SeriesOptions  # a mistyped key is told without Polars

        return DataOptions if self.config["data"]["kind"] == "table" else SeriesOptions

    def _check_data(self) -> None:
        sections = targets.each_target(own_data.parted(self.config["data"])[0])
        if len(sections) > 1 and self.config.get("init"):
            raise OgiveError("init is for one target at a time. Give one data.target.")
        for section in sections:
            self._data_keys(section)

    def _data_keys(self, section: Config | None = None) -> dict[str, Any]:
        section = section or targets.each_target(own_data.parted(self.config["data"])[0])[0]
        keys = {key: value for key, value in section.items() if key not in ("kind", "example", "path", "calendar")}
        keys |= {"calendar": section.get("calendar", UNSAID["data.calendar"])} if section["kind"] == "series" else {}
        if self.config["data"]["kind"] == "table" and (
            others := keys.keys() & {"series", "horizon", "lookback", "frequency", "fill", "holidays"}
        ):
            raise OgiveError(f"data.{min(others)} is for series. Choose a series model, such as model=dense.")
        checked(self._options(), keys, "data.")
        return keys

    def _section(self, name: str, spec: Spec | None) -> dict[str, Any]:
        """A section of the config. The plugin's defaults that depend on the data wait until `spec` is known."""
        section = dict(self.config[name])
        for key, default in self.plugin.defaults.items():
            owner, _, argument = key.partition(".")
            if owner == name and callable(default) and section.get(argument) is None:
                section.pop(argument, None)
                if spec is not None:
                    section[argument] = default(spec)
        return section

    def _network(
        self, spec: Spec | None = None, other_head: str | None = None
    ) -> tuple[Plugin, Config, Plugin, Config, int]:
        """The model and the head, each with its arguments, and the number of members."""
        catalog, model = outline.catalog(), self._section("model", spec)
        head = {"name": catalog.own("head", other_head)} if other_head else dict(self.config["head"])
        plugins = self.plugin, catalog.find("head", head.pop("name"))
        del model["name"]
        members = converted(model.pop("members", 1), Count, "model.members")
        model, head = (
            plugin.checked({key: value for key, value in arguments.items() if value != "???"})
            for plugin, arguments in zip(plugins, (model, head), strict=True)
        )
        return plugins[0], model, plugins[1], head, members

    def _settings(self, spec: Spec | None = None) -> Config:
        """The arguments of `Settings`."""
        trainer = {key: value for key, value in self.config["trainer"].items() if value is not None}
        for key in trainer:
            if key in _REPLACED:
                raise OgiveError(f"trainer.{key} is not used by Ogive. Use {_REPLACED[key]}.")
        if isinstance(trainer.get("max_time"), int | float):
            trainer["max_time"] = {"seconds": trainer["max_time"]}
        planned = {key: value for key in _PLANNED if (value := trainer.pop(key, -1)) != -1}
        known = [f"trainer.{key}" for key in [*parameters(self._signature("Trainer")), "fallback"]]
        if unknown := [f"trainer.{key}" for key in trainer if f"trainer.{key}" not in known]:
            raise OgiveError(f"unknown key {unknown[0]}. {suggestion(unknown[0], known)}")
        top: dict[str, Any] = {key: self.config[key] for key in ("seed", "engine", "guard") if key in self.config}
        if top.get("guard") is False:  # how YAML reads `off`
            top["guard"] = "off"
        megabytes, settings = self.config["data"].get("device_memory_mb"), self._signature("Settings")
        return {
            "recipe": self._recipe(self._section("optim", spec), spec),
            "device_bytes": megabytes * 2**20 if isinstance(megabytes, int | float) else None,
            "trainer": trainer,
            **checked(settings, top),
            **checked(settings, planned, "trainer."),
        }


def recipe_keys(section: Config, recipe: Any) -> tuple[Config, Config]:
    """Of the `optim` section: the `recipe`'s arguments, and the further ones of an optimiser that it names."""
    section = {key: value for key, value in section.items() if value is not None or key not in OFFERED[2:]}
    target, _ = section.pop("_target_", None), section.pop("scheduler", None)
    further = {key: section.pop(key) for key in list(section) if target and key not in parameters(recipe, _BUILT)}
    return checked(recipe, section, "optim.", _BUILT), further
