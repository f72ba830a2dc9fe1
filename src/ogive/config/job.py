"""A composed config, checked before any data is read, and turned into the typed arguments of the layers below."""

import difflib
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import hydra.utils
import lightning
from hydra.errors import InstantiationException
from omegaconf.errors import OmegaConfBaseException

from ogive.catalog import Plugin
from ogive.config import UNSAID, Config, attachments, own_data, strategies, targets
from ogive.config.composing import GROUPS, plain_defaults
from ogive.config.optimizers import recipe_of
from ogive.config.overrides import escaped
from ogive.core import OgiveError, Spec, suggestion
from ogive.core.arguments import Count, checked, converted, parameters, plain
from ogive.data import Prepared, PreparedSeries, PreparedTable, examples
from ogive.encoding import Codec, DataOptions, Learner, SeriesOptions
from ogive.heads import Bernoulli, Bernstein, Discrete, NegBin, Point, Poisson
from ogive.plugin import Blueprint, Module, outcomes_of, registry
from ogive.scoring import checked_metrics
from ogive.system import console, places, ranks
from ogive.training import Recipe, Settings

FROM_A_FRAME = "???"  # data.path in the config of a run that was given a frame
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
TOP_KEYS: tuple[str, ...] = (*GROUPS, "seed", "out", "resume", "init", "engine", "guard", "calibrate", "adapt_head")
TOP_KEYS += ("metrics", "prior")
_NOT_INHERITED: tuple[str, ...] = ("test", "test_path", "labels", "val", "batch_size", "device_memory_mb")
_NOT_INHERITED += ("outcome", "copies", "separator", "encoding", "sheet", "header_row", "until", "other_targets")


