"""Reads HIVM, the last Ascend IR that bishengir-compile leaves, and translates an A2's into C++ for the emulator.

That IR is scalar code, and calls of vector routines on fixed addresses of the on-chip buffer. Running it checks the
compiler's lowering, its memory plan and that every wait has a set. Anything unknown raises.
"""

import math
import re
import struct

NAME = r"%[\w#-]+"
SCALARS = {"i1": "bool", "i8": "char", "i32": "int", "i64": "long", "index": "long"}
SCALARS |= dict.fromkeys(("f16", "bf16", "f32"), "float")
PIPES = ("S", "V", "MTE2", "MTE3")
PREDICATES = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
FORMULAS = {
    **dict.fromkeys(("addi", "addf"), "{0} + {1}"),
    **dict.fromkeys(("subi", "subf"), "{0} - {1}"),
    **dict.fromkeys(("muli", "mulf"), "{0} * {1}"),
    **dict.fromkeys(("extsi", "fptosi", "sitofp", "trunci", "index_cast"), "{0}"),
    "andi": "{0} & {1}",
    "ori": "{0} | {1}",
    "xori": "{0} ^ {1}",
    "shli": "{0} << {1}",
    "shrsi": "{0} >> {1}",
    "shrui": "(unsigned {type}){0} >> {1}",
    "divsi": "{0} / {1}",
    "remsi": "{0} % {1}",
    "remui": "(unsigned {type}){0} % {1}",
    "maxsi": "{0} > {1} ? {0} : {1}",
    "minsi": "{0} < {1} ? {0} : {1}",
    "select": "{0} ? {1} : {2}",
    "bitcast": "bitcast<{type}>({0})",
}
NO_EFFECT = ("hivm.hir.pipe_barrier", "hivm.hir.set_mask_norm")
SAME_VIEW = ("memref.cast", "memref.collapse_shape", "memref.expand_shape", "hivm.hir.bitcast")


def element_accesses(text):
    """What handles a vector element by element: a load or store whose index varies, or a routine that says so."""
    found, constants = re.findall(r"call @\w+_by_scalar", text), set()
    for line in text.splitlines():
        if "func.func" in line:
            constants = set()
        elif constant := re.search(rf"({NAME}) = (?:arith|llvm\.mlir)\.constant", line):
            constants.add(constant[1])
        elif (cast := re.search(rf"({NAME}) = builtin.unrealized_conversion_cast ({NAME})", line)) is not None:
            constants |= {cast[1]} if cast[2] in constants else set()
        elif (access := re.search(r"memref\.(?:load|store) .*?\[(.*?)\]", line)) is not None:
            found += [line.strip()] if set(re.findall(NAME, access[1])) - constants else []
    return found


def _without_layouts(line):
    """Leaves each memref as `memref<4xf32>`, and drops attributes."""
    for pattern in (r", #hivm\.address_space<\w+>", r", strided<.*?>", r" \{[^{}]+\}"):
        line = re.sub(pattern, "", line)
    return line.strip()


def _cpp_type(mlir):
    return "View" if mlir.startswith("memref") else SCALARS[mlir]


def _memref(text):
    """The count, the element type and the bits of the first memref in `text`. An unknown count reads as 0."""
    *sizes, kind = re.search(r"memref<(.*?)>", text)[1].replace("?", "0").split("x")
    return math.prod(map(int, sizes)), kind, int(re.sub(r"\D", "", kind))


def _constant(literal, kind):
    if SCALARS.get(kind) != "float":
        return literal if kind == literal else f"{int(literal) % 2**64}UL"
    if literal.startswith("0x"):
        bits = int(literal, 16) << (16 if kind == "bf16" else 0)
        (value,) = (
            struct.unpack("e", struct.pack("H", bits)) if kind == "f16" else struct.unpack("f", struct.pack("I", bits))
        )
        return f"bitcast<float>({struct.unpack('I', struct.pack('f', value))[0]}U)"
    return f"{literal}f"


def _arithmetic(op, operands, rest):
    """The C++ type and expression of one `arith` op."""
    words = rest.split()
    if op == "constant":
        return SCALARS.get(words[-1], "bool"), _constant(words[0], words[-1])
    if op in ("cmpi", "cmpf") and words[0][0] != "u" and words[0] != "one,":
        return "bool", f"{operands[0]} {PREDICATES[words[0][-3:-1]]} {operands[1]}"
    kind = _cpp_type(words[-1])
    if op == "extui":
        return kind, f"{operands[0]} & {2 ** int(words[-3][1:]) - 1}UL"
    formula = FORMULAS[op].format(*operands, type=kind)
    return kind, f"({formula}) & 1" if kind == "bool" else formula


