"""The commands `ogive check` and `ogive speed`."""

from ogive.api import conformance
from ogive.api.speed import advice, timings
from ogive.cli import printing
from ogive.config import overrides as grammar
from ogive.config.job import Job
from ogive.config.request import Request, parse
from ogive.core import OgiveError

_MOST_SECONDS = 3600  # for one timing; more is surely a slip


def check(arguments: list[str]) -> None:
    """Run the conformance checks on a model, printing each result as it comes."""
    model = grammar.value_of(arguments, "model")
    if not model:
        raise OgiveError("model= must name the plugin to check. `ogive plugins` lists them.")
    overrides = [override for override in arguments if grammar.split(override).key != "model"]
    results = []
    for result in conformance.results_of(model, overrides):
        detail = "" if result.status == "failed" else result.detail  # the error at the end explains each failure
        print(f"{result.check:<15}{result.status:<9}{detail}".rstrip(), flush=True)
        results.append(result)
    conformance.refuse_failures(model, results)


def speed(arguments: list[str]) -> None:
    """Time a config's training on each device and engine, and say which to use."""
    request = parse(arguments)
    if request.multirun:
        raise OgiveError("`ogive speed` times one config. Leave out -m.")
    batch_sizes, seconds = _timing_options(request)
    config = request.without("batch_sizes", "seconds").config()
    job = Job(config | {"logger": None, "callbacks": None})  # a timing has neither
    results = list(timings(job, batch_sizes, seconds))
    verdict = advice(results)
    rows = []
    for timing in results:
        speeds = [timing.seconds * 1e6, timing.batch_size / timing.seconds] if timing.seconds else [None, None]
        rows.append([timing.device, timing.engine, timing.batch_size, *speeds])
    printing.table(["device", "engine", "batch", "microseconds/step", "examples/second"], rows)
    obstacles = dict.fromkeys(f"{timing.device}: {timing.obstacle}" for timing in results if timing.obstacle)
    if compiled := next((timing for timing in results if timing.breakdown), None):
        print(f"\nThe compiled step, at batches of {compiled.batch_size}:", *compiled.breakdown.lines(), sep="\n")  # type: ignore[union-attr]
    print("", *obstacles, verdict, sep="\n")


def _timing_options(request: Request) -> tuple[list[int], float]:
    """Read `batch_sizes=` and `seconds=`."""
    refusal = OgiveError("batch_sizes= and seconds= must be positive, as in batch_sizes=[64,512] seconds=2.")
    size_texts = grammar.comma_separated(request.value("batch_sizes") or "")
    try:
        batch_sizes = [int(text) for text in size_texts]
        seconds = float(request.value("seconds") or "0.5")
    except ValueError:
        raise refusal from None
    if any(size < 1 for size in batch_sizes) or not 0 < seconds <= _MOST_SECONDS:
        raise refusal
    return batch_sizes, seconds
