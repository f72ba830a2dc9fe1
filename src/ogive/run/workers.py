"""Runs one call in a process per device, as torchrun would. Left to itself, Lightning would rerun the command line.

The parent pickles the call into a scratch folder, and each worker pickles a `WorkerReport` there when it ends.
"""

# Not torch's `elastic_launch`. Given a function, it imports `__main__` again, which reruns an unguarded script. Given a
# command, it returns no result or exception, and the workers outlive a killed parent. Either way it opens a TCP store
# on every interface by default, and never restores the caller's signal handlers.

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from ogive.core import OgiveError, OgiveWarning
from ogive.system import console, ranks, signals
from ogive.system.scratch import folder as scratch_folder

_GRACE_SECONDS = 20  # once one worker has failed, the others get this long to notice and end by themselves
_POLL_SECONDS = 0.05  # too short for a user to notice, and long enough to cost no CPU
_LOG_TAIL = 2000  # characters of a crashed worker's output, which hold the end of a traceback
_LOOPBACK = {"linux": "lo", "darwin": "lo0"}  # elsewhere, torch chooses the network interface
# Until `serve` handles it, Ctrl-C ends a worker at once, with no traceback from the middle of its imports.
_WORKER_CODE = (
    "import signal; signal.signal(signal.SIGINT, signal.SIG_DFL); from ogive.run.workers import serve; serve()"
)
_Result = TypeVar("_Result")
_Worker = subprocess.Popen[bytes]


@dataclass
class WorkerReport:
    """What happened in a worker. It goes to the parent, so that it is said once and not by every rank."""

    result: Any = None
    error: BaseException | None = None
    warnings: list[str] = field(default_factory=list)
    ended_at: float = 0.0


def call(function: Callable[[], _Result], count: int, threads: int) -> _Result:
    """Call `function` in `count` processes, and return the first rank's result or raise the earliest error.

    Each process gets `threads` threads, and the signals that this one receives.
    """
    workers: list[_Worker] = []
    received_signals: list[int] = []

    def forward(number: int, frame: Any) -> None:
        received_signals.append(number)
        if sys.platform == "win32" and number == signal.SIGINT:
            return  # it cannot be sent there, and the console has given it to the workers already
        for worker in workers:
            worker.send_signal(number)

    with scratch_folder() as name, ExitStack() as cleanup:
        scratch = Path(name)
        with (scratch / "call").open("wb") as stream:
            pickle.dump((function, console.is_talkative()), stream)
        cleanup.enter_context(signals.handled_by(forward))
        for rank in range(count):
            place = ranks.Place(rank=rank, world_size=count, local_rank=rank, local_world_size=count, group_rank=0)
            worker = cleanup.enter_context(_start(scratch, place, threads))
            cleanup.callback(worker.kill)
            workers.append(worker)
        failed_ranks = _wait(workers)
        if received_signals and failed_ranks:
            raise signals.Interrupted(received_signals[0])
        return _collect(scratch, workers, failed_ranks)


def _start(scratch: Path, place: ranks.Place, threads: int) -> _Worker:
    """Start one worker. The first rank prints as this process does, and the others print to a file."""
    defaults = {"OMP_NUM_THREADS": str(threads)}
    if loopback := _LOOPBACK.get(sys.platform):
        defaults |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    python_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    with (scratch / f"log{place.rank}").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER_CODE, str(scratch)],
            env=defaults | os.environ | place.environment() | {"PYTHONPATH": python_path},
            stdin=subprocess.PIPE,  # never written to: it closes when this process dies, however that happens
            stdout=log if place.rank else None,
            stderr=log if place.rank else None,
            start_new_session=True,  # so that each signal arrives once, through this process
        )


def _wait(workers: list[_Worker]) -> list[int]:
    """Wait for the workers to end, and return the ranks that failed, in the order in which they did."""
    failed_ranks: list[int] = []
    deadline = float("inf")
    while True:
        statuses = [worker.poll() for worker in workers]
        failed_ranks += [rank for rank, status in enumerate(statuses) if status and rank not in failed_ranks]
        if None not in statuses or time.monotonic() > deadline:
            return failed_ranks
        if failed_ranks:
            deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
        time.sleep(_POLL_SECONDS)


def _collect(scratch: Path, workers: list[_Worker], failed_ranks: list[int]) -> Any:
    """Repeat the first rank's warnings, and return its result or raise the error that began a failure."""
    paths = {rank: scratch / f"report{rank}" for rank in range(len(workers))}
    reports = {rank: pickle.loads(path.read_bytes()) for rank, path in paths.items() if path.exists()}
    for text in reports.get(0, WorkerReport()).warnings:
        console.warn(text)
    if not failed_ranks:
        return reports[0].result

    first_failed = failed_ranks[0]
    if first_failed in reports:
        failures = [reports[rank] for rank in failed_ranks if rank in reports]
        raise min(failures, key=lambda report: report.ended_at).error
    # It crashed or was killed. A rank that noticed has the clearer message.
    for report in reports.values():
        if isinstance(report.error, ranks.Lost):
            raise report.error
    log = (scratch / f"log{first_failed}").read_text(errors="replace")[-_LOG_TAIL:]
    status = workers[first_failed].returncode
    raise RuntimeError(f"the process of rank {first_failed} ended with status {status}.\n{log}")


def serve() -> None:
    """Be a worker: join the other ranks, make the call, write the report and exit."""
    threading.Thread(target=_end_with_parent, daemon=True).start()
    scratch = Path(sys.argv[1])
    place = ranks.Place(*(int(os.environ[name.upper()]) for name in ranks.Place._fields))
    report = WorkerReport()
    try:
        signals.handle(signals.interrupt)
        with (scratch / "call").open("rb") as stream:
            function, is_talkative = pickle.load(stream)
        ranks.join(place, (scratch / "meeting").as_uri())
        with ExitStack() as voice:
            if is_talkative:
                voice.enter_context(console.speaking())
            else:  # the parent gives our warnings, so that they pass through its program's filters
                warnings.simplefilter("ignore", OgiveWarning)
                report.warnings = voice.enter_context(console.recording())
            with ranks.together(place):
                report.result = function()
    except (OgiveError, KeyboardInterrupt) as error:
        report.error = error
    except Exception:
        report.error = RuntimeError(f"rank {place.rank} failed:\n{traceback.format_exc()}")
    signals.handle(lambda number, frame: None)  # nothing may interrupt the report
    report.ended_at = time.time()
    (scratch / f"report{place.rank}").write_bytes(pickle.dumps(report))
    sys.exit(0 if report.error is None else 1)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    os._exit(1)
