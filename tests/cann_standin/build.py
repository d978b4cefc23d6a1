"""Compiles the stand-in, and makes the environment in which torch_npu finds it.

`python tests/cann_standin/build.py COMMAND...` runs a command in that environment.
"""

import fcntl
import hashlib
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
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
LEGACY_HELPERS = r"acl\w*TensorDesc\w*|aclSetTensor\w*|acl\w*DataBuffer|aclop\w*Attr\w*"
EMPTY_LIBRARIES = ("acl_op_compiler", "hccl", "ge_runner", "graph", "acl_tdt_channel")
# Each is a folder with a libopapi.so. The older ones lack first one exponential kernel, then both.
RELEASES = {"current": [], "old": ["-DOLD_CANN"], "oldest": ["-DOLD_CANN", "-DOLDEST_CANN"]}


def _stubs():
    """Defines every CANN symbol that the wheel binds at load. They are weak, so runtime.cpp overrides them."""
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
        flags = ["-std=c++17", "-O1", "-fPIC", "-ffp-contract=off", f"-I{HERE}", "-L."]
        subprocess.run([os.environ.get("CXX", "c++"), *flags, *arguments], cwd=folder, check=True)

    def link(path, *inputs):
        compiler("-shared", "-Wl,--no-as-needed", f"-Wl,-soname,{Path(path).name}", "-o", path, *inputs)

    (folder / "stubs.cpp").write_text(stubs)
    jobs = [["-c", HERE / f"{name}.cpp"] for name in ("torch_ops", "runtime", "tensors", "stack_any")]
    jobs += [["-c", HERE / "exponential.cpp", *flags, "-o", f"{name}.o"] for name, flags in RELEASES.items()]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda job: compiler(*job), jobs))
    link("libascendcl.so", "runtime.o", "stubs.cpp", "-pthread")
    link("libnnopbase.so", "tensors.o", "-lascendcl")
    for name in EMPTY_LIBRARIES:
        link(f"lib{name}.so", "-lascendcl")
    for name in RELEASES:
        (folder / name).mkdir(exist_ok=True)
        link(f"{name}/libopapi.so", f"{name}.o", "stack_any.o", "torch_ops.o", "-lnnopbase", "-lascendcl")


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
    """`release=None` leaves out the operator library."""
    folder = build()
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("ASCEND_")}
    return inherited | {
        "LD_LIBRARY_PATH": f"{folder}:{folder / release}" if release else str(folder),
        "PYTHONPATH": f"{TORCH_NPU_HOME}:{HERE.parent}",
        "STANDIN_SOC": soc,
        "TORCH_DEVICE_BACKEND_AUTOLOAD": "1",
        **variables,
    }


if __name__ == "__main__":
    os.execvpe(sys.argv[1], sys.argv[1:], environment(os.environ.get("STANDIN_SOC", "Ascend950PR_9599")))