@dataclass(frozen=True)
class Job:
    """Making one raises an `OgiveError` that lists every fault of the config."""

    config: Config
    frame: Any = None  # takes the place of data.path
    metrics: dict[str, Any] = field(default_factory=dict)  # objects, beside those that the config names
    callbacks: tuple[Any, ...] = ()  # objects, beside those that the config names
    loggers: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        if missing := [key for key in ("model", "head", "data", "optim", "trainer") if not self.config.get(key)]:
            raise OgiveError(f"the config has no {missing[0]} section. Use a run's config.yaml, or an experiment.")
        faults = []
        first = [self._check_keys, self._check_data, lambda: self.calibrate]
        for check in [*first, self.blueprint, self.learner, self.checked_settings]:
            try:
                check()
            except OgiveError as fault:
                faults.append(str(fault))
        if faults:
            raise OgiveError("\n".join(dict.fromkeys(faults)))

    @property
    def plugin(self) -> Plugin:
        return registry.discover().find("model", self.config["model"]["name"])

    @property
    def calibrate(self) -> bool | Literal["overall"]:
        return converted(self.config.get("calibrate", UNSAID["calibrate"]), bool | Literal["overall"], "calibrate")

    @property
    def head(self) -> Plugin:
        return registry.discover().find("head", self.config["head"]["name"])

    def _check_kind(self) -> None:
        plugin, kind = self.plugin, self.config["data"]["kind"]
        if plugin.cls.kind != kind:
            raise OgiveError(f"model={plugin.name} is a {plugin.cls.kind} model, and the data is of kind {kind}.")

    def _options(self) -> Any:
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

    def blueprint(self, spec: Spec | None = None, other_head: str | None = None) -> Blueprint:
        catalog, model = registry.discover(), self._section("model", spec)
        head = {"name": catalog.own("head", other_head)} if other_head else dict(self.config["head"])
        plugins = self.plugin, catalog.find("head", head.pop("name"))
        del model["name"]
        members = converted(model.pop("members", 1), Count, "model.members")
        model, head = (
            plugin.checked({key: value for key, value in arguments.items() if value != "???"})
            for plugin, arguments in zip(plugins, (model, head), strict=True)
        )
        plugins[1].cls(**head)  # a head checks the rest as it is built
        return Blueprint(plugins[0].name, model, plugins[1].name, head, members)

    def checked_settings(self, spec: Spec | None = None) -> Settings:
        trainer = {key: value for key, value in self.config["trainer"].items() if value is not None}
        for key in trainer:
            if key in _REPLACED:
                raise OgiveError(f"trainer.{key} is not used by Ogive. Use {_REPLACED[key]}.")
        if isinstance(trainer.get("max_time"), int | float):
            trainer["max_time"] = {"seconds": trainer["max_time"]}
        planned = {key: value for key in _PLANNED if (value := trainer.pop(key, -1)) != -1}
        known = [f"trainer.{key}" for key in [*parameters(lightning.Trainer), "fallback"]]
        if unknown := [f"trainer.{key}" for key in trainer if f"trainer.{key}" not in known]:
            raise OgiveError(f"unknown key {unknown[0]}. {suggestion(unknown[0], known)}")
        top: dict[str, Any] = {key: self.config[key] for key in ("seed", "engine", "guard") if key in self.config}
        if top.get("guard") is False:  # how YAML reads `off`
            top["guard"] = "off"
        megabytes, optim = self.config["data"].get("device_memory_mb"), self._section("optim", spec)
        if optim.get("steps") is None:
            optim["steps"] = Recipe.steps if spec is None else _default_steps(spec)
        return Settings(
            recipe=recipe_of(optim),
            device_bytes=megabytes * 2**20 if isinstance(megabytes, int | float) else None,
            trainer=trainer,
            **checked(Settings, top),
            **checked(Settings, planned, "trainer."),
        )

    @property
    def seed(self) -> int:
        return int(self.config.get("seed", 0))

    @property
    def adapts_head(self) -> bool:
        """Whether the head is just the model's default, and so may follow the outcome."""
        usual = {"name": self.plugin.defaults.get("head", "bernstein")} | plain_defaults(self.head)
        is_usual = {key: plain(value) for key, value in usual.items()} == self.config["head"]
        return (
            bool(self.config.get("adapt_head"))
            and is_usual
            and "real" in self.head.cls.outcomes
            and len(self.head.cls.outcomes) > 1
        )

    @property
    def is_pretrained(self) -> bool:
        return self.plugin.defaults.get("optim.steps") == 0

    @property
    def adds_prior(self) -> bool:
        """Whether the prior is mixed in. It would blur a head of another shape, and cannot read unscaled windows."""
        data, is_wanted = self.config["data"], converted(self.config.get("prior", UNSAID["prior"]), bool, "prior")
        if is_wanted and self.plugin.cls.kind != "series":
            raise OgiveError("prior=true is for forecasts. Choose a series model, such as model=dense.")
        suits = self.head.cls in (Bernstein, Poisson, NegBin, Bernoulli) and data.get("scale", True)
        return (
            is_wanted and suits and data.get("horizon") != 0 and data.get("labels") is None and not self.is_pretrained
        )

    def with_prior_alone(self) -> "Job":
        model, optim = {"name": registry.discover().own("model", "prior")}, self.config["optim"] | {"steps": 0}
        trainer = self.config["trainer"] | {"max_steps": None, "max_epochs": None}
        return replace(self, config=self.config | {"model": model, "optim": optim, "trainer": trainer})

    def learner(self) -> Learner:
        plugin, head = self.plugin, self.head
        kinds, name = outcomes_of(plugin.cls), f"model={plugin.name}, which has a loss or quantiles of its own,"
        if not self.adapts_head and len(suited := tuple(kind for kind in kinds if kind in head.cls.outcomes)) < len(
            kinds
        ):
            kinds, name = suited, f"head={head.name}"
        if not kinds:
            raise OgiveError(f"head={head.name} suits no outcome that model={plugin.name} does. Choose another.")
        if self.config["data"].get("censored"):
            if not self.adapts_head and issubclass(head.cls, Discrete | Point):
                raise OgiveError(
                    f"head={head.name} cannot learn from data.censored. Use head=bernstein or head=normal."
                )
            if plugin.cls.loss is not Module.loss and "censored" not in parameters(plugin.cls.loss):
                raise OgiveError(f"for data.censored, the loss of model={plugin.name} needs an argument `censored`.")
        limits = [self.config["trainer"].get(key) for key in ("max_steps", "max_epochs")]
        trains = self.config["optim"].get("steps") != 0 or any(limits)
        if not (trains or self.is_pretrained):
            raise OgiveError(f"optim.steps must be 1 or more, as model={plugin.name} is not pretrained.")
        is_scaled = not head.cls.own_units or issubclass(head.cls, Discrete)
        return Learner(name, kinds, is_scaled, self.is_pretrained or self.adds_prior, trains)

    @property
    def out(self) -> Path | None:
        return places.named(self.config["out"]) if self.config.get("out") else None

    @property
    def is_distributed(self) -> bool:
        return strategies.is_distributed(self.config.get("strategy") or {})

    def processes(self) -> int:
        """How many to start, when no launcher has."""
        return strategies.processes(self.checked_settings())

    def refuse_idle_ranks(self) -> None:
        place = ranks.from_torchrun()
        if place and place.world_size > 1 and not self.is_distributed:
            raise OgiveError(f"{place.world_size} processes were started for one run. Add strategy=ddp.")

    def _check_keys(self) -> None:
        for key in self.config:
            if key not in TOP_KEYS and (near := difflib.get_close_matches(key, TOP_KEYS, 1, 0.75)):
                console.warn(f'{key} is kept as a key of your own, and changes nothing. Did you mean "{near[0]}"?')
        if not self.is_distributed:
            strategies.refuse_several_devices(self.config["trainer"])
        self._check_kind()
        plugin = self.plugin
        has_own_head = plugin.cls.loss is not Module.loss and plugin.cls.quantiles is not Module.quantiles
        has_own_head &= not (plugin.cls.own_link is True and issubclass(self.head.cls, Discrete))
        if has_own_head and "head" in plugin.defaults and self.config["head"]["name"] != plugin.defaults["head"]:
            console.warn(f"model={plugin.name} brings its own loss and quantiles, and may ignore the head.")

    def each_target(self) -> list["Job"]:
        """A job for each, with its own copies of the callbacks."""
        if not isinstance(self.config["data"].get("target"), list):
            return [self]
        sections = targets.each_target(self.config["data"])
        copied = deepcopy if len(sections) > 1 else tuple
        return [replace(self, config=self.config | {"data": own}, callbacks=copied(self.callbacks)) for own in sections]

    def with_data(self, **keys: Any) -> "Job":
        return replace(self, config=self.config | {"data": self.config["data"] | keys})

    def resolved(self) -> "Job":
        """The same job, with a data plugin's rows and keys in the plugin's place."""
        if "name" not in self.config["data"]:
            return self
        config, source = own_data.resolved(self.config, self.plugin)
        return replace(self, config=config, frame=source)

    def data(self, codec: Codec | None = None, fold: tuple[int, int] | None = None) -> Prepared:
        """Read, split and encode."""
        if (job := self.resolved()) is not self:
            return job.data(codec, fold)
        (source, keys), options = self.source(), self._options()
        prepare = PreparedTable if options is DataOptions else PreparedSeries
        if fold and keys.get("test_path") is not None:
            raise OgiveError("a backtest makes its own test sets, so set data.test_path=null.")
        keys = {"outcome": "auto"} | keys if codec else keys  # a config that lacks it takes the model's
        return prepare(source, options(**checked(options, keys, "data.")), self.seed, codec, fold, self.learner())

    def source(self) -> tuple[Any, dict[str, Any]]:
        """With the `data.` keys. With no path and no frame, the example fills in those that are not set."""
        keys, options = self._data_keys(), self._options()
        source = self.config["data"]["path"] if self.frame is None else self.frame
        if isinstance(source, str) and source == FROM_A_FRAME:
            raise OgiveError("this run was given its data as a frame. Name a file with data.path=FILE.")
        if source is None:
            source, own = examples.load(self.config["data"].get("example"))
            unset = {name: parameter.default for name, parameter in parameters(options).items()}
            keys |= {name: value for name, value in own.items() if keys.get(name) in (None, [], unset[name])}
        return source, keys

    def column_keys(self) -> dict[str, Any]:
        return column_keys(self._data_keys())

    def own_metrics(self) -> dict[str, Any]:
        named = self.config.get("metrics") or {}
        if not isinstance(named, dict) or "_target_" in named:
            raise OgiveError("each metric needs a name, as in +metrics.r2._target_=torchmetrics.R2Score.")
        return checked_metrics({name: _built(each, f"metrics.{name}") for name, each in named.items()} | self.metrics)

    def settings(self, spec: Spec, out: Path | None) -> Settings:
        """How to train, with the loggers, callbacks and strategy built. Without `out`, nothing is written."""
        settings = self.checked_settings(spec)
        trainer = _built(settings.trainer, "trainer") | {"callbacks": _objects(self.config.get("callbacks"))}
        trainer["callbacks"] += self.callbacks
        trainer |= strategies.arguments(self.config.get("strategy") or {}, trainer, _built)
        trainer["logger"] = [*_objects(self.config.get("logger"), out), *self.loggers] or False
        if out:
            trainer.setdefault("default_root_dir", str(out))
        return replace(settings, trainer=trainer)


