"""Finds what handles a vector element by element in HIVM, the last Ascend IR that bishengir-compile leaves."""

import re

NAME = r"%[\w#-]+"


def _indent(line):
    return len(line) - len(line.lstrip())


def _varying_accesses(lines):
    """The numbers of the lines that load or store one element, at an index that is no constant."""
    constants = set()
    for number, line in enumerate(lines):
        if "func.func" in line:
            constants = set()
        elif constant := re.search(rf"({NAME}) = (?:arith|llvm\.mlir)\.constant", line):
            constants.add(constant[1])
        elif cast := re.search(rf"({NAME}) = builtin.unrealized_conversion_cast ({NAME})", line):
            constants |= {cast[1]} if cast[2] in constants else set()
        elif access := re.search(r"memref\.(?:load|store) .*?\[(.*?)\]", line):
            yield from [number] if set(re.findall(NAME, access[1])) - constants else []


def _loop_around(lines, number):
    """The text of the innermost loop that holds a line, or else of its function."""
    depth = _indent(lines[number])
    for first in reversed(range(number)):
        if _indent(lines[first]) < depth and not lines[first].lstrip().startswith("}"):
            depth = _indent(lines[first])
            if re.search(r"scf\.for|scf\.while|func\.func", lines[first]):
                break
    last = next(n for n in range(number, len(lines)) if _indent(lines[n]) == depth and not lines[n].endswith("{"))
    return "\n".join(lines[first:last])


def find_scalar_loops(text):
    """Routines that say they are scalar, and accesses in loops that call no routine.

    A loop that reads one index and then calls a routine, as to load a row, does a vector's work in each step.
    """
    lines = [line for line in text.splitlines() if line.strip() and not line.lstrip().startswith("^")]
    accesses = [
        lines[number].strip() for number in _varying_accesses(lines) if "call @" not in _loop_around(lines, number)
    ]
    return re.findall(r"call @\w+_by_scalar", text) + accesses
