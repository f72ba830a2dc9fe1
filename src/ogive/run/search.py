"""Runs `search=optuna`: Optuna proposes the trials, Hydra's launcher runs them, and a study in `out` records them."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.core.plugins import Plugins
from omegaconf import OmegaConf

from ogive.config import own_module
from ogive.config.request import Request
from ogive.core import OgiveError, suggestion
from ogive.core.arguments import Count, Whole, checked
from ogive.model import store
from ogive.run import command
from ogive.run.sweep import Sweep, SweepEnding
from ogive.system import atomic

try:
    import optuna
    from optuna import distributions
    from optuna.storages.journal import JournalFileBackend
    from optuna.trial import FrozenTrial, TrialState
except ImportError as missing:
    raise OgiveError("search=optuna needs Optuna. Install it with: pip install 'ogive[optuna]'") from missing

Space = dict[str, Any]  # an Optuna distribution for each config key
Point = dict[str, Any]  # a value for each key of the space
_Direction = Literal["minimize", "maximize"]

_MOST_CHECKED_POINTS = 16  # each is composed before the search begins, which takes a fraction of a second


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """The `search.` keys. See docs/guides/experiments.md."""

    name: Literal["optuna"] = "optuna"
    trials: Count = 20
    parallel: Count = 1
    sampler: Literal["tpe", "random"] = "tpe"
    random_trials: Whole = 8
    seed: Whole = 0
    metric: str | None = None  # a name in metrics.json; by default, val/crps
    direction: _Direction = "minimize"


def search(sweep: Sweep, request: Request) -> SweepEnding:
    """Optimise `search.metric` over the swept keys, carrying on from the folder's study if it has one."""
    section: Any = OmegaConf.to_container(sweep.config.search, resolve=True)
    options = SearchOptions(**checked(SearchOptions, section, "search."))
    space = _checked_space(sweep, options)
    with command.claimed(sweep.out, request, repeatable=True), _quiet_optuna():
        study = _open_study(sweep.out / command.STUDY, options.direction)
        launcher = Plugins.instance().instantiate_launcher(sweep.context, sweep.task, sweep.config)
        while trials := _next_trials(study, space, options):
            jobs = [_overrides_at(sweep, trial.params) for trial in trials]
            try:
                launcher.launch(jobs, trials[0].number)
            except Exception as error:  # the trials stay open, and run when the search is resumed
                return SweepEnding(options.trials, launcher_error=error)
            for trial in trials:
                score = _score_of(sweep.out / str(trial.number), options.metric)
                study.tell(trial.number, score, TrialState.FAIL if score is None else TrialState.COMPLETE)
        return SweepEnding(options.trials, best=_describe_best(study, sweep.out))


def _score_of(run: Path, metric: str | None) -> float | None:
    """Return a trial's score, or None if it failed. A name that a finished run lacks would fail every trial."""
    numbers = {name: value for name, value in store.metrics(run).items() if isinstance(value, int | float | None)}
    if metric and numbers and metric not in numbers:
        raise OgiveError(f"search.metric={metric} is not among the numbers of {run}. {suggestion(metric, numbers)}")
    return numbers.get(metric or "val/crps")


def _checked_space(sweep: Sweep, options: SearchOptions) -> Space:
    """Return what there is to search, after checking the configs at its extremes."""
    space = {override.key_or_group: _distribution(override) for override in sweep.swept_overrides}
    if not space:
        raise OgiveError("there is nothing to search. Give a range, such as 'optim.lr=tag(log,interval(1e-4,1e-1))'.")
    config = sweep.check([_overrides_at(sweep, point) for point in _extreme_points(space)])
    if options.metric is None and own_module.has_plain(config):
        raise OgiveError("name the logged value that the search is to minimise, as in search.metric=val_loss.")
    if options.metric is None and config["data"].get("val") == 0:
        raise OgiveError("a search minimises val/crps, so it needs held-out rows. Set data.val above 0.")
    return space


