"""A run's page: its sections and their wording."""

import numpy as np

from ogive.drawing import beside, number, text
from ogive.report import plots
from ogive.report.facts import Facts
from ogive.report.markup import SCORES, cards, document, figure, name_of, notices, table_of

_NO_CHANGE = 5e-4  # a smaller one would be printed as 0.0%
_MOST_CLASSES = 15  # of a confusion table
_DATA = {"test": "test data", "validation": "validation data", "training": "training data"}
_CAVEATS = {
    "validation": "No test data was set aside, so this page uses the validation data, predicted by weights that were "
    "not fitted to it. That data also chose when to stop and set the calibration, so the scores flatter a little, "
    "and the coverage is close to right by construction.",
    "training": "No data was held out, so this page uses the training data. It shows how closely the model fits "
    "that data, and not how well it will predict.",
}


def page(facts: Facts) -> str:
    """Write the whole page as HTML."""
    sections = (_opening, _calibration, _confusion, _predictions, _importance, _effects, _maps, _columns, _settings)
    body = "\n".join(section(facts) for section in sections)
    return document(f"{facts.target}: Ogive report", body)


def _opening(facts: Facts) -> str:
    parts = [
        f"<h1>Predicting {name_of(facts.target)}</h1>",
        f'<p class="soft">From {text(facts.summary, 600)}. The outcome is {text(facts.meaning, 300)}.</p>',
    ]
    parts.append(f'<p class="verdict">{_verdict(facts)}</p>')
    if facts.judged_on in _CAVEATS:
        parts.append(f'<div class="notice">{_CAVEATS[facts.judged_on]}</div>')
    parts.append(notices(facts.warnings))
    scatter = figure(
        "Predicted against observed",
        plots.predicted_and_observed(facts.outcomes),
        "Half of the points should lie on each side of the dashed line, all along it.",
    )
    scatter = _reliability(facts) if facts.presentation.leading_plot == "reliability" and facts.tenths else scatter
    return "".join(parts) + cards([_scores(facts), scatter, _learning(facts)])


def _reliability(facts: Facts) -> str:
    caption = "Each point is a tenth of the rows, in order of their predictions. They should lie along the dashed line."
    if facts.confusion:
        caption += " A row's prediction is the chance of its likeliest class."
    chart = plots.reliability(facts.tenths, facts.presentation.is_chance, facts.presentation.chance_of)
    return figure("Reliability", chart, caption)


def _verdict(facts: Facts) -> str:
    """Sum the run up in one sentence."""
    name = facts.presentation.error_name
    coverage = None if facts.presentation.is_chance else facts.scores.get("coverage90")
    error = _compared(facts.scores["crps"], facts.baseline.get("crps"))
    intervals = "" if coverage is None else f", and its 90% intervals hold <b>{coverage:.1%}</b> of the outcomes"
    return f"On the {_DATA[facts.judged_on]}, the model's error ({name}) is {error}{intervals}."


def _compared(error: float, baseline: float | None) -> str:
    if not baseline:
        return number(error)
    change = error / baseline - 1
    if abs(change) < _NO_CHANGE:
        return "the same as the baseline's"
    size = f"{abs(change):.1%}" if abs(change) < 0.1 else f"{abs(change):.0%}"
    style, direction = ("good", "lower") if change < 0 else ("bad", "higher")
    return f'<b class="{style}">{size} {direction}</b> than the baseline\'s'


def _scores(facts: Facts) -> str:
    def cell(scores: dict[str, float], key: str) -> str:
        return f"{scores[key]:.1%}" if key == "coverage90" and key in scores else number(scores.get(key))

    columns = {"Model": facts.scores} | ({"Baseline": facts.baseline} if facts.baseline else {})
    rows = [
        [f"{name}<small>{meaning}</small>", *(cell(scores, key) for scores in columns.values())]
        for key, (name, meaning) in SCORES.items()
        if key in facts.scores and key in (facts.presentation.scores or SCORES)
    ]
    baseline = (
        f"The baseline is {facts.presentation.baseline or facts.task.wording.baseline}."
        if facts.baseline
        else "A baseline needs test data."
    )
    return figure("Scores", table_of("scores", ["", *columns], rows), f"Lower errors are better. {baseline}")


def _learning(facts: Facts) -> str:
    if not facts.history:
        return ""
    caption = 'The members\' mean loss on <b class="other">training</b> data'
    if any("val/loss" in row for row in facts.history):
        caption += ' and on <b class="model">validation</b> data'
    return figure("Learning curves", plots.learning_curves(facts.history), f"{caption}, on the network's own scale.")


