"""The `ogive` command: finds the subcommand, and turns what happens in it into an exit status.

A subcommand's module is imported only when it runs, so help and predicting from an ONNX file need no torch.
"""

import importlib
import os
import signal
import sys
from collections.abc import Sequence

import ogive
from ogive.cli.usage import COMMANDS, overview
from ogive.core import OgiveError, suggestion
from ogive.system import console, memory, ranks, signals
from ogive.system.importing import importing

_SHARED_AMONG_RANKS = ("train", "backtest")  # the first rank does any other command alone
_SIGNAL_STATUS = 128  # a shell reports a signal as this plus its number


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    That is 0 when it is done, 2 when the input or config is at fault, and 130 or 143 after a signal. Most other errors
    are raised, and so exit with 1.
    """
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        return _run(name, rest)
    except OgiveError as error:
        if not ranks.has_followed():  # otherwise the rank that met the error reports it
            console.say("error", " ".join([str(error), *getattr(error, "__notes__", [])]))
        return 1 if isinstance(error, ranks.Lost) else 2
    except MemoryError:
        console.say("error", "memory ran out. Free some, or use fewer rows. A table takes least when it is in Parquet.")
        return 1
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt as interruption:
        if not ranks.has_followed():
            print("Interrupted.", *getattr(interruption, "__notes__", []), file=sys.stderr)
        return _SIGNAL_STATUS + getattr(interruption, "number", signal.SIGINT)


def _run(name: str, arguments: list[str]) -> int:
    if name in ("-h", "--help", "help"):
        print(overview())
        return 0
    if name == "--version":
        print(f"ogive {ogive.__version__}")
        return 0
    if name not in COMMANDS:
        advice = f"Did you mean: ogive train {name}?" if "=" in name else suggestion(name, COMMANDS)
        raise OgiveError(f'"{name}" is not a command. {advice}')
    if "-h" in arguments or "--help" in arguments:
        command = COMMANDS[name]
        print(f"usage: ogive {name} {command.arguments}\n\n{command.summary}\n{command.details}".rstrip())
        return 0
    memory.unmap_freed()
    with signals.handled_by(signals.interrupt), console.speaking():
        return _dispatch(name, arguments)


def _dispatch(name: str, arguments: list[str]) -> int:
    """Call the command's function, together with the other ranks if a launcher has started any."""
    # The tasks of srun may be unrelated, so they count as ranks only if the command names a strategy.
    names_a_strategy = "strategy=ddp" in arguments or "strategy=members" in arguments
    place = ranks.place() if names_a_strategy else ranks.from_torchrun()
    if name not in _SHARED_AMONG_RANKS:
        if place and place.rank > 0:
            return 0
        place = None
    with ranks.together(place):
        with importing():
            module = importlib.import_module(f"ogive.cli.{COMMANDS[name].module}")
        return getattr(module, name)(arguments) or 0
