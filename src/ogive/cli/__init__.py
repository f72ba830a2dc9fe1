"""The `ogive` command: finds the subcommand, and turns what happens in it into an exit status."""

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


def main(arguments: Sequence[str] | None = None) -> int:
    """0 done; 2 the input or config is at fault; 130 or 143 after a signal. Other errors raise, and so exit with 1."""
    name, *rest = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "help", "--version"):
        print(f"ogive {ogive.__version__}" if name == "--version" else overview())
        return 0
    try:
        if name not in COMMANDS:
            advice = f"Did you mean: ogive train {name}?" if "=" in name else suggestion(name, COMMANDS)
            raise OgiveError(f'"{name}" is not a command. {advice}')
        if "-h" in rest or "--help" in rest:
            print(COMMANDS[name].help(name))
            return 0
        memory.unmap_freed()
        with signals.handled_by(signals.interrupt), console.speaking():
            return _dispatch(name, rest)
    except OgiveError as error:
        if not ranks.has_followed():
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
        return 128 + getattr(interruption, "number", signal.SIGINT)


def _dispatch(name: str, arguments: list[str]) -> int:
    """Under torchrun, training is shared and the first rank does anything else. Tasks of srun may be unrelated."""
    place = ranks.place() if {"strategy=ddp", "strategy=members"} & {*arguments} else ranks.from_torchrun()
    if name not in ("train", "backtest"):
        if place and place.rank:
            return 0
        place = None
    with ranks.together(place):
        with importing():
            module = importlib.import_module(f"ogive.cli.{COMMANDS[name].module}")
        return getattr(module, name)(arguments) or 0
