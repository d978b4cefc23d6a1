"""The environments in which the Triton kernels are tested. scripts/test_device_kernels.sh installs their tools.

`python tests/device_kernels/rungs.py RUNG COMMAND...` runs a command in one. The rung `launcher` is an Ascend910B3
under the real torch_npu and the real triton-ascend, where any program of the package can run.
"""

import fcntl
import hashlib
import os
import platform
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))

from cann_standin import build as standin  # noqa: E402

MODEL = HERE / "time_model"
TRITONS = Path(sys.prefix, "triton_for_tests")
NEW_COMPILER, OLD_COMPILER = "ascend/bishengir", "ascend_old/ascendnpuir"
PROFILER_TASKS = "MSPROF_GE_TASK_TYPE_AIV = 100, MSPROF_GE_TASK_TYPE_MIX_AIC, MSPROF_GE_TASK_TYPE_MIX_AIV"


class Rung(NamedTuple):
    triton: str
    target: str | None = None
    compiler: str | None = None
    executes: bool = True


RUNGS = {
    "interpreter": Rung("upstream"),
    "cuda": Rung("upstream", "cuda", executes=False),
    "a2": Rung("ascend", "Ascend910B3", NEW_COMPILER),
    "a2_old": Rung("ascend_old", "Ascend910B3", OLD_COMPILER),
    "a3": Rung("ascend", "Ascend910_9391", NEW_COMPILER, executes=False),
    "950": Rung("ascend", "Ascend950PR_9599", NEW_COMPILER, executes=False),
    "launcher": Rung("ascend", "Ascend910B3", NEW_COMPILER),
}


def _link(path, *sources_and_flags):
    """Integers wrap and no product is fused, as on the chip."""
    flags = ["-std=c++17", "-shared", "-fPIC", "-O2", "-ftree-vectorize", "-march=x86-64-v3", "-fwrapv"]
    flags += ["-ffp-contract=off", "-fno-strict-aliasing", "-fno-semantic-interposition", "-fno-math-errno"]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, "-o", path, *sources_and_flags], check=True)


def _build_model(folder):
    _link(folder / "libmodel.so", *sorted(set(MODEL.glob("*.cpp")) - {MODEL / "launcher.cpp"}))


def _write_version(folder):
    info = folder / f"{platform.machine()}-linux" / "ascend_toolkit_install.info"
    info.parent.mkdir(exist_ok=True)
    info.write_text("version=9.1.0\n")


def _build_launcher(folder):
    """The rest of a CANN tree. torch_npu's wheel ships all but one of the headers."""
    libraries, headers = standin.build(), standin.TORCH_NPU_HOME / "torch_npu/include/third_party/acl/inc"
    for name in (
        "include/runtime/runtime",
        "lib64",
        "opp",
        "runtime",
        "compiler",
    ):  # torch_npu looks for the last three
        (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / "include/runtime/runtime/rt.h").write_text(
        f'#include "profiling/aprof_pub.h"\nenum {{ {PROFILER_TASKS} }};\n'
    )
    links = {"include/acl": headers / "acl", "include/profiling": headers / "profiling"}
    for link, target in (links | {"lib64/libascendcl.so": libraries / "libascendcl.so"}).items():
        (folder / link).unlink(missing_ok=True)
        (folder / link).symlink_to(target)
    inputs = MODEL / "launcher.cpp", folder / "libmodel.so", f"-I{standin.HERE}", f"-L{libraries}", "-lascendcl"
    _link(folder / "lib64/libruntime.so", *inputs)


def _once(folder, name, build):
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / f"{name}.done").exists():
            build(folder)
            (folder / f"{name}.done").touch()


def _folder():
    """Triton's caches go here too, since they do not know that our tools have changed."""
    patterns = "rungs.py", "time_model/*", "toolchain/*.py", "toolchain/bin/*", "../cann_standin/division.h"
    tools = sorted(path for pattern in patterns for path in HERE.glob(pattern))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in tools)).hexdigest()[:12]
    return HERE.parents[1] / "build" / f"device-kernels-{digest}"


def environment(name):
    rung, folder = RUNGS[name], _folder()
    variables = os.environ | {"PYTHONPATH": str(HERE.parent), "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    model = {}
    if rung.compiler and rung.executes:
        _once(folder, "model", _build_model)
        model = {"EMULATOR_LIBRARY": str(folder / "libmodel.so")}
    if name == "launcher":
        variables = standin.environment(rung.target, "9.1.0", ASCEND_OPP_PATH=str(folder / "opp"))
        _once(folder, standin.build().name, _build_launcher)
        variables["LD_LIBRARY_PATH"] += f":{folder / 'lib64'}"
    if name == "interpreter":
        variables["TRITON_INTERPRET"] = "1"
    if rung.compiler:
        _once(folder, "version", _write_version)
        variables |= model | {
            "ASCEND_HOME_PATH": str(folder),
            "NEWEST_BISHENGIR": str(TRITONS / NEW_COMPILER),
            "PATH": f"{HERE / 'toolchain/bin'}:{variables['PATH']}",
            "REAL_BISHENGIR": str(TRITONS / rung.compiler),
            "TOOLCHAIN_PYTHON": sys.executable,
        }
    return variables | {
        "DEVICE_KERNELS_RUNG": name,
        "PYTHONPATH": f"{TRITONS / rung.triton}:{HERE}:{variables['PYTHONPATH']}",
        "TRITON_CACHE_DIR": str(folder / "cache" / name),
        "TRITON_HOME": str(folder),
    }


if __name__ == "__main__":
    os.execvpe(sys.argv[2], sys.argv[2:], environment(sys.argv[1]))
