"""The parts that every report is made of. A page has no scripts and loads nothing."""

from collections.abc import Iterable, Sequence

from ogive.drawing import STYLE, text

SCORES = {
    "crps": ("CRPS", "error of the whole distribution"),
    "mae": ("MAE", "absolute error of the median"),
    "rmse": ("RMSE", "root squared error of the mean"),
    "mase": ("MASE", "MAE over the history's naive error"),
    "wql": ("WQL", "quantile loss over the target's size"),
    "coverage90": ("Coverage", "of the 90% interval"),
    "log_loss": ("Log loss", "of the chance given to what happened"),
    "brier": ("Brier", "squared error of the chance"),
    "auc": ("AUC", "how often a yes ranks above a no"),
    "accuracy": ("Accuracy", "how often the likeliest class is right"),
}
_UNFOLDED, _UNFOLDED_WARNINGS = 15, 5  # rows of a long table, and warnings, that show without a click


def document(title: str, body: str) -> str:
    style = STYLE.read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{text(title)}</title>
<style>{style}</style></head>
<body>{body}</body></html>
"""


def name_of(value: object) -> str:
    """Mark up a user's name, so that right-to-left text does not reorder what surrounds it."""
    return f"<bdi>{text(value)}</bdi>"


def figure(title: str, content: str, caption: str = "") -> str:
    heading = f"<h3>{title}</h3>" if title else ""
    footing = f"<figcaption>{caption}</figcaption>" if caption else ""
    return f"<figure>{heading}{content}{footing}</figure>"


def cards(figures: Iterable[str]) -> str:
    return f'<div class="cards">{"".join(figures)}</div>'


def table_of(style: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Make a table of cells that are already markup. A long table is folded after its first rows."""

    def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        lines = [f"<tr>{''.join(f'<th>{cell}</th>' for cell in header)}</tr>"] if header else []
        lines += [f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows]
        return f'<table class="{style}">{"".join(lines)}</table>'

    if len(rows) <= 2 * _UNFOLDED:
        return table(header, rows)
    rest = f"<details><summary>{len(rows) - _UNFOLDED:,} more</summary>{table((), rows[_UNFOLDED:])}</details>"
    return table(header, rows[:_UNFOLDED]) + rest


def notices(warnings: Sequence[str]) -> str:
    """List the warnings in a box. A long list is folded."""
    if not warnings:
        return ""
    items = [f"<li>{text(warning, 1000)}</li>" for warning in warnings]
    shown, folded = items[:_UNFOLDED_WARNINGS], items[_UNFOLDED_WARNINGS:]
    rest = f"<details><summary>{len(folded):,} more</summary><ul>{''.join(folded)}</ul></details>" if folded else ""
    return f'<div class="notice"><b>Warnings</b><ul>{"".join(shown)}</ul>{rest}</div>'
