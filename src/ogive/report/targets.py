"""The front page of a model with several targets, each of which has a report of its own."""

from collections.abc import Sequence
from pathlib import Path

from ogive.drawing import number
from ogive.model import Targets
from ogive.report.markup import document, figure, name_of, table_of
from ogive.system import atomic


def write_index(path: Path, model: Targets, reports: Sequence[Path]) -> None:
    names, keys = list(map(name_of, model)), ("test/{}/crps", "baseline/{}/crps", "test/{}/coverage90")
    rows = [
        [f'<a href="{report.as_posix()}">{name_of(target)}</a>', part.codec.transform.kind]
        + [number(model.metrics.get(key.format(target))) for key in keys]
        for (target, part), report in zip(model.items(), reports, strict=True)
    ]
    scores = table_of("scores", ["Target", "Outcome", "CRPS", "Baseline CRPS", "90% coverage"], rows)
    pairs = table_of(
        "scores",
        ["", *names],
        [[name, *(f"{x:.2f}" for x in row)] for name, row in zip(names, model.correlation, strict=True)],
    )
    body = figure("Scores on the test data", scores, "Each name leads to that target's own report, with its warnings.")
    body += "<p></p>" + figure(
        "How their errors go together", pairs, "The correlation of held-out normal scores, which paths follow."
    )
    atomic.write(path, document("Ogive report", f"<h1>Predicting {', '.join(names)}</h1>{body}"))
