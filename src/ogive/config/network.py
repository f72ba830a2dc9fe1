"""Checks the `model` and `head` sections against their plugins, and works out what the two can learn together."""

from ogive.catalog import Plugin
from ogive.config import MISSING, Config, without_keys
from ogive.config.plugin_options import default_head, default_section
from ogive.core import OgiveError, Spec
from ogive.core.arguments import Count, converted, parameters, plain
from ogive.heads import Discrete, Point
from ogive.plugin import Blueprint, Module, outcomes_of, registry
from ogive.system import console


def with_computed_defaults(config: Config, name: str, model: Plugin, spec: Spec | None) -> Config:
    """Return the section `name`, with the model's defaults that are functions of the data in place of null.

    With no `spec`, the data has not been read yet, and those keys are left out.
    """
    section = dict(config[name])
    for dotted_key, default in model.defaults.items():
        section_name, _, key = dotted_key.partition(".")
        if section_name == name and callable(default) and section.get(key) is None:
            section.pop(key, None)
            if spec is not None:
                section[key] = default(spec)
    return section


def blueprint_of(model_section: Config, head_section: Config) -> Blueprint:
    """Check the two sections against the signatures of the plugins that they name."""
    catalog = registry.discover()
    model = catalog.find("model", model_section["name"])
    head = catalog.find("head", head_section["name"])
    members = converted(model_section.get("members", 1), Count, "model.members")
    model_arguments = _checked_arguments(model, without_keys(model_section, "name", "members"))
    head_arguments = _checked_arguments(head, without_keys(head_section, "name"))
    head.cls(**head_arguments)  # a head checks the rest as it is built
    return Blueprint(model.name, model_arguments, head.name, head_arguments, members)


def _checked_arguments(plugin: Plugin, keys: Config) -> Config:
    return plugin.checked({key: value for key, value in keys.items() if value != MISSING})


def is_default_head(model: Plugin, head: Plugin, head_section: Config) -> bool:
    """Tell whether the section is the model's default head with none of its keys changed."""
    untouched = default_section(head) | {"name": default_head(model)}
    return head_section == {key: plain(value) for key, value in untouched.items()}


def learnable_outcomes(model: Plugin, head: Plugin, head_may_change: bool) -> tuple[tuple[str, ...], str]:
    """Return the kinds of outcome that the pair can learn, and words for a message about which of them limits that."""
    of_model = outcomes_of(model.cls)
    of_both = of_model if head_may_change else tuple(kind for kind in of_model if kind in head.cls.outcomes)
    if not of_both:
        raise OgiveError(f"head={head.name} suits no outcome that model={model.name} does. Choose another.")
    if len(of_both) < len(of_model):
        return of_both, f"head={head.name}"
    return of_both, f"model={model.name}, which has a loss or quantiles of its own,"


def check_learns_from_censored(model: Plugin, head: Plugin, head_may_change: bool) -> None:
    """Refuse a head or a loss that cannot take a row whose outcome is only known to exceed a value."""
    if not head_may_change and issubclass(head.cls, Discrete | Point):
        raise OgiveError(f"head={head.name} cannot learn from data.censored. Use head=bernstein or head=normal.")
    if model.cls.loss is not Module.loss and "censored" not in parameters(model.cls.loss):
        raise OgiveError(f"for data.censored, the loss of model={model.name} needs an argument `censored`.")


def warn_if_head_is_ignored(model: Plugin, head_name: str) -> None:
    """Warn if another head was named for a model that overrides both things that a head provides."""
    if model.cls.loss is Module.loss or model.cls.quantiles is Module.quantiles:
        return
    if model.cls.own_link is True and issubclass(registry.discover().find("head", head_name).cls, Discrete):
        return  # such a model leaves counts and chances to the head
    if head_name != model.defaults.get("head", head_name):
        console.warn(f"model={model.name} brings its own loss and quantiles, and may ignore the head.")
