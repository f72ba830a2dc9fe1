"""A composed config, checked before any data is read, and turned into the typed arguments of the layers below."""

import difflib
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from ogive.config import (
    FORMAT_1_DEFAULTS,
    FROM_A_FRAME,
    MISSING,
    Config,
    attachments,
    data_keys,
    flat,
    own_data,
    own_module,
    strategies,
    targets,
    without_keys,
)
from ogive.config.composing import GROUPS
from ogive.config.plugin_options import default_head, default_section
from ogive.config.settings import settings_of
from ogive.core import OgiveError, Spec
from ogive.core.arguments import Count, checked, converted, parameters, plain
from ogive.data import Prepared, PreparedSeries, PreparedTable, examples
from ogive.encoding import Codec, Learner
from ogive.ensemble import COMPONENT_KEYS
from ogive.heads import Bernoulli, Bernstein, Discrete, Multinomial, NegBin, Point, Poisson
from ogive.plugin import Blueprint, Module, Plugin, outcomes_of, overrides_only_loss, promises_monotone, registry
from ogive.scoring import checked_metrics
from ogive.system import console, places, ranks
from ogive.training import Settings

TOP_KEYS = (
    *GROUPS,
    "seed",
    "out",
    "resume",
    "init",
    "engine",
    "guard",
    "calibrate",
    "adapt_head",
    "metrics",
    *COMPONENT_KEYS,
)
_REQUIRED_SECTIONS = ("model", "head", "data", "optim", "trainer")
_TYPO_LIKENESS = 0.75  # difflib's ratio from which a user's key looks like a slip: "sed" has 0.86 with "seed"


@dataclass(frozen=True)
class BaseJob:
    """What all kinds of job share. Making one raises an `OgiveError` that lists every fault of the config."""

    config: Config

    def _check_all(self, checks: Sequence[Callable[[], Any]]) -> None:
        self._warn_of_likely_typos()
        faults = []
        for check in checks:
            try:
                check()
            except OgiveError as fault:
                if str(fault) not in faults:
                    faults.append(str(fault))
        if faults:
            raise OgiveError("\n".join(faults))

    def _warn_of_likely_typos(self) -> None:
        for key in self.config:
            if key not in TOP_KEYS and (near := difflib.get_close_matches(key, TOP_KEYS, n=1, cutoff=_TYPO_LIKENESS)):
                console.warn(f'{key} is kept as a key of your own, and changes nothing. Did you mean "{near[0]}"?')

    @property
    def seed(self) -> int:
        return int(self.config.get("seed", 0))

    @property
    def out(self) -> Path | None:
        return places.named(self.config["out"]) if self.config.get("out") else None

    @property
    def plugin(self) -> Plugin:
        """The model's plugin."""
        return registry.discover().find("model", self.config["model"]["name"])

    def _attached(self, keys: Config, out: Path | None, callbacks: Sequence[Any], loggers: Sequence[Any]) -> Config:
        """Return a trainer's arguments: `keys`, and the config's strategy, callbacks and loggers beside those given."""
        trainer = dict(attachments.instantiate(keys, "trainer"))
        trainer["callbacks"] = [*attachments.instantiate_each(self.config.get("callbacks")), *callbacks]
        trainer |= strategies.trainer_arguments(self.config.get("strategy") or {}, trainer)
        loggers = [*attachments.instantiate_each(self.config.get("logger"), out), *loggers]
        trainer["logger"] = loggers or False
        if out:
            trainer.setdefault("default_root_dir", str(out))
        return trainer

    @property
    def is_distributed(self) -> bool:
        return strategies.is_distributed(self.config.get("strategy") or {})

    def refuse_idle_ranks(self) -> None:
        """Refuse to run under torchrun without a strategy, since every rank would do the whole run."""
        place = ranks.from_torchrun()
        if place and place.world_size > 1 and not self.is_distributed:
            raise OgiveError(f"{place.world_size} processes were started for one run. Add strategy=ddp.")


