"""`ogive check` and `ogive speed`."""

from ogive.api import conformance
from ogive.api.speed import advice, timings
from ogive.cli import printing
from ogive.config import overrides as grammar
from ogive.config.job import Job
from ogive.config.request import parse
from ogive.core import OgiveError


def check(arguments: list[str]) -> None:
    model = grammar.value_of(arguments, "model")
    if not model:
        raise OgiveError("model= must name the plugin to check. `ogive plugins` lists them.")
    results, others = [], [given for given in arguments if grammar.split(given)[1] != "model"]
    for result in conformance.results_of(model, others):
        detail = "" if result.status == "failed" else result.detail
        print(f"{result.check:<15}{result.status:<9}{detail}".rstrip(), flush=True)
        results.append(result)
    conformance.refuse_failures(model, results)


def speed(arguments: list[str]) -> None:
    request = parse(arguments)
    if request.multirun:
        raise OgiveError("`ogive speed` times one config. Leave out -m.")
    sizes = grammar.items("[" + (request.value("batch_sizes") or "").strip("[]") + "]")
    text = request.value("seconds") or "0.5"
    try:
        batch_sizes, seconds = [int(size) for size in sizes], float(text)
        if min(batch_sizes, default=1) < 1 or not 0 < seconds <= 3600:
            raise ValueError
    except ValueError:
        raise OgiveError("batch_sizes= and seconds= must be positive, as in batch_sizes=[64,512] seconds=2.") from None
    request = request.without("batch_sizes", "seconds")
    job = Job(request.config() | {"logger": None, "callbacks": None})  # a timing has neither
    results = list(timings(job, batch_sizes, seconds))
    verdict = advice(results)
    rows = [
        [*timing[:3], *((timing.seconds * 1e6, timing.batch_size / timing.seconds) if timing.seconds else (None, None))]
        for timing in results
    ]
    printing.table(["device", "engine", "batch", "microseconds/step", "examples/second"], rows)
    obstacles = dict.fromkeys(f"{timing.device}: {timing.obstacle}" for timing in results if timing.obstacle)
    print("", *obstacles, verdict, sep="\n")
