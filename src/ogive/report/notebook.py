"""The short summaries that a model and a backtest show in a notebook, whose own style they take."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from ogive.core import listing
from ogive.drawing import number, text
from ogive.encoding import SeriesCodec
from ogive.model import Targets
from ogive.report.backtest import alert_names
from ogive.report.markup import SCORES, table_of

_HEADINGS = {"test": "Test", "baseline": "Baseline", "compare": "Compared", "val": "Validation"}
_LONGEST_FACT = 300  # characters


def model_summary(targets: Targets) -> str:
    """Say what a model predicts and from what, and give its scores."""
    blueprint, codec = targets.first.blueprint, targets.first.codec
    facts = {"Predicts": listing(f"{name} ({model.codec.transform})" for name, model in targets.items())}
    if isinstance(codec, SeriesCodec) and codec.horizon:
        facts["Forecasts"] = f"{codec.horizon:,} steps ahead, from the last {codec.lookback:,}"
    facts["Inputs"] = listing(f"{column.name} ({column.role})" for column in codec.spec.columns) or "none"
    facts["Learned from"] = f"{codec.spec.examples:,} rows"
    return _summary(f"Ogive model: {blueprint.members} x {blueprint.plugin}", facts, targets.metrics, list(targets))


def backtest_summary(description: str, metrics: dict[str, Any], alerts: dict[str, pl.DataFrame]) -> str:
    """Say what a backtest did, and give its alerts and scores. `alerts` has a frame for each target."""
    faults = [
        f"{name} ({fault})"
        for each in alerts.values()
        for name, fault in zip(alert_names(each), each["fault"], strict=True)
    ]
    return _summary(
        "Ogive backtest", {"Method": description, "Alerts": listing(faults, 5) or "none"}, metrics, list(alerts)
    )


def _summary(title: str, facts: dict[str, str], metrics: dict[str, Any], targets: Sequence[str]) -> str:
    lines = "".join(f"<br>{name}: {text(fact, _LONGEST_FACT)}" for name, fact in facts.items())
    prefixes = {f"{target}/": f"{text(target)}: " for target in targets} if len(targets) > 1 else {"": ""}
    labels = {prefix + key: label + name for prefix, label in prefixes.items() for key, (name, _) in SCORES.items()}
    parts = [part for part in _HEADINGS if any(f"{part}/{key}" in metrics for key in labels)]
    rows = [
        [label, *(number(metrics.get(f"{part}/{key}")) for part in parts)]
        for key, label in labels.items()
        if any(f"{part}/{key}" in metrics for part in parts)
    ]
    scores = table_of("", ["", *(_HEADINGS[part] for part in parts)], rows) if rows else ""
    return f"<div><p><b>{text(title)}</b>{lines}</p>{scores}</div>"