class _Body:
    """The C++ statements of the entry function. MLIR's names stay until the end."""

    def __init__(self, maps):
        self.maps, self.lines = maps, []
        self.open_regions = []  # for each, the variables that its yield sets

    def add(self, line):
        if line.startswith("}"):
            self.lines.append(line)
            if "else" not in line:
                self.open_regions.pop()
            return
        result, count, op, rest = re.fullmatch(rf"(?:({NAME})(?::(\d+))? = )?([\w.]+) ?(.*)", line).groups()
        operands = re.findall(NAME, rest)
        if op in ("scf.for", "scf.if"):
            results = [f"{result}#{index}" for index in range(int(count))] if count else [result] if result else []
            self._open_region(op, results, operands, rest)
        elif result:
            kind, expression = self._value(op, operands, rest)
            self.lines.append(f"const {kind} {result} = {expression};")
        elif op not in NO_EFFECT:
            self.lines.append(self._statement(op, operands, rest))

    def _open_region(self, op, results, operands, rest):
        kinds = re.search(r"-> \((.*)\)", rest)[1].split(", ") if results else []
        self.lines += [f"{_cpp_type(kind)} {name};" for kind, name in zip(kinds, results)]
        self.open_regions.append(results)
        if op == "scf.if":
            self.lines.append(f"if ({operands[0]}) {{")
            return
        index, begin, end, step, *carried = operands
        self.lines += [f"{name} = {initial};" for name, initial in zip(results, carried[1::2])]
        self.lines.append(f"for (auto {index} = {begin}; {index} < {end}; {index} += {step}) {{")
        self.lines += [f"const auto {inner} = {name};" for name, inner in zip(results, carried[::2])]

    def _value(self, op, operands, rest):
        dialect, _, name = op.partition(".")
        if dialect == "arith":
            return _arithmetic(name, operands, rest)
        if dialect == "affine":
            terms = re.sub(r"s(\d+)", lambda s: f"Affine({operands[int(s[1])]})", self.maps[rest.partition("(")[0]])
            return "long", f"affine_{name}({terms.replace('floordiv', '/').replace('mod', '%')})"
        if op == "hivm.hir.get_block_idx":
            return "long", "block"
        if op in SAME_VIEW:
            return "View", operands[0]
        count, kind, bits = _memref(rest)
        if op == "hivm.hir.pointer_cast" and len(operands) == 1:
            return "View", f"on_chip({operands[0]}, {count}, {bits})"
        if op == "memref.alloca":
            return "View", f"on_stack(__builtin_alloca({count * bits // 8}), {count}, {bits})"
        if op == "memref.load" and bits >= 32:
            return SCALARS[kind], f"*({SCALARS[kind]}*)element({', '.join(operands)})"
        if op in ("memref.reinterpret_cast", "memref.subview"):
            offset, size, stride = re.findall(r"\[(.*?)\]", rest)
            if stride == "1":
                return "View", f"slice({operands[0]}, {offset}, {size})"
        raise NotImplementedError(f"{op} {rest}")

    def _statement(self, op, operands, rest):
        if op == "scf.yield":
            return " ".join(f"{name} = {value};" for name, value in zip(self.open_regions[-1], operands))
        if op in ("call", "func.call"):
            return f"{rest[1:].partition('(')[0]}({', '.join(operands)});"
        if op in ("hivm.hir.set_flag", "hivm.hir.wait_flag"):
            source, target = map(PIPES.index, re.findall(r"PIPE_(\w+)", rest))
            event = operands[0] if operands else re.search(r"EVENT_ID(\d)", rest)[1]
            return f"{op.rpartition('.')[2]}({source}, {target}, {event});"
        if op == "memref.store" and _memref(rest)[2] >= 32:
            return f"*({SCALARS[_memref(rest)[1]]}*)element({', '.join(operands[1:])}) = {operands[0]};"
        raise NotImplementedError(f"{op} {rest}")


def to_cpp(text):
    """A library with `run_kernel`, and the constant host functions that triton-ascend asks of a kernel."""
    lines = text.splitlines()
    entry = next(index for index, line in enumerate(lines) if "hacc.entry" in line)
    lines = [_without_layouts(line) for line in lines]
    source = ['#include "core.h"']
    for name, value in re.findall(r"func\.func @(\w+_infer_\w+)\(\).*\n.*constant (\d+)", text):
        source.append(f'extern "C" long {name}() {{ return {value}; }}')
    for name, kinds in re.findall(r"func\.func private @(\w+)\((.*?)\)", "\n".join(lines)):
        source.append(f"void {name}({', '.join(map(_cpp_type, kinds.split(', ')))});")

    body = _Body(dict(re.findall(r"^(#map\d*) = affine_map<\(\)\[.*?\] -> \((.*)\)>", text, re.MULTILINE)))
    for name, kind in re.findall(r"(%arg\d+): ([\w<>?]+)", lines[entry]):
        value = f"next_view({_memref(kind)[2]})" if "memref" in kind else f"next<{SCALARS[kind]}>()"
        body.lines.append(f"const auto {name} = arguments.{value};")
    for line in lines[entry + 1 : lines.index("return", entry)]:
        body.add(line)
    statements = re.sub(NAME, lambda name: "v" + re.sub(r"\W", "_", name[0]), "\n".join(body.lines))
    return "\n".join([
        *source,
        f"static void kernel(long block, Arguments arguments) {{\n{statements}\n}}",
        'extern "C" const char* run_kernel(long blocks, const char* packed, const long* extents, Work* work) {',
        "return run_blocks(kernel, blocks, {packed, extents}, work); }",
    ])  # fmt: skip
