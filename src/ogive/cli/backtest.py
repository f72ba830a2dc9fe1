"""`ogive backtest`: tells which kind is asked for."""

from ogive.config import early
from ogive.config import overrides as grammar
from ogive.config.request import Request, parse
from ogive.core import OgiveError
from ogive.run import command
from ogive.system.importing import importing


def backtest(arguments: list[str]) -> int:
    request = command.recalled(parse(arguments))
    if not is_backtest(request):
        request = request._replace(overrides=[*request.overrides, "folds=5"])
    return run_backtest(request)


def is_backtest(request: Request) -> str | None:
    """The first key that makes it one. With a + before it, a key is the user's own."""
    return next(
        (
            key
            for sign, key, _ in map(grammar.split, request.overrides)
            if key == "folds" or (not sign and key in command.SCHEDULE)
        ),
        None,
    )


def run_backtest(request: Request) -> int:
    if request.multirun:
        raise OgiveError("a backtest cannot be swept. Run one for each setting, and rank them with `ogive compare`.")
    if (folds := request.value("folds")) and (key := is_backtest(request.without("folds"))):
        raise OgiveError(f"folds= makes a schedule of its own, so leave out either it or {key}=.")
    if folds and (not folds.isdecimal() or int(folds) < 2):
        raise OgiveError(f"folds must be a whole number of 2 or more, not {folds}.")
    own = ["folds"] if folds else command.SCHEDULE
    early.check_job(request.without(*own, "resume"), reads=not request.value("resume"))
    with importing():
        from ogive.cli.backtesting import run_and_print
    run_and_print(request, int(folds) if folds else None)
    return 0
