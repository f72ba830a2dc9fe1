"""Compiles a training step, written in plain torch, to native code for the CPU. See docs/compiler.md."""

from ogive.native import profile, recurrent, toolchain
from ogive.native.program import Program, compile_step
from ogive.native.randomness import KeyedMode as keyed_randomness
from ogive.native.randomness import is_random
from ogive.native.toolchain import NotCompilable

__all__ = [
    "NotCompilable",
    "Program",
    "compile_step",
    "is_random",
    "keyed_randomness",
    "profile",
    "recurrent",
    "toolchain",
]
