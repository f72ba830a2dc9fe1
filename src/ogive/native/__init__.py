"""Compiles a training step, written in plain torch, to native code for the CPU. See docs/compiler.md."""

from ogive.native import recurrent, toolchain
from ogive.native.program import Program, compile_step
from ogive.native.randomness import KeyedMode as keyed_randomness
from ogive.native.toolchain import NotCompilable

__all__ = ["NotCompilable", "Program", "compile_step", "keyed_randomness", "recurrent", "toolchain"]
