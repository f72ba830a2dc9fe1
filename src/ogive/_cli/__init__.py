"""The `ogive` command: finds the subcommand, and turns what happens in it into an exit status."""

import importlib
import signal
import sys
import textwrap
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ogive
from ogive import _console
from ogive._cli.usage import COMMANDS, overview
from ogive._errors import OgiveError, OgiveWarning, suggestion


def main(arguments: Sequence[str] | None = None) -> int:
    """0 done; 2 the input or config is at fault; 130 or 143 after a signal. Anything else raises, which exits with 1."""
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "help", "--version"):
        print(f"ogive {ogive.__version__}" if name == "--version" else overview())
        return 0
    try:
        if name not in COMMANDS:
            raise OgiveError(f'"{name}" is not a command. {suggestion(name, COMMANDS)}')
        if "-h" in rest or "--help" in rest:
            print(COMMANDS[name].help(name))
            return 0
        with speaking(), _ending_on_sigterm():
            module, _, function = COMMANDS[name].home.partition(":")
            return getattr(importlib.import_module(module), function)(rest) or 0
    except OgiveError as error:
        say("error", error)
        return 2
    except KeyboardInterrupt as interruption:
        print("interrupted", file=sys.stderr)
        return getattr(interruption, "status", 130)


def say(label: str, message: object) -> None:
    print(f"{label}: " + textwrap.indent(str(message), " " * (len(label) + 2)).lstrip(), file=sys.stderr, flush=True)


@contextmanager
def speaking() -> Iterator[None]:
    """Show notes, and show our warnings as one plain line each."""
    show_others = warnings.showwarning

    def show(message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
        say("warning", message) if category is OgiveWarning else show_others(message, category, *where, **more)

    with warnings.catch_warnings(), _console.talkative(), _console.recording():
        warnings.simplefilter("always", OgiveWarning)
        warnings.showwarning = show
        yield


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """Unwind on SIGTERM as on Ctrl-C, so that half-written scratch files are removed."""

    def end(number: int, frame: Any) -> None:
        raise SystemExit(128 + number)

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, end)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
