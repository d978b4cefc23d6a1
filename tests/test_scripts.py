"""The README's commands on machines unlike this one. pip, uv and Python are played by scripts that keep a log."""

import os
import shutil
import subprocess
import sys

import pytest
from helpers import ROOT, python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a choice of torch's build")


def set_up(folder, failing):
    """The status, the output, and the installs that succeeded, where each command that matches `failing` fails."""
    shutil.copytree(ROOT / "scripts", folder / "scripts")
    (folder / ".venv/bin").mkdir(parents=True)
    for name in ("pip", "uv", "python"):
        path = folder / ".venv/bin" / name
        path.write_text(f'#!/bin/sh\necho "{name} $*" | grep -qE "$FAILING" && exit 1\necho "{name} $*" >>log\n')
        path.chmod(0o755)
    env = os.environ | {"PYTHON": str(folder / ".venv/bin/python"), "FAILING": failing}
    done = subprocess.run([folder / "scripts/example.sh"], env=env, capture_output=True, text=True)
    log = (folder / "log").read_text().splitlines() if (folder / "log").exists() else []
    return (
        done.returncode,
        done.stdout + done.stderr,
        [line for line in log if "install torch" in line or "uv pip" in line],
    )


@pytest.mark.parametrize(
    ("failing", "first", "warns"),
    [
        ("^$", "pip install torch==2.13.0+cpu", False),
        ("^pip.*cpu", "uv pip", False),
        ("cpu", "pip install torch==2.13.0 ", True),
    ],
    ids=["the index has a CPU build", "only PyTorch's has", "only the default index answers"],
)
def test_the_cpu_build_is_taken_wherever_it_is_offered(tmp_path, failing, first, warns):
    status, output, installs = set_up(tmp_path, failing)
    assert status == 0 and installs[0].startswith(first) and ("several gigabytes" in output) == warns


@pytest.mark.parametrize(
    ("failing", "need"), [("version_info", "3.10"), ("ensurepip", "venv"), ("Python.h", "headers")]
)
def test_a_missing_need_is_named_before_anything_is_installed(tmp_path, failing, need):
    status, output, installs = set_up(tmp_path, failing)
    assert status == 1 and need in output.splitlines()[-1] and installs == []


def test_the_last_line_says_what_was_skipped_and_why():
    program = """
import sys, pytest, cann_standin.build as standin
standin.TORCH_NPU_HOME /= "absent"
sys.exit(pytest.main(["-q", "test_npu.py"]))
"""
    last = python("-c", program, env=os.environ | {"CI": ""}).splitlines()[-1]
    assert last.startswith("SKIPPED: ") and "test_npu.py (the NPU tests need Linux, a CPU build of torch" in last