@dataclass(frozen=True)
class Job(BaseJob):
    """Everything that one run of an Ogive model needs."""

    frame: Any = None  # takes the place of data.path
    # These three are objects that `ogive.fit` was given. They join those that the config names.
    metrics: dict[str, Any] = field(default_factory=dict)
    callbacks: tuple[Any, ...] = ()
    loggers: tuple[Any, ...] = ()
    loss_ignores_head: bool = False  # set once the plugin's own `loss` has been tried, and did not call the head's

    # Checking

    def __post_init__(self) -> None:
        if "model.name" in flat(self.config):
            own_module.refuse(self.plugin.name)
        for section in _REQUIRED_SECTIONS:
            if not self.config.get(section):
                raise OgiveError(f"the config has no {section} section. Use a run's config.yaml, or an experiment.")
        checks: list[Callable[[], Any]] = [
            self._check_choices,
            self._check_data,
            lambda: self.calibrate,
            self.blueprint,
            self.learner,
            self.checked_settings,
        ]
        self._check_all(checks)

    def _check_choices(self) -> None:
        """Check that the devices suit the strategy, and that the data and the head suit the model."""
        if not self.is_distributed:
            strategies.refuse_several_devices(self.config["trainer"])
        model, kind = self.plugin, self.config["data"]["kind"]
        if model.cls.kind != kind:
            raise OgiveError(f"model={model.name} is a {model.cls.kind} model, and the data is of kind {kind}.")
        if model.cls.loss is Module.loss or model.cls.quantiles is Module.quantiles:
            return
        if model.cls.own_link is True and issubclass(self.head.cls, Discrete):
            return  # such a model leaves counts and chances to the head
        head_name = self.config["head"]["name"]
        if head_name != model.defaults.get("head", head_name):
            console.warn(f"model={model.name} brings its own loss and quantiles, and may ignore the head.")

    def _check_data(self) -> None:
        is_monotone = self.config["data"].get("increasing") or self.config["data"].get("decreasing")
        if is_monotone and not promises_monotone(self.plugin.cls):
            raise OgiveError(
                f"model={self.plugin.name} cannot promise data.increasing or data.decreasing. "
                "Use model=bernstein or model=embed_mlp, on a table."
            )
        if len(data_keys.of_each_target(self.config["data"])) > 1 and self.config.get("init"):
            raise OgiveError("init is for one target at a time. Give one data.target.")

    # Top-level keys

    @property
    def calibrate(self) -> bool | Literal["overall"]:
        return self._top_level("calibrate", bool | Literal["overall"])

    def _top_level(self, key: str, hint: Any) -> Any:
        return converted(self.config.get(key, FORMAT_1_DEFAULTS[key]), hint, key)

    # The network

    @property
    def head(self) -> Plugin:
        """The plugin of the head that the config names."""
        return registry.discover().find("head", self.config["head"]["name"])

    @property
    def adapts_head(self) -> bool:
        """Whether the head is just the model's general default, and so may give way to one that suits the outcome."""
        head = self.head
        is_general = "real" in head.cls.outcomes and len(head.cls.outcomes) > 1
        untouched = default_section(head) | {"name": default_head(self.plugin)}
        is_default = self.config["head"] == {key: plain(value) for key, value in untouched.items()}
        return bool(self.config.get("adapt_head")) and is_default and is_general

    @property
    def counts_on_heads_loss(self) -> bool:
        """Whether the plugin has a `loss` of its own, which is taken to call the head's and so to suit any outcome."""
        return overrides_only_loss(self.plugin.cls) and not (
            self.loss_ignores_head or self.config["data"].get("censored")
        )

    @property
    def is_pretrained(self) -> bool:
        return self.plugin.defaults.get("optim.steps") == 0

    @property
    def adds_prior(self) -> bool:
        """Whether the prior is mixed in. It would blur a head of another shape, and cannot read unscaled windows."""
        if not self._top_level("prior", bool):
            return False
        if self.plugin.cls.kind != "series":
            raise OgiveError("prior=true is for forecasts. Choose a series model, such as model=dense.")
        data = self.config["data"]
        is_forecast = data.get("horizon") != 0 and data.get("labels") is None
        suits_head = self.head.cls in (Bernstein, Poisson, NegBin, Bernoulli)
        return is_forecast and suits_head and data.get("scale", True) and not self.is_pretrained

    @property
    def components(self) -> frozenset[str]:
        """The keys of the optional components that are mixed in beside the members."""
        turned_on = frozenset(key for key in COMPONENT_KEYS if converted(self.config.get(key, False), bool, key))
        return turned_on if self.adds_prior else turned_on - {"prior"}

    def without_training(self) -> "Job | None":
        """For too short a history, return the job with the prior as its model, if it was to be mixed in, and say so."""
        if not self.adds_prior:
            return None
        console.warn(f"there is too little history to train model={self.plugin.name}, so the forecast is the prior's.")
        sections = {
            "model": {"name": registry.discover().built_in_name("model", "prior")},
            "optim": self.config["optim"] | {"steps": 0},
            "trainer": self.config["trainer"] | {"max_steps": None, "max_epochs": None},
        }
        return replace(self, config=self.config | sections)

    def blueprint(self, spec: Spec | None = None, other_head: Config | None = None) -> Blueprint:
        """Return the checked arguments of the model and the head, or of the built-in `other_head` in its place."""
        model_section, head_section = self._with_computed_defaults("model", spec), self.config["head"]
        catalog = registry.discover()
        if other_head:
            head_section = other_head | {"name": catalog.built_in_name("head", other_head["name"])}
        model, head = self.plugin, catalog.find("head", head_section["name"])
        if spec and spec.shares and issubclass(head.cls, Multinomial):
            head_section = head_section | {"shares": list(spec.shares)}
        members = converted(model_section.get("members", 1), Count, "model.members")
        model_arguments = checked_arguments(model, without_keys(model_section, "name", "members"))
        head_arguments = checked_arguments(head, without_keys(head_section, "name"))
        built_head = head.cls(**head_arguments)  # a head checks the rest as it is built
        if spec and spec.monotone and not built_head.locations:
            raise OgiveError(
                f"head={head.name} cannot promise data.increasing or data.decreasing"
                + (", as classes have no order." if spec.shares else ". Leave out head=.")
            )
        return Blueprint(model.name, model_arguments, head.name, head_arguments, members)

    def _with_computed_defaults(self, name: str, spec: Spec | None) -> Config:
        """Return the section `name`, with the model's defaults that are functions of the data in place of null.

        With no `spec`, the data has not been read yet, and those keys are left out.
        """
        section = dict(self.config[name])
        for dotted_key, default in self.plugin.defaults.items():
            section_name, _, key = dotted_key.partition(".")
            if section_name == name and callable(default) and section.get(key) is None:
                section.pop(key, None)
                if spec is not None:
                    section[key] = default(spec)
        return section

    def learner(self) -> Learner:
        """Return what the encoders need to know about the network that will learn from their output."""
        model, head, head_may_change = self.plugin, self.head, self.adapts_head
        of_model = outcomes_of(Module if self.counts_on_heads_loss else model.cls)
        outcomes = tuple(kind for kind in of_model if head_may_change or kind in head.cls.outcomes)
        if not outcomes:
            raise OgiveError(f"head={head.name} suits no outcome that model={model.name} does. Choose another.")
        limited_by = f"model={model.name}, which has a loss or quantiles of its own,"
        if len(outcomes) < len(of_model):
            limited_by = f"head={head.name}"

        if self.config["data"].get("censored"):
            if not head_may_change and issubclass(head.cls, Discrete | Point):
                raise OgiveError(
                    f"head={head.name} cannot learn from data.censored. Use head=bernstein or head=normal."
                )
            if model.cls.loss is not Module.loss and "censored" not in parameters(model.cls.loss):
                raise OgiveError(f"for data.censored, the loss of model={model.name} needs an argument `censored`.")

        trainer = self.config["trainer"]
        trains = self.config["optim"].get("steps") != 0 or bool(trainer.get("max_steps") or trainer.get("max_epochs"))
        if not (trains or self.is_pretrained):
            raise OgiveError(f"optim.steps must be 1 or more, as model={model.name} is not pretrained.")
        is_scaled = not head.cls.own_units or issubclass(head.cls, Discrete)
        return Learner(limited_by, outcomes, is_scaled, self.is_pretrained or self.adds_prior, trains)

    # The data

    def with_data(self, **keys: Any) -> "Job":
        """Return the same job with those `data.` keys changed."""
        return replace(self, config=self.config | {"data": self.config["data"] | keys})

    def each_target(self) -> list["Job"]:
        """Return a job for each target. Callbacks keep state, so each of several jobs gets its own copies."""
        if not isinstance(self.config["data"].get("target"), list):
            return [self]
        sections = targets.each_target(self.config["data"])
        jobs = []
        for section in sections:
            callbacks = deepcopy(self.callbacks) if len(sections) > 1 else self.callbacks
            jobs.append(replace(self, config=self.config | {"data": section}, callbacks=callbacks))
        return jobs

    def resolved(self) -> "Job":
        """Return the same job with a data plugin's rows and keys in the plugin's place, if it has one."""
        if not own_data.has_plugin(self.config["data"]):
            return self
        config, source = own_data.resolved(self.config, self.plugin)
        return replace(self, config=config, frame=source)

    def source(self) -> tuple[Any, Config]:
        """Return the frame or path to read, and the `data.` keys. With neither, these are the bundled example's."""
        section = self.config["data"]
        keys = data_keys.of_each_target(section)[0]
        source = section["path"] if self.frame is None else self.frame
        if source is None:
            source, example_keys = examples.load(section.get("example"))
            fields = parameters(data_keys.options_class(section))
            keys |= {
                key: value for key, value in example_keys.items() if keys.get(key) in (None, [], fields[key].default)
            }
        if isinstance(source, str) and source == FROM_A_FRAME:
            raise OgiveError("this run was given its data as a frame. Name a file with data.path=FILE.")
        return source, keys

    def data(self, codec: Codec | None = None, fold: tuple[int, int] | None = None) -> Prepared:
        """Read, split and encode the data. `codec` is that of a model to start from, and `fold` a backtest's."""
        if own_data.has_plugin(self.config["data"]):
            return self.resolved().data(codec, fold)
        source, keys = self.source()
        if fold and keys.get("test_path") is not None:
            raise OgiveError("a backtest makes its own test sets, so set data.test_path=null.")
        if codec:
            keys = {"outcome": "auto"} | keys  # a config that lacks the key takes the model's outcome
        options_class = data_keys.options_class(self.config["data"])
        options = options_class(**checked(options_class, keys, "data."))
        prepare = PreparedTable if self.config["data"]["kind"] == "table" else PreparedSeries
        return prepare(source, options, self.seed, codec, fold, self.learner())

    def column_keys(self) -> Config:
        """Return the `data.` keys that are saved with the model."""
        return data_keys.column_keys(data_keys.of_each_target(self.config["data"])[0])

    # Training and scoring

    def checked_settings(self, spec: Spec | None = None) -> Settings:
        """Return how to train, with no logger, callback or strategy built."""
        return settings_of(self.config, self._with_computed_defaults("optim", spec), spec)

    def settings(self, spec: Spec, out: Path | None) -> Settings:
        """Return how to train, with the loggers, callbacks and strategy built. Without `out`, nothing is written."""
        settings = self.checked_settings(spec)
        return replace(settings, trainer=self._attached(settings.trainer, out, self.callbacks, self.loggers))

    def own_metrics(self) -> dict[str, Any]:
        """Return the user's torchmetrics metrics by name: those that the config names, and those given as objects."""
        sections = self.config.get("metrics") or {}
        if not isinstance(sections, dict) or "_target_" in sections:
            raise OgiveError("each metric needs a name, as in +metrics.r2._target_=torchmetrics.R2Score.")
        built = {name: attachments.instantiate(section, f"metrics.{name}") for name, section in sections.items()}
        return checked_metrics(built | self.metrics)


def checked_arguments(plugin: Plugin, keys: Config) -> Config:
    return plugin.checked({key: value for key, value in keys.items() if value != MISSING})