def column_keys(keys: dict[str, Any]) -> dict[str, Any]:
    """The `data.` keys that say what the columns are, as opposed to how a run used its file."""
    return {key: value for key, value in keys.items() if key not in _NOT_INHERITED and value not in (None, [])}


def _default_steps(spec: Spec) -> int:
    """For a plugin that has no opinion: longer for more data, though far less than in proportion."""
    return int(min(max(30 * spec.examples**0.5, 1500), 50_000))


def _objects(section: Any, out: Path | None = None) -> list[Any]:
    """The loggers or callbacks of a section, which is one `_target_`, or a list or mapping of them."""
    if not section:
        return []
    if isinstance(section, list):
        return [built for entry in section for built in _objects(entry, out)]
    if not isinstance(section, dict):
        raise OgiveError(f"a logger or callback needs a _target_ that names its class, not {section!r}.")
    nested = [value for value in section.values() if isinstance(value, dict) and "_target_" in value]
    if "_target_" not in section:
        return _objects(list(section.values()), out)
    if section["_target_"].endswith(("CSVLogger", "TensorBoardLogger")) and nested:  # added beside the default one
        return _objects([{key: value for key, value in section.items() if value not in nested}, *nested], out)
    try:
        located = attachments.located(section, hydra.utils.get_object(section["_target_"]), out)
    except (ImportError, ValueError, TypeError) as error:
        raise OgiveError(f"cannot import {section['_target_']}. Is its module on PYTHONPATH?") from error
    return [] if located is None else [_built(located, section["_target_"])]


def _built(section: Config, label: str) -> Any:
    if "_target_" not in repr(section):
        return section
    try:
        return hydra.utils.instantiate(escaped(section), _convert_="all")
    except (InstantiationException, OmegaConfBaseException) as error:
        raise attachments.refusal(label, error.__cause__ or error) from error
