"""The NPU path, under the real torch_npu wheel on the stand-in for CANN.

torch_npu reads the chip's name and the queue mode once, so each setting gets a process that runs on_standin/.
"""

import json
import os
import re
import sys

import pytest
import torch
from cann_standin.build import TORCH_NPU_HOME, build, environment
from helpers import ROOT, code_of, python, run, skip_unless

pytestmark = pytest.mark.npu

SETTINGS = {
    "950": ("Ascend950PR_9599", "current", {}),
    "950 without a queue": ("Ascend950PR_9599", "current", {"TASK_QUEUE_ENABLE": "0"}),
    "950 with both phases queued": ("Ascend950DT_9591", "current", {"TASK_QUEUE_ENABLE": "2"}),
    "950 with a queue for each stream": ("Ascend950PR_9599", "current", {"PER_STREAM_QUEUE": "1"}),
    "950 with an older CANN": ("Ascend950PR_9599", "old", {}),
    "A2": ("Ascend910B3", "current", {}),
    "A3": ("Ascend910_9391", "current", {}),
    "310P": ("Ascend310P3", "current", {}),
    "310B": ("Ascend310B1", "current", {}),
    "first 910": ("Ascend910B", "current", {}),
}
# These also run the tests that are slow and do not depend on the setting.
THOROUGH = ("950", "A2", "310P")

FILL = """
import torch, torch_ascend_ops as ao
try:
    ao.stateless_exponential_(torch.empty(4, device="npu"), 1)
except ao.AscendError as error:
    print(type(error).__name__, error)
"""


@pytest.fixture(autouse=True)
def _needs_torch_npu():
    skip_unless(
        sys.platform == "linux" and torch.version.cuda is None and (TORCH_NPU_HOME / "torch_npu").is_dir(),
        "the NPU tests need Linux, a CPU build of torch, and torch_npu beside it: see docs/testing.md",
    )


@pytest.mark.parametrize("name", SETTINGS)
def test_on_the_standin(name):
    soc, release, variables = SETTINGS[name]
    chosen = "not neon" if name in THOROUGH else "not thorough"
    env = environment(soc, release, STANDIN_RELEASE=release, **variables)
    report = python(
        "-m", "pytest", "-q", "-x", "--tb=short", "-p", "no:cacheprovider", "-m", chosen, "on_standin", env=env
    )
    assert re.search(r"\d+ passed", report) and "skipped" not in report


def test_a_missing_library():
    message = python("-c", FILL, env=environment(release=None))
    assert re.search("MissingLibraryError stateless_exponential_: .*libopapi.so.*libaclnn_rand.so.*set_env.sh", message)


def test_a_missing_symbol():
    message = python("-c", FILL, env=environment("Ascend910B3", "oldest"))
    assert re.search("MissingSymbolError .*aclnnSimThreadExponential. Looked in libopapi.so.*Upgrade CANN", message)


def doctor(env, expect=0):
    printed = python("-m", "torch_ascend_ops", "doctor", "--json", env=env, expect=expect)
    return json.loads(printed[printed.index("{") : printed.rindex("}") + 1])


@pytest.mark.parametrize(
    ("soc", "through", "syncs"),
    [
        ("Ascend950PR_9599", "aclnnStatelessExponentialTensor", "no"),
        ("Ascend910B3", "aclnnSimThreadExponential", "if the seed"),
        ("Ascend310P3", "fill on the host", "yes"),
    ],
)
def test_doctor(soc, through, syncs):
    report = doctor(environment(soc))
    route = report["npu"]["routes"]["stateless_exponential_"]
    assert route["through"].startswith(through) and route["syncs"].startswith(syncs)
    assert report["npu"]["chip"]["name"] == soc and report["npu"]["symbols"]["aclnnAny"].endswith("libopapi.so")
    checks = {(check["device"], check["check"]): check["max_ulps"] for check in report["checks"]}
    assert checks["npu:1", "stack parity"] == checks["npu:0", "any parity"] == max(checks.values()) == 0


def test_doctor_reports_a_broken_installation():
    report = doctor(environment("Ascend910B3", "oldest"), expect=1)
    failed = {check["check"]: check["error"] for check in report["checks"] if not check["ok"]}
    assert "aclnnSimThreadExponential" in failed["known noise"] and "stack parity" not in failed


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the stand-in lacks what an older exponential_ is built from")
def test_the_benchmark_runs_on_an_npu():
    assert "| 128 |" in python(
        ROOT / "benchmarks/exponential.py", "--device", "NPU", "--largest", "128", env=environment()
    )


def test_the_shims_failure_paths_under_address_sanitizer(tmp_path):
    folder, program, compiler = build(), tmp_path / "shim_failures", os.environ.get("CXX", "c++")
    libraries = [f"-L{folder}", "-lnnopbase", "-lascendcl", "-ldl"]
    flags = ["-std=c++17", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Icsrc", "-Itests"]
    run(compiler, *flags, "tests/native/shim_failures.cpp", *libraries, "-o", program)
    # One phase only: the search must pass over it. It is linked to a library that has both.
    (tmp_path / "half.cpp").write_text('extern "C" int aclnnStackGetWorkspaceSize() { return 1; }')
    both = folder / "current/libopapi.so"
    run(compiler, "-shared", "-fPIC", "-Wl,--no-as-needed", tmp_path / "half.cpp", both, "-o", tmp_path / "half.so")
    assert run(program, tmp_path / "half.so", env=environment()) == "13 calls, 10 failed\n"


def test_the_docs_page_on_ascend():
    assert "replayed" in python("-c", code_of(ROOT / "docs/ascend.md"), env=environment())
