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


def _loops(lines):
    """The range of lines of each loop. An A2's are regions, and a 950's are branches back to a label."""
    labels = {}
    for number, line in enumerate(lines):
        if "func.func" in line:
            labels = {}
        elif label := re.match(r" *(\^bb\d+)", line):
            labels[label[1]] = number
        elif re.search(r"\bscf\.(?:for|while) ", line):
            ending = re.compile(rf" {{{_indent(line)}}}\}}(?! do)")
            yield range(number, next(later for later in range(number, len(lines)) if ending.match(lines[later])))
        elif re.search(r"\bcf\.\w*br ", line):
            yield from (range(labels[target], number) for target in re.findall(r"\^bb\d+", line) if target in labels)


def find_scalar_loops(text):
    """Routines that say they are scalar, and accesses whose innermost loop calls no routine.

    A loop that reads one index and then calls a routine, as to load a row, does a vector's work in each step.
    """
    lines = text.splitlines()
    loops = sorted(_loops(lines), key=len)
    found = re.findall(r"call @\w+_by_scalar", text)
    for number in _varying_accesses(lines):
        innermost = next((loop for loop in loops if number in loop), None)
        if innermost and not any("call @" in lines[each] for each in innermost):
            found.append(lines[number].strip())
    return found
