"""Importing the package, its released schemas, doctor, and the search for CANN."""

import json
import os
from pathlib import Path

import pytest
import torch
from helpers import python

import torch_ascend_ops as ao
from torch_ascend_ops import __main__ as command_line
from torch_ascend_ops.doctor.cases import CASES
from torch_ascend_ops.routes import proof
from torch_ascend_ops.routes.ascend import cann_paths
from torch_ascend_ops.routes.cpu import NativeCpu


def test_importing_touches_no_driver_and_nothing_slow():
    program = """
import sys, torch
before = set(sys.modules)
import torch_ascend_ops as ao
ao.sample_from_logits(ao.stack([ao.stateless_exponential(4, ao.fold_in(1, 2))]), [1], 0)
print(*{name for name in set(sys.modules) - before if not name.startswith("torch_ascend_ops")})
print(ao.routes.ascend.cann.operators.cache_info().misses + ao.routes.ascend.cann.runtime.cache_info().misses)
"""
    modules, searches = python("-c", program).split("\n")[:2]
    slow = ("torch_npu", "torch.distributed.tensor", "torch._dynamo", "sympy", "transformers", "triton")
    if torch.__version__ < "2.8":  # its checkpointing imports sympy
        slow = tuple(name for name in slow if name != "sympy")
    assert not [name for name in modules.split() if name.startswith(slow)] and searches == "0"


def test_doctor_passes_on_a_cpu():
    report = json.loads(python("-m", "torch_ascend_ops", "doctor", "--json"))
    assert report["ok"] and report["versions"]["torch_ascend_ops"] == ao.__version__
    names = {info.name for info in CASES}
    assert {f"{name} parity" for name in names} < {check["check"] for check in report["checks"]}
    assert {row["function"] for row in report["timings"] if row["ours_us"] > 0 < row["torch_us"]} == names


def failed_checks(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["torch_ascend_ops", "doctor", "--no-timings"])
    assert command_line.main() == 1
    return [line for line in capsys.readouterr().out.splitlines() if "FAILED  largest" in line]


def test_doctor_fails_when_a_kernel_is_one_ulp_off(monkeypatch, capsys):
    def bind_fill(self, *arguments, original=NativeCpu.bind_fill):
        def fill(out, operand, key):
            original(self, *arguments)(out, operand, key)
            if out.is_floating_point():
                out.copy_(out.nextafter(torch.tensor(float("inf"), dtype=out.dtype)))

        return fill

    monkeypatch.setattr(NativeCpu, "bind_fill", bind_fill)
    failed = failed_checks(monkeypatch, capsys)
    assert any("stateless_exponential_ parity" in line and "1 ulps" in line for line in failed)


def test_doctor_fails_when_torchs_own_ops_are_wrong(monkeypatch, capsys):
    stack = torch.stack
    monkeypatch.setattr(torch, "any", lambda *arguments, out: out.zero_())
    monkeypatch.setattr(torch, "stack", lambda tensors, *rest, **out: stack(tensors[::-1], *rest, **out))
    assert {"any", "stack"} <= {line.split()[1] for line in failed_checks(monkeypatch, capsys)}


def test_doctor_counts_ulps():
    assert proof.ulps_apart(torch.tensor([2.0, 1.0]), torch.tensor([2.0, 1 + 2**-21])) == 4


@pytest.fixture
def cann_tree(tmp_path, monkeypatch):
    def library(*parts):
        path = Path(tmp_path, *parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return str(path)

    custom = [library(folder, "op_api/lib/libcust_opapi.so") for folder in ("b", "a", "opp/vendors/y", "opp/vendors/x")]
    library("opp/vendors/unlisted/op_api/lib/libcust_opapi.so")
    library("home/lib64/libopapi_math.so")
    (tmp_path / "opp/vendors/config.ini").write_text("# vendors\nload_priority=y,x\n")
    monkeypatch.setenv("ASCEND_CUSTOM_OPP_PATH", f"{tmp_path}/b::{tmp_path}/absent:{tmp_path}/a")
    monkeypatch.setenv("ASCEND_OPP_PATH", f"{tmp_path}/opp")
    monkeypatch.setenv("ASCEND_HOME_PATH", f"{tmp_path}/home")
    return custom


def test_libraries_are_searched_in_torch_npus_order(cann_tree):
    assert cann_paths.operator_libraries()[:7] == [
        *cann_tree,
        "libopapi_math.so",
        "libopapi.so",
        "libaclnn_ops_infer.so",
    ]


def test_another_users_library_is_passed_over(cann_tree, monkeypatch):
    if os.getuid() == 0:
        os.chown(cann_tree[0], 12345, -1)
    else:
        monkeypatch.setattr(os, "getuid", lambda: 12345)
    assert cann_tree[0] not in cann_paths.operator_libraries()