def _calibration(facts: Facts) -> str:
    if facts.presentation.is_chance:  # it has no intervals to speak of
        return ""
    outcomes = facts.outcomes
    in_50, in_90 = plots.coverage(outcomes, np.array([0.5, 0.9]))
    figures = [
        figure(
            "PIT histogram",
            plots.pit_histogram(outcomes),
            "Flat is right. A U shape means that intervals are too narrow, a hump too wide, and a slope biased. "
            "By chance, independent outcomes would put 19 bars in 20 within the grey band.",
        ),
        figure(
            "Interval coverage",
            plots.coverage_curve(outcomes),
            f"The 50% intervals hold {in_50:.0%} and the 90% intervals {in_90:.0%}. Below the dashed line is "
            "overconfident. An outcome on a point mass gets a random level within it, here and in the histogram.",
        ),
    ]
    if facts.fifths:
        caption = ", ".join(f"{group.covered:.0%}" for group in facts.fifths)
        caption += ", from the lowest predictions to the highest. By chance, 19 in 20 would lie in the grey band."
        figures.append(figure("Coverage by fifth", plots.coverage_by_fifth(facts.fifths), caption))
    if facts.frequencies is not None:
        caption = 'How often each count is <b class="model">observed</b>, and <b class="other">predicted</b>.'
        figures.append(figure("Rootogram", plots.rootogram(facts.frequencies), caption))
    if "reliability" in facts.presentation.further_plots and facts.tenths:
        figures.append(_reliability(facts))
    if not facts.task.is_series:  # series have a section for theirs
        figures += _fans(facts, _fan_key(facts))
    by_step = _by_step(facts.scores)
    if len(by_step) > 1:
        caption = 'The CRPS of the <b class="model">model</b>'
        caption += ' and of the <b class="other">baseline</b>.' if facts.baseline else "."
        figures.append(figure("Error by step ahead", plots.by_step_ahead(by_step, _by_step(facts.baseline)), caption))
    sample = f'<p class="soft">From {len(outcomes.pit):,} outcomes of the {_DATA[facts.judged_on]}.</p>'
    return f"<h2>Can the intervals be believed?</h2>{sample}{cards(figures)}"


def _confusion(facts: Facts) -> str:
    if not facts.confusion:
        return ""
    names, counts = facts.confusion
    shown = np.sort(np.argsort(-counts.sum(1), kind="stable")[:_MOST_CLASSES])
    rows = [[name_of(names[row]), *(f"{count:,}" for count in counts[row, shown])] for row in shown]
    about = f"The confusion table of {counts.sum():,} rows. Each line is an observed class, "
    about += "and each column a predicted one."
    if len(shown) < len(names):
        about += f" These are the commonest {len(shown)} of {len(names):,} classes."
    table = table_of("scores confusion", ["", *(name_of(names[column]) for column in shown)], rows)
    return f'<h2>Which classes are mistaken for which?</h2><p class="soft">{about}</p>{figure("", table)}'


def _effects(facts: Facts) -> str:
    if not facts.effects:
        return ""
    about = (
        "The average prediction when every row is given one value of a column, and keeps its others. "
        "<code>model.effects(frame, column)</code> gives the numbers, for any column."
    )
    figures = [figure(name_of(frame.columns[0]), plots.effect(frame)) for frame in facts.effects]
    return f'<h2>What effect does each have?</h2><p class="soft">{about}</p>{cards(figures)}'


def _by_step(scores: dict[str, float]) -> dict[int, float]:
    return {int(key.removeprefix("crps_step")): score for key, score in scores.items() if key.startswith("crps_step")}


def _fan_key(facts: Facts) -> str:
    marks = "The thin line is" if facts.task.is_series else "The dots are"
    return f'{facts.task.wording.fan_caption} {marks} observed; the <b class="model">median</b> has 50% and 90% bands.'


def _fans(facts: Facts, caption: str = "") -> list[str]:
    axis, joined = facts.task.wording.fan_axis, facts.task.is_series
    return [figure(name_of(fan.title), plots.fan(fan, axis, joined), caption) for fan in facts.fans]


def _predictions(facts: Facts) -> str:
    if not facts.task.is_series:
        return ""
    return f'<h2>Forecasts</h2><p class="soft">{_fan_key(facts)}</p>{cards(_fans(facts))}'


def _importance(facts: Facts) -> str:
    largest = max((row.importance for row in facts.importance), default=0.0)
    rows = [
        [
            name_of(row.column),
            f'<i style="width:{max(row.importance, 0) / largest if largest > 0 else 0:.1%}"></i>',
            f'{beside(row.importance, largest)} <span class="soft">± {beside(row.std_error, largest)}</span>',
        ]
        for row in facts.importance
    ]
    about = table = ""
    if rows:
        about = (
            "Permutation importance: how much the CRPS rises when one column is shuffled, with its standard error. "
            "It shows what the model leans on, not what causes the outcome; correlated columns share the credit. "
        )
        if facts.presentation.is_chance:
            about += "For chances, the CRPS is the Brier score. "
        table = figure("", table_of("bars", ["Column", "", "Rise in CRPS"], rows))
    return f'<h2>Which columns matter?</h2><p class="soft">{about}{_note(facts, "importance")}</p>{table}'


def _maps(facts: Facts) -> str:
    if not facts.maps:
        return ""
    figures = []
    for embedding in facts.maps:
        some = f"The commonest {len(embedding.levels):,} of " if len(embedding.levels) < embedding.total else ""
        caption = f"{some}{embedding.total:,} levels."
        figures.append(figure(name_of(embedding.column), plots.embedding_map(embedding), caption))
    about = (
        "The learned embeddings, on their first two principal axes. The model treats nearby levels alike; the axes "
        "mean nothing in themselves, and the map of an unimportant column is mostly noise. "
    )
    return f'<h2>Which levels are alike?</h2><p class="soft">{about}{_note(facts, "maps")}</p>{cards(figures)}'


def _note(facts: Facts, section: str) -> str:
    return text(facts.notes.get(section, ""), 600)


def _columns(facts: Facts) -> str:
    rows = [[name_of(name), text(role, 300)] for name, role in facts.roles.items()]
    about = (
        "If a role is wrong, set <code>data.categorical</code>, <code>data.numeric</code> or <code>data.drop</code>."
    )
    return f'<h2>Columns</h2><p class="soft">{about}</p>{figure("", table_of("pairs", ["Column", "Role"], rows))}'


def _settings(facts: Facts) -> str:
    rows = [[text(name), text(value, 600)] for name, value in facts.settings.items()]
    return f"<h2>This run</h2>{figure('', table_of('pairs', (), rows))}"
