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
}
_UNFOLDED = 15  # rows of a long table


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
    return f"<bdi>{text(value)}</bdi>"


def figure(title: str, content: str, caption: str = "") -> str:
    return (
        f"<figure>{title and f'<h3>{title}</h3>'}{content}{caption and f'<figcaption>{caption}</figcaption>'}</figure>"
    )


def cards(figures: Iterable[str]) -> str:
    return f'<div class="cards">{"".join(figures)}</div>'


def table_of(style: str, header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The cells are markup. A long table is folded after its first rows."""

    def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
        lines = [f"<tr>{''.join(f'<th>{cell}</th>' for cell in header)}</tr>"] if header else []
        lines += [f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows]
        return f'<table class="{style}">{"".join(lines)}</table>'

    if len(rows) <= 2 * _UNFOLDED:
        return table(header, rows)
    rest = f"<details><summary>{len(rows) - _UNFOLDED:,} more</summary>{table((), rows[_UNFOLDED:])}</details>"
    return table(header, rows[:_UNFOLDED]) + rest


def notices(warnings: Sequence[str]) -> str:
    items = [f"<li>{text(warning, 1000)}</li>" for warning in warnings]
    rest = f"<details><summary>{len(items) - 5:,} more</summary><ul>{''.join(items[5:])}</ul></details>" * (
        len(items) > 5
    )
    return f'<div class="notice"><b>Warnings</b><ul>{"".join(items[:5])}</ul>{rest}</div>' * bool(items)
