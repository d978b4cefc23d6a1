"""Runs in place of bishengir-compile: calls the real one, checks its output, and makes an "object" for the time model.

The real compiler goes as far as LLVM IR, or HIVM for the older one. Device instructions need CANN's bisheng.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from scalar_loops import find_scalar_loops
from translate import build_library

REAL = Path(os.environ["REAL_BISHENGIR"])
NEWEST = Path(os.environ["NEWEST_BISHENGIR"])
# The vector routines that each compiler tells bisheng to link.
ROUTINES = REAL / "lib" / ("meta_op.aiv.c220.O0.bc" if REAL == NEWEST else "meta_op.aiv.bc")
FUSED_ON_950 = r"llvm\.hivm\.(?:vmula|vmadd|vaxpy|vfm\w+)\S*f32|llvm\.fmuladd|llvm\.fma\b"


def run_tool(path, *arguments, kept_ir):
    """Its log."""
    environment = os.environ | {"PATH": f"{path.parent}:{os.environ['PATH']}", "KEPT_IR": str(kept_ir)}
    done = subprocess.run([path, *arguments], env=environment, capture_output=True, text=True)
    log = done.stdout + done.stderr
    if done.returncode and "Cannot find hivmc" not in log:
        sys.exit(log)
    return log


def refuse_slow_code(log, hivm):
    # After an overflow the compiler may succeed at a second try, without double buffers.
    if re.search(r"overflow|retrying", log):
        sys.exit(log)
    if loops := find_scalar_loops(hivm.read_text()):
        sys.exit("a scalar loop over the elements of a vector:\n" + "\n".join(loops))


def lower_old_hivm(hivm, target, kept_ir):
    """The older wheel lacks hivmc, which turns HIVM into LLVM IR, so the newer one's does that step."""
    lowered = hivm.with_name("lowered.mlir")
    passes = "--expand-strided-metadata", "--lower-affine", "--convert-scf-to-cf"
    run_tool(NEWEST / "bin/bishengir-opt", hivm, *passes, "-o", lowered, kept_ir=kept_ir)
    libraries = {"aiv": ROUTINES, "host": REAL / "lib/host.bc"}
    attributes = "".join(f'hivm.{kind}_bitcode = #hivm.{kind}_bitcode<"{path}">, ' for kind, path in libraries.items())
    lowered.write_text(lowered.read_text().replace("module attributes {", "module attributes {" + attributes, 1))
    options = target, "--enable-triton-kernel-compile=true", "-o", hivm.with_name("kernel")
    run_tool(NEWEST / "bin/hivmc", lowered, *options, kept_ir=kept_ir)


def main(arguments):
    compiler = REAL / "bin/bishengir-compile"
    if "-o" not in arguments:
        os.execv(compiler, [compiler, *arguments])
    folder = Path(arguments[arguments.index("-o") + 1]).parent
    target = next(argument for argument in arguments if argument.startswith("--target="))
    hivm = folder / "temps/module.hivm.opt.mlir"
    kept_ir = folder / "ir"
    kept_ir.mkdir(exist_ok=True)

    log = run_tool(compiler, *arguments, f"--save-temps={hivm.parent}", kept_ir=kept_ir)
    if not os.environ.get("TOOLCHAIN_TAKES_SLOW_CODE"):
        refuse_slow_code(log, hivm)
    if "Ascend950" in target and (fused := re.findall(FUSED_ON_950, (hivm.parent / "kernel.ll").read_text())):
        sys.exit(f"a fused multiply-add: {set(fused)}")

    library = folder / "libkernel.so"
    library.unlink(missing_ok=True)
    if model := os.environ.get("EMULATOR_LIBRARY"):
        if REAL != NEWEST:
            lower_old_hivm(hivm, target, kept_ir)
        kernel_ir, host_ir = ((kept_ir / name).read_text() for name in ("kernel.ll", "kernel_host.ll"))
        build_library(kernel_ir, host_ir, ROUTINES, model, library)
        (folder / "kernel.o").write_bytes(library.read_bytes())


if __name__ == "__main__":
    main(sys.argv[1:])
