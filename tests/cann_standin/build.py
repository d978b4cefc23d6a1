"""Compiles the stand-in, and makes the environment in which torch_npu finds it.

`python tests/cann_standin/build.py COMMAND...` runs a command in that environment, as the chip STANDIN_SOC with
the CANN STANDIN_RELEASE.
"""

import fcntl
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Apart from site-packages, where it would make a plain `import torch` fail.
TORCH_NPU_HOME = Path(sys.prefix, "torch_npu_for_tests")

# torch_npu calls these, and nothing needs to happen.
SUCCEED = """
    aclAppLog aclFinalize aclSetCompileopt HcclSetConfig MsprofRegisterCallback aclmdlRICaptureThreadExchangeMode
    aclrtResetDevice aclrtDestroyStream aclrtDestroyStreamForce aclrtRecordEvent aclrtStreamWaitEvent aclrtResetEvent
    aclrtDeviceEnablePeerAccess aclrtSetStreamFailureMode aclrtSetStreamAttribute aclrtSetStreamOverflowSwitch
    aclrtSetDeviceSatMode aclrtSetOpExecuteTimeOut aclrtSetOpWaitTimeout aclrtCtxSetSysParamOpt aclrtGetLastError
    aclrtPeekAtLastError
"""
LEGACY_HELPERS = r"acl\w*TensorDesc\w*|aclSetTensor\w*|aclop\w*Attr\w*"
EMPTY_LIBRARIES = ("acl_op_compiler", "hccl", "ge_runner", "graph", "acl_tdt_channel")
# Each is a folder with a libopapi.so, which lacks these operators.
MISSING_OPERATORS = {
    "current": [],
    "released": ["aclnnStatelessExponentialTensor"],
    "before-8.5": ["aclnnStatelessExponentialTensor", "aclnnSimThreadExponential"],
}
# The version that each reports, and its folder. "current" is CANN's source after the last of these releases.
RELEASES = {
    **{version: (version, "before-8.5") for version in ("8.2.RC1", "8.3.RC1")},
    **{version: (version, "released") for version in ("8.5.0", "9.0.0", "9.1.0", "9.2.0-beta.1")},
    "current": ("9.2.0", "current"),
}


def _stubs():
    """Defines every CANN symbol that the wheel binds at load. They are weak, so the sources override them."""
    wheel = TORCH_NPU_HOME / "torch_npu"
    libraries = [*wheel.glob("_C*.so"), *(path for path in wheel.glob("lib/*.so") if "atb" not in path.name)]
    listing = subprocess.run(["nm", "-Du", *libraries], capture_output=True, text=True, check=True).stdout
    lines = ['#include "standin.h"']
    for name in sorted({*re.findall(r" U ((?:acl|Hccl|Msprof|rt)[A-Za-z]\w+)", listing), *SUCCEED.split()}):
        succeeds = name in SUCCEED.split() or re.fullmatch(LEGACY_HELPERS, name)
        result = "0" if succeeds else f'standin::fail(500000, "the stand-in has no {name}")'
        lines.append(f'extern "C" [[gnu::weak]] long {name}() {{ return {result}; }}')
    return "\n".join(lines)


def _compile(folder, stubs):
    def compiler(*arguments):
        flags = ["-std=c++17", "-O1", "-fPIC", "-ffp-contract=off", "-fwrapv", f"-I{HERE}", "-L."]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, *arguments], cwd=folder, check=True)

    def link(path, *inputs):
        compiler("-shared", "-Wl,--no-as-needed", f"-Wl,-soname,{Path(path).name}", "-o", path, *inputs)

    (folder / "stubs.cpp").write_text(stubs)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda source: compiler("-c", source), [*HERE.glob("*.cpp"), "stubs.cpp"]))
    # torch_npu binds the legacy operators at load, so they and all that they use are in the first library.
    link("libascendcl.so", "runtime.o", "cores.o", "tensors.o", "elements.o", "legacy_ops.o", "stubs.o", "-pthread")
    link("libnnopbase.so", "executors.o", "-lascendcl")
    for name in EMPTY_LIBRARIES:
        link(f"lib{name}.so", "-lascendcl")
    for name, missing in MISSING_OPERATORS.items():
        (folder / name).mkdir(exist_ok=True)
        (folder / name / "symbols").write_text(
            "{" + "local:" * bool(missing) + "".join(f" {each}*;" for each in missing) + "};"
        )
        objects = "exponential.o", "uniform.o", "stack_any.o", "torch_ops.o"
        link(f"{name}/libopapi.so", *objects, f"-Wl,--version-script={name}/symbols", "-lnnopbase", "-lascendcl")


def build():
    """The folder of libraries, compiled once for each state of the sources."""
    stubs = _stubs()
    sources = b"".join(path.read_bytes() for path in sorted(HERE.iterdir()) if path.suffix in (".cpp", ".h", ".py"))
    folder = HERE.parents[1] / "build" / f"standin-{hashlib.sha256(sources + stubs.encode()).hexdigest()[:12]}"
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            _compile(folder, stubs)
            (folder / "done").touch()
    return folder


def environment(soc="Ascend950PR_9599", release="current", **variables):
    """`release=None` leaves out the operator library. STANDIN_VECTOR_CORES makes the chip a slice with that many."""
    folder, (version, operators) = build(), RELEASES[release or "current"]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ASCEND_")}
    return inherited | {
        "LD_LIBRARY_PATH": f"{folder}:{folder / operators}" if release else str(folder),
        "PYTHONPATH": f"{TORCH_NPU_HOME}:{HERE.parent}",
        "STANDIN_SOC": soc,
        "STANDIN_RELEASE": release or "",
        "STANDIN_VERSION": version,
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "1",
        **variables,
    }


if __name__ == "__main__":
    machine = os.environ.get("STANDIN_SOC", "Ascend950PR_9599"), os.environ.get("STANDIN_RELEASE", "current")
    os.execvpe(sys.argv[1], sys.argv[1:], environment(*machine))
