"""The route finds the right Triton, and the package does not import it."""

import subprocess
import sys
from types import SimpleNamespace

import pytest
from offline import IS_INTERPRETED, RUNG

from torch_ascend_ops.routes.triton.route import is_installed_for


def test_an_npu_needs_triton_ascend():
    assert is_installed_for(SimpleNamespace(type="npu")) == (RUNG.triton != "upstream")
    assert is_installed_for(SimpleNamespace(type="cuda")) or RUNG.triton != "upstream"
    assert not is_installed_for(SimpleNamespace(type="mps"))


@pytest.mark.skipif(not IS_INTERPRETED, reason="once is enough")
def test_work_on_a_cpu_does_not_import_triton():
    work = "ao.sample_from_logits(torch.ones(1, 9), [1], 0)"
    code = f"import sys, torch, torch_ascend_ops as ao; {work}; assert 'triton' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
