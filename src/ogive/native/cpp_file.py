"""Writes the C++ file for a lowered step."""

import re
from dataclasses import dataclass

from ogive.native.arena import lay_out
from ogive.native.expressions import C_TYPES, Buffer
from ogive.native.kernels import Kernel
from ogive.native.loops import plan
from ogive.native.ordering import grain
from ogive.native.statements import Code, Loop, Statement, Strided


@dataclass(frozen=True)
class CppFile:
    text: str
    arguments: list[Buffer]
    arena_bytes: int
    shared_cycles: float  # an estimate of the work that a team of threads can share


def write_cpp(statements: list[Statement]) -> CppFile:
    offsets, arena_bytes = lay_out(statements)
    arguments: dict[Buffer, int] = {}
    functions: dict[str, str] = {}
    shared_cycles = [statement.shared_cycles for statement in statements if isinstance(statement, Code)]

    def pointer(tensor: Strided) -> str:
        root, start = tensor.buffer.root()
        if root.group == "arena":
            base = f"arena + {offsets[root] + start * root.dtype.itemsize}"
        else:
            base = f"arguments[{arguments.setdefault(root, len(arguments))}]"
        return f"({C_TYPES.get(tensor.dtype, 'char')}*)({base} + {tensor.offset * tensor.dtype.itemsize})"

    def calls(nests: list[Loop]) -> str:
        texts = []
        for nest in nests:
            kernel = Kernel(nest)
            name = functions.setdefault(kernel.text, f"loop{len(functions)}")
            pointers = ", ".join(map(pointer, kernel.arguments))
            if nest.shared:
                shared_cycles.append(nest.cycles)
                part = f"[=](int64_t first, int64_t end) {{ return {name}(first, end, {pointers}); }}"
                texts.append(f"in_parts(team, {nest.shared.size}, {grain(nest, nest.shared)}, {part})")
            else:
                texts.append(f"{name}({pointers})")
        return " || ".join(texts)

    body = []
    for statement in statements:
        if isinstance(statement, Code):
            parts = re.split(r"@(\d+)@", statement.text)
            parts[1::2] = [f"({pointer([*statement.inputs, *statement.outputs][int(n)])})" for n in parts[1::2]]
            body.append("".join(parts))
        else:
            quick, careful = plan(statement)
            failed = f"({calls(quick)}) && ({calls(careful)})" if careful else calls(quick)
            body.append(f"if ({failed}) return BAD_INDEX;")
    headers = dict.fromkeys(s.header for s in statements if isinstance(s, Code) and s.header)
    lines = [
        *(f'#include "{header}"' for header in [*headers, "step.h"]),
        "namespace ogive::compiled {",
        *(f"KERNEL {name}{text}" for text, name in functions.items()),
        "static Status step(char* const* arguments, char* arena, Team& team, Gemm gemm, CallTorch call_torch) {",
        *(f"  {line}" for line in body),
        "  return DONE;",
        "}",
        "}",
    ]
    return CppFile("\n".join(lines) + "\n", list(arguments), arena_bytes, sum(shared_cycles))
