"""`search=optuna`: Optuna proposes, Hydra's launcher runs, and the study in `out` remembers."""

import itertools
import warnings
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.core.plugins import Plugins
from omegaconf import OmegaConf

from ogive.config.request import Request
from ogive.core import OgiveError
from ogive.core.arguments import Count, Whole, checked
from ogive.model import store
from ogive.run import command
from ogive.run.sweep import Ending, Sweep
from ogive.system import atomic

try:
    import optuna
    from optuna import distributions
    from optuna.storages.journal import JournalFileBackend
    from optuna.trial import FrozenTrial, TrialState
except ImportError as missing:
    raise OgiveError("search=optuna needs Optuna. Install it with: pip install 'ogive[optuna]'") from missing

Space = dict[str, distributions.BaseDistribution]


@dataclass(frozen=True, kw_only=True)
class Options:
    """The `search.` keys. See docs/scaling.md."""

    name: Literal["optuna"] = "optuna"
    trials: Count = 20
    parallel: Count = 1
    sampler: Literal["tpe", "random"] = "tpe"
    random_trials: Whole = 8
    seed: Whole = 0


def search(sweep: Sweep, request: Request) -> Ending:
    given: Any = OmegaConf.to_container(sweep.config.search, resolve=True)
    options = Options(**checked(Options, given, "search."))
    swept = [override for override in sweep.overrides if override.is_sweep_override()]
    space = {override.key_or_group: _distribution(override) for override in swept}
    if not space:
        raise OgiveError("there is nothing to search. Give a range, such as 'optim.lr=tag(log,interval(1e-4,1e-1))'.")
    if sweep.check([_job(sweep, point) for point in _corners(space)])["data"].get("val") == 0:
        raise OgiveError("a search minimises val/crps, so it needs held-out rows. Set data.val above 0.")

    with command.claimed(sweep.out, request, repeatable=True), ExitStack() as hushed:
        hushed.enter_context(warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning))
        hushed.callback(optuna.logging.set_verbosity, optuna.logging.get_verbosity())
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = _study(sweep.out / command.STUDY)
        launcher = Plugins.instance().instantiate_launcher(sweep.context, sweep.task, sweep.config)
        while trials := _next_trials(study, space, options):
            try:
                launcher.launch([_job(sweep, trial.params) for trial in trials], trials[0].number)
            except Exception as error:  # the trials stay open, and run when the search is resumed
                return Ending(options.trials, lost=error)
            for trial in trials:
                score = store.metrics(sweep.out / str(trial.number)).get("val/crps")
                study.tell(trial.number, score, TrialState.FAIL if score is None else TrialState.COMPLETE)
        if not study.get_trials(states=[TrialState.COMPLETE]):
            return Ending(options.trials)
        settings = " ".join(f"{key}={value}" for key, value in study.best_params.items())
        return Ending(options.trials, best=f"{sweep.out / str(study.best_trial.number)}  {settings}")


def _distribution(override: Override) -> distributions.BaseDistribution:
    """Choices are kept as Hydra's own text, so that lists and group options can be among them."""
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


def _corners(space: Space) -> list[dict[str, Any]]:
    """A few points that between them have every choice and both ends of every range."""
    ends = [getattr(each, "choices", None) or (vars(each)["low"], vars(each)["high"]) for each in space.values()]
    points = ([values[place % len(values)] for values in ends] for place in range(min(max(map(len, ends)), 16)))
    return [dict(zip(space, point, strict=True)) for point in points]


def _job(sweep: Sweep, point: dict[str, Any]) -> list[str]:
    def value(override: Override) -> Any:
        return point[override.key_or_group] if override.is_sweep_override() else override.get_value_element_as_str()

    return [f"{override.get_key_element()}={value(override)}" for override in sweep.overrides]


def _study(path: Path) -> optuna.Study:
    """We hold the folder, so a lock or half a line was left by a search that was killed."""
    path.with_name(path.name + ".lock").unlink(missing_ok=True)
    if path.exists() and not (content := path.read_bytes()).endswith(b"\n"):
        atomic.write(path, content[: content.rfind(b"\n") + 1])
    try:
        storage = optuna.storages.JournalStorage(JournalFileBackend(str(path.absolute())))
        return optuna.create_study(storage=storage, study_name="ogive", direction="minimize", load_if_exists=True)
    except (ValueError, KeyError, TypeError) as error:
        raise OgiveError(f"the study {path} is damaged ({error}). Restore a copy, or choose another out=.") from error


def _next_trials(study: optuna.Study, space: Space, options: Options) -> list[FrozenTrial]:
    """Those that an interruption left open, or else new ones. Their numbers run on, as a launcher's must."""
    for trial in study.get_trials(states=[TrialState.RUNNING]):
        if trial.params.keys() != space.keys():  # killed while it was being proposed
            study.tell(trial.number, state=TrialState.PRUNED)
    if not study.get_trials(states=[TrialState.RUNNING]):
        done = len(study.get_trials(states=[TrialState.COMPLETE, TrialState.FAIL]))
        for _ in range(min(options.parallel, options.trials - done)):
            study.sampler = _sampler(options, len(study.trials))
            study.ask(space)
    waiting = study.get_trials(states=[TrialState.RUNNING])
    numbered = zip(waiting, itertools.count(waiting[0].number if waiting else 0))
    return [trial for trial, number in numbered if trial.number == number]


def _sampler(options: Options, number: int) -> optuna.samplers.BaseSampler:
    """Seeded by the trial's number, so that a resumed search proposes what an unbroken one would."""
    seed = int(np.random.SeedSequence([options.seed, number]).generate_state(1)[0])
    if options.sampler == "random":
        return optuna.samplers.RandomSampler(seed)
    return optuna.samplers.TPESampler(seed=seed, n_startup_trials=options.random_trials, constant_liar=True)
