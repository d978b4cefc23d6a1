"""Runs in place of bishengir-compile: calls the real one, checks its output, and makes an "object" for the emulator.

The real compiler goes as far as LLVM IR, or HIVM for the older one. Device instructions need CANN's bisheng.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import hivm

REAL = Path(os.environ["REAL_BISHENGIR"], "bishengir-compile")
EMULATOR = Path(os.environ["EMULATOR_LIBRARY"])
SOURCES = Path(__file__).resolve().parents[1] / "emulator"
FUSED_ON_950 = r"llvm\.hivm\.(?:vmula|vmadd|vaxpy|vfm\w+)\S*f32|llvm\.fmuladd|llvm\.fma\b"


def compile_for_real(arguments, temps):
    """The HIVM."""
    environment = os.environ | {"PATH": f"{REAL.parent}:{os.environ['PATH']}"}
    done = subprocess.run([REAL, *arguments, f"--save-temps={temps}"], env=environment, capture_output=True, text=True)
    log = done.stdout + done.stderr
    # After an overflow the compiler may succeed at a second try, without double buffers.
    if (done.returncode and "Cannot find hivmc" not in log) or re.search(r"overflow|retrying", log):
        sys.exit(log)
    return (temps / "module.hivm.opt.mlir").read_text()


def build_library(source, path):
    flags = ["-std=c++17", "-shared", "-fPIC", "-fwrapv", "-ffp-contract=off", "-Wl,-z,defs", f"-I{SOURCES}"]
    command = [os.environ.get("CXX", "c++"), *flags, "-o", path, "-xc++", "-", "-xnone", EMULATOR]
    subprocess.run(command, input=source, text=True, check=True)


def main(arguments):
    if "-o" not in arguments:
        os.execv(REAL, [REAL, *arguments])
    folder = Path(arguments[arguments.index("-o") + 1]).parent
    text = compile_for_real(arguments, folder / "temps")
    if loops := hivm.element_accesses(text):
        sys.exit("a scalar loop over the elements of a vector:\n" + "\n".join(loops))
    library = folder / "libkernel.so"
    if any(argument.startswith("--target=Ascend950") for argument in arguments):
        if fused := re.findall(FUSED_ON_950, (folder / "temps" / "kernel.ll").read_text()):
            sys.exit(f"a fused multiply-add: {set(fused)}")
        library.unlink(missing_ok=True)
    else:
        build_library(hivm.to_cpp(text), library)
        (folder / "kernel.o").write_bytes(library.read_bytes())


if __name__ == "__main__":
    main(sys.argv[1:])