def _distribution(override: Override) -> distributions.BaseDistribution:
    """Translate a swept override. Choices stay Hydra's own text, so lists and group options can be among them."""
    values: Any = override.value()
    log = "log" in values.tags
    try:
        if isinstance(values, IntervalSweep) and values.start is not None and values.end is not None:
            if isinstance(values.start, int) and isinstance(values.end, int):
                return distributions.IntDistribution(values.start, values.end, log=log)
            return distributions.FloatDistribution(values.start, values.end, log=log)
        if isinstance(values, RangeSweep) and isinstance(steps := values.range(), range):
            return distributions.IntDistribution(min(steps), max(steps), log=log, step=abs(steps.step))
        return distributions.CategoricalDistribution(list(override.sweep_string_iterator()))
    except ValueError as error:
        raise OgiveError(f"cannot search {override.input_line}: {error}") from error


def _extreme_points(space: Space) -> list[Point]:
    """Return a few points that between them have every choice and both ends of every range."""
    extremes: dict[str, Sequence[Any]] = {}
    for key, distribution in space.items():
        is_choice = isinstance(distribution, distributions.CategoricalDistribution)
        extremes[key] = distribution.choices if is_choice else (distribution.low, distribution.high)
    count = min(max(map(len, extremes.values())), _MOST_CHECKED_POINTS)
    return [{key: values[index % len(values)] for key, values in extremes.items()} for index in range(count)]


def _overrides_at(sweep: Sweep, point: Point) -> list[str]:
    """Return the sweep's overrides with the point's values in place of the ranges."""
    overrides = []
    for override in sweep.overrides:
        value = point[override.key_or_group] if override.is_sweep_override() else override.get_value_element_as_str()
        overrides.append(f"{override.get_key_element()}={value}")
    return overrides


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


def _open_study(path: Path, direction: _Direction) -> optuna.Study:
    """Open or create the study. We hold the folder, so a lock or half a line was left by a search that was killed."""
    path.with_name(path.name + ".lock").unlink(missing_ok=True)
    if path.exists() and not (journal := path.read_bytes()).endswith(b"\n"):
        whole_lines = journal[: journal.rfind(b"\n") + 1]
        atomic.write(path, whole_lines)
    try:
        storage = optuna.storages.JournalStorage(JournalFileBackend(str(path.absolute())))
        return optuna.create_study(storage=storage, study_name="ogive", direction=direction, load_if_exists=True)
    except (ValueError, KeyError, TypeError) as error:
        raise OgiveError(f"the study {path} is damaged ({error}). Restore a copy, or choose another out=.") from error


def _next_trials(study: optuna.Study, space: Space, options: SearchOptions) -> list[FrozenTrial]:
    """Return the trials that an interruption left open, or else new ones, or none when the search is over."""
    for trial in _open_trials(study):
        if trial.params.keys() != space.keys():  # the search was killed while it was being proposed
            study.tell(trial.number, state=TrialState.PRUNED)
    if not _open_trials(study):
        done = len(study.get_trials(states=[TrialState.COMPLETE, TrialState.FAIL]))
        for _ in range(min(options.parallel, options.trials - done)):
            study.sampler = _sampler(options, len(study.trials))
            study.ask(space)
    # A launcher numbers its jobs one after another, so trials beyond a gap wait for the next round.
    trials = _open_trials(study)
    return [trial for offset, trial in enumerate(trials) if trial.number == trials[0].number + offset]


def _open_trials(study: optuna.Study) -> list[FrozenTrial]:
    return study.get_trials(states=[TrialState.RUNNING])


def _sampler(options: SearchOptions, trial_number: int) -> optuna.samplers.BaseSampler:
    """Seed a sampler by the trial's number, so that a resumed search proposes what an unbroken one would."""
    seed = int(np.random.SeedSequence([options.seed, trial_number]).generate_state(1)[0])
    if options.sampler == "random":
        return optuna.samplers.RandomSampler(seed)
    return optuna.samplers.TPESampler(seed=seed, n_startup_trials=options.random_trials, constant_liar=True)


def _describe_best(study: optuna.Study, out: Path) -> str | None:
    """Give the folder and the values of the best trial, if any trial finished."""
    if not study.get_trials(states=[TrialState.COMPLETE]):
        return None
    values = " ".join(f"{key}={value}" for key, value in study.best_params.items())
    return f"{out / str(study.best_trial.number)}  {values}"
