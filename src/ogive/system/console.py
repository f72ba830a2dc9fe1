"""Everything said while work is under way: notes, warnings and progress bars. All of it goes to stderr."""

import html
import sys
import textwrap
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from itertools import takewhile
from traceback import walk_stack
from typing import Any

from ogive.core import OgiveWarning

_talkative: ContextVar[bool] = ContextVar("talkative", default=False)
_records: ContextVar[tuple[list[str], ...]] = ContextVar("records", default=())
_bar_is_open: ContextVar[bool] = ContextVar("bar_is_open", default=False)
_REDRAW_SECONDS = 0.5  # of a notebook's bar; work that is done sooner shows none


@contextmanager
def _setting(variable: ContextVar, value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def talkative(on: bool = True) -> AbstractContextManager[None]:
    """Print notes inside the block. Commands do; the Python API is quiet."""
    return _setting(_talkative, on)


@contextmanager
def recording() -> Iterator[list[str]]:
    """Collect the warnings given inside the block, for the report."""
    record: list[str] = []
    with _setting(_records, (*_records.get(), record)):
        yield record


@contextmanager
def speaking(notes: bool = True) -> Iterator[None]:
    """A command's voice: notes are shown, and our warnings as one plain line each."""
    show_others = warnings.showwarning

    def show(message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
        say("warning", message) if category is OgiveWarning else show_others(message, category, *where, **more)

    with warnings.catch_warnings(action="always", category=OgiveWarning), talkative(notes), recording():
        warnings.showwarning = show
        yield


@contextmanager
def silenced() -> Iterator[None]:
    """For work that is done twice, and need speak only once."""
    with warnings.catch_warnings(action="ignore", category=OgiveWarning), talkative(False), _setting(_records, ()):
        yield


def is_talkative() -> bool:
    return _talkative.get()


def say(label: str, message: object) -> None:
    print(f"{label}: " + textwrap.indent(str(message), " " * (len(label) + 2)).lstrip(), file=sys.stderr, flush=True)


def note(text: str) -> None:
    """Tell a command's user what is going on."""
    if _talkative.get():
        print(text, file=sys.stderr, flush=True)


def warn(text: str) -> None:
    """Warn, once per recording."""
    records = _records.get()
    if records and text in records[-1]:
        return
    for record in records:
        record.append(text)
    warnings.warn(text, OgiveWarning, stacklevel=_users_level())


def _users_level() -> int:
    """Give the caller's `stacklevel` for the line that called Ogive. Lightning's frames may lie between our own."""
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in walk_stack(sys._getframe(1))]  # noqa: SLF001
    outermost = max(level for level, package in enumerate(packages, 1) if package == "ogive" or level == 1)
    return outermost + 1 + len(list(takewhile(lambda package: package == "contextlib", packages[outermost:])))


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on a terminal or in a notebook, and nothing elsewhere. Yields a function that takes the amount done."""
    is_notebook = "ipykernel.zmqshell" in sys.modules
    if total <= 1 or _bar_is_open.get() or not (is_notebook or sys.stderr.isatty()):
        yield lambda done: None
        return
    with _setting(_bar_is_open, True), (_notebook_bar if is_notebook else _terminal_bar)(label, total) as show:
        yield show


@contextmanager
def _notebook_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Plain HTML, since rich's bar needs ipywidgets there."""
    from IPython.display import DisplayHandle

    place, drawn_at, is_shown = DisplayHandle(), time.monotonic(), False

    def show(done: int) -> None:
        nonlocal drawn_at, is_shown
        if time.monotonic() - drawn_at > _REDRAW_SECONDS:
            bar = f'{html.escape(label)} <progress value="{done}" max="{total}"></progress> {done / total:.0%}'
            (place.update if is_shown else place.display)({"text/html": bar}, raw=True)
            drawn_at, is_shown = time.monotonic(), True

    try:
        yield show
    finally:
        if is_shown:
            place.update({"text/html": ""}, raw=True)


@contextmanager
def _terminal_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bars:
        task = bars.add_task(escape(label), total=total)
        yield lambda done: bars.update(task, completed=done)
