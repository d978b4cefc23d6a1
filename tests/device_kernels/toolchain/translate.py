"""Turns the LLVM IR of a kernel for an A2 into a host library that runs on the time model.

CANN's bisheng would link the kernel with the wheel's vector routines, optimise it, and generate device code. This does
the first two. What is left is scalar code, which the host runs and counts, and `llvm.hivm.*` instructions, which become
calls of time_model/core.cpp.
"""

import os
import re
import subprocess

DEVICE_LAYOUT = 'target datalayout = "e-i1:8:32-i8:8:32-i16:16:32-i64:64-f16:16:32-v16:16-v32:32-n64-S64"\n'
# The routines come unoptimised. Tidying each before it is inlined gives the code of a plain -O2 ten times sooner.
PASSES = (
    "cgscc(inline<only-mandatory>,function(sroa,early-cse,simplifycfg)),globaldce,"
    "ipsccp,function(instcombine<no-verify-fixpoint>,simplifycfg),default<O2>"
)
WRAPPER = r"(define private void @(\w+)\(.*\)) #\d+ \{"  # the kernel calls each routine through one
STAY_SCALAR = ("--vectorize-loops=false", "--vectorize-slp=false", "--disable-loop-idiom-all")
FOR_THE_HOST = ("-O0", "-mtriple=x86_64-linux-gnu", "-mattr=+f16c", "-relocation-model=pic", "-filetype=obj")

TYPE = r"ptr addrspace\(\d\)|\w+"
BYTES = {"i1": 1, "i8": 1, "i16": 2, "half": 2, "bfloat": 2, "i32": 4, "float": 4, "i64": 8}
BYTES |= dict.fromkeys(("ptr", "ptr addrspace(1)", "ptr addrspace(6)"), 8)
ACCESSORS = {"1": "access_memory", "6": "access_buffer"}  # by address space
MOST_OPERANDS = 5
# These cost the device no instruction. A line that starts with a type is a case of a switch.
FREE = re.compile(r"(?:phi|bitcast|inttoptr|ptrtoint|alloca|freeze|zext|trunc|i\d+) |.*@llvm\.(?:lifetime|assume)")
DIVISIONS = ("sdiv", "udiv", "srem", "urem", "fdiv")
FROM_THE_MODEL = """
@scalar_steps = external global i64
@scalar_divisions = external global i64
declare i64 @execute(ptr, ptr, ptr)
declare ptr @access_memory(i64, i64, i64)
declare ptr @access_buffer(i64, i64, i64)
declare float @divide(float, float)
"""


def _run_llvm(tool, *arguments, text):
    command = [f"{tool}-19", *map(str, arguments)]
    return subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout


def link_and_optimise(text, routines):
    # A wrapper loses `alwaysinline` until its routine is tidy, and gets it back as -O2 starts.
    inline_later = [f"--force-attribute={name}:alwaysinline" for _, name in re.findall(WRAPPER, text)]
    text = DEVICE_LAYOUT + re.sub(WRAPPER, r"\1 {", text)
    text = _run_llvm("llvm-link", "-S", "--only-needed", "--internalize", "-", routines, text=text)
    text = re.sub(r'"target-(?:cpu|features)"="[^"]*"|target triple.*', "", text)  # which only Huawei's LLVM knows
    return _run_llvm(
        "opt", "-S", f"-passes={PASSES}", "--inline-threshold=2000", *inline_later, *STAY_SCALAR, text=text
    )


def _types_of(parameters):
    return [re.match(TYPE, parameter)[0] for parameter in parameters.split(", ") if parameter]


def _widen(kind, value, result):
    """The lines that put a value's bits into an i64."""
    if kind.startswith("ptr"):
        return [f"{result} = ptrtoint {kind} {value} to i64"]
    if kind == "i64":
        return [f"{result} = bitcast i64 {value} to i64"]
    bits = f"i{8 * BYTES[kind]}"
    return [f"{result}.bits = bitcast {kind} {value} to {bits}", f"{result} = zext {bits} {result}.bits to i64"]


