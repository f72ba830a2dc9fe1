"""Runs one call in a process per device, as torchrun would. Left to itself, Lightning would rerun the command line."""

# Not torch's `elastic_launch`. Given a function, it imports `__main__` again, which reruns an unguarded script. Given a
# command, it returns no result or exception, and the workers outlive a killed parent. Either way it opens a TCP store
# on every interface by default, and never restores the caller's signal handlers.

import os
import pickle
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from ogive.core import OgiveError, OgiveWarning
from ogive.system import console, ranks, signals
from ogive.system.scratch import folder as scratch_folder

_GRACE = 20  # seconds that the others get to end by themselves, once one worker has failed
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"
_START = "import signal; signal.signal(2, signal.SIG_DFL); from ogive.run.workers import serve; serve()"
_Result = TypeVar("_Result")


def call(function: Callable[[], _Result], count: int, threads: int) -> _Result:
    """Returns the first rank's result, or raises the earliest error. Signals are passed on."""
    workers: list[subprocess.Popen[bytes]] = []
    received: list[int] = []

    def forward(number: int, frame: Any) -> None:
        received.append(number)
        for worker in workers:
            worker.send_signal(number)

    with scratch_folder() as name, ExitStack() as cleanup:
        scratch = Path(name)
        with (scratch / "call").open("wb") as stream:
            pickle.dump((function, console.is_talkative()), stream)
        cleanup.enter_context(signals.handled_by(forward))
        for rank in range(count):
            workers.append(cleanup.enter_context(_start(scratch, ranks.Place(rank, count, rank, count, 0), threads)))
            cleanup.callback(workers[-1].kill)
        failed = _wait(workers)
        if received and failed:
            raise signals.Interrupted(received[0])
        return _outcome(scratch, workers, failed)


def _start(scratch: Path, place: ranks.Place, threads: int) -> "subprocess.Popen[bytes]":
    defaults = {"GLOO_SOCKET_IFNAME": _LOOPBACK, "NCCL_SOCKET_IFNAME": _LOOPBACK, "OMP_NUM_THREADS": str(threads)}
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    with (scratch / f"log{place.rank}").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _START, str(scratch)],
            env=defaults | os.environ | place.environment() | {"PYTHONPATH": path},
            stdin=subprocess.PIPE,  # never written to: it closes when this process dies, however that happens
            stdout=log if place.rank else None,
            stderr=log if place.rank else None,
            start_new_session=True,  # so that each signal arrives once, through this process
        )


def _wait(workers: "list[subprocess.Popen[bytes]]") -> list[int]:
    """The ranks that failed, in the order in which they did."""
    failed: list[int] = []
    deadline = float("inf")
    while True:
        statuses = [worker.poll() for worker in workers]
        failed += [rank for rank, status in enumerate(statuses) if status and rank not in failed]
        if None not in statuses or time.monotonic() > deadline:
            return failed
        if failed:
            deadline = min(deadline, time.monotonic() + _GRACE)
        time.sleep(0.05)


def _outcome(scratch: Path, workers: "list[subprocess.Popen[bytes]]", failed: list[int]) -> Any:
    reports = {rank: scratch / f"report{rank}" for rank in range(len(workers))}
    found = {rank: pickle.loads(path.read_bytes()) for rank, path in reports.items() if path.exists()}
    for text in found[0]["warnings"] if 0 in found else []:
        console.warn(text)
    if not failed:
        return found[0]["result"]
    if failed[0] not in found:
        for report in found.values():
            if isinstance(report.get("error"), ranks.Lost):
                raise report["error"]
        log = (scratch / f"log{failed[0]}").read_text(errors="replace")[-2000:]
        raise RuntimeError(f"the process of rank {failed[0]} ended with status {workers[failed[0]].returncode}.\n{log}")
    raise min((found[rank] for rank in failed if rank in found), key=lambda report: report["time"])["error"]


def serve() -> None:
    """A worker's whole life. What happened goes into a file, for the parent to say once."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    scratch = Path(sys.argv[1])
    place = ranks.Place(*(int(os.environ[name.upper()]) for name in ranks.Place._fields))
    report: dict[str, Any] = {"warnings": []}
    try:
        signals.handle(signals.interrupt)
        with (scratch / "call").open("rb") as stream:
            function, is_talkative = pickle.load(stream)
        ranks.join(place, (scratch / "meeting").as_uri())
        with ExitStack() as voice:
            if is_talkative:
                voice.enter_context(console.speaking())
            else:
                warnings.simplefilter("ignore", OgiveWarning)
                report["warnings"] = voice.enter_context(console.recording())
            with ranks.together(place):
                report["result"] = function()
    except (OgiveError, KeyboardInterrupt) as error:
        report["error"] = error
    except Exception:
        report["error"] = RuntimeError(f"rank {place.rank} failed:\n{traceback.format_exc()}")
    signals.handle(lambda number, frame: None)
    (scratch / f"report{place.rank}").write_bytes(pickle.dumps(report | {"time": time.time()}))
    sys.exit(int("error" in report))


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