def _define_instruction(result_type, name, parameters):
    """A function that hands a device instruction's name and operands to the model."""
    kinds = _types_of(parameters)
    lines = [
        f"@found.{name} = internal global ptr null",
        f'@name.{name} = private constant [{len(name) + 1} x i8] c"{name}\\00"',
        f"define internal {result_type} @hivm.{name}({', '.join(f'{k} %in{n}' for n, k in enumerate(kinds))}) {{",
        f"%operands = alloca i64, i64 {MOST_OPERANDS}",
    ]
    for number, kind in enumerate(kinds):
        lines += _widen(kind, f"%in{number}", f"%operand{number}")
        lines.append(f"%slot{number} = getelementptr i64, ptr %operands, i64 {number}")
        lines.append(f"store i64 %operand{number}, ptr %slot{number}")
    lines.append(f"%result = call i64 @execute(ptr @found.{name}, ptr @name.{name}, ptr %operands)")
    return [*lines, "ret void }" if result_type == "void" else "ret i64 %result }"]


def _define_entry(name, parameters):
    """`run_block` unpacks the launcher's bytes, where each argument is aligned to its size."""
    kinds = _types_of(parameters)
    lines = [f"%packed = type {{ {', '.join(kinds)} }}", "define void @run_block(ptr %bytes) {"]
    for number, kind in enumerate(kinds):
        lines.append(f"%slot{number} = getelementptr %packed, ptr %bytes, i32 0, i32 {number}")
        lines.append(f"%argument{number} = load {kind}, ptr %slot{number}, align 1")
    arguments = ", ".join(f"{kind} %argument{number}" for number, kind in enumerate(kinds))
    return [*lines, f"call void @{name}({arguments})", "ret void }"]


def _add_to(counter, amount, tag):
    old, new = f"%{counter}.{tag}", f"%{counter}.{tag}.new"
    lines = [
        f"{old} = load i64, ptr @{counter}",
        f"{new} = add i64 {old}, {amount}",
        f"store i64 {new}, ptr @{counter}",
    ]
    return lines if amount else []


def _redirect(line, tag):
    """Sends an instruction to the model if it is the device's, divides floats, or touches the device's memory."""
    access = re.search(rf"\b(load|store) (?:volatile )?({TYPE}).*, (ptr addrspace\(([16])\) .*?), align", line)
    if access:
        verb, kind, pointer, space = access.groups()
        arguments = f"i64 %address.{tag}, i64 {BYTES[kind]}, i64 {int(verb == 'store')}"
        return [
            f"%address.{tag} = ptrtoint {pointer} to i64",
            f"%host.{tag} = call ptr @{ACCESSORS[space]}({arguments})",
            f"{line[: access.start(3)]}ptr %host.{tag}, align 1",
        ]
    line = re.sub(r"fdiv (?:\w+ )*float ([^,]+), ([^,]+)", r"call float @divide(float \1, float \2)", line)
    return [line.replace("@llvm.hivm.", "@hivm.")]


def adapt_to_host(text):
    """The optimised IR, with counters of its scalar instructions, and with the model in place of the device."""
    lines = [FROM_THE_MODEL, *_define_entry(*re.search(r"define dso_local void @(\w+)\((.*)\) [^(]*{", text).groups())]
    uncounted = 0
    for tag, line in enumerate(text.splitlines()):
        if declaration := re.match(r"declare (\w+) @llvm\.hivm\.(\S+?)\((.*)\)[^)]*$", line):
            lines += _define_instruction(*declaration.groups())
        elif line.startswith("attributes"):
            lines.append(re.sub(r"\{.*\}", "{ uwtable }", line))  # a fault is an exception that passes through
        elif instruction := re.match(r"  +(?:%\S+ = )?([a-z].*)", line):
            verb = instruction[1].split()[0]
            if verb in DIVISIONS:
                lines += _add_to("scalar_divisions", 1, tag)
            elif not FREE.match(instruction[1]):
                uncounted += 1
            if verb in ("br", "ret", "switch") or "@llvm.hivm." in line:
                lines += _add_to("scalar_steps", uncounted, tag)
                uncounted = 0
            lines += _redirect(line, tag)
        elif not line.startswith(("target ", "source_filename")):
            lines.append(line)
    return "\n".join(lines)


def build_library(kernel_ir, host_ir, routines, model, path):
    """The library has `run_block`, and the functions of `host_ir` that tell triton-ascend about the kernel."""
    answers = re.findall(r"^define \w+ @\w+_infer_\w+\(\) \{.*?^\}", host_ir, re.DOTALL | re.MULTILINE)
    text = "\n".join([adapt_to_host(link_and_optimise(kernel_ir, routines)), *answers])
    _run_llvm("llc", *FOR_THE_HOST, "-o", path.with_suffix(".o"), text=text)
    command = [os.environ.get("CXX", "c++"), "-shared", "-Wl,-z,defs", "-o", path, path.with_suffix(".o"), model]
    subprocess.run(command, check=True)
