"""These tests run once for each rung of rungs.py, which scripts/test_device_kernels.sh does."""

import os

import pytest
import torch

RUNG = os.environ.get("DEVICE_KERNELS_RUNG")
_FILES = {None: "*", "launcher": "test_offline_*"}
collect_ignore_glob = [_FILES.get(RUNG, "test_launcher.py")]


@pytest.fixture(scope="session")
def _one_device():
    from offline import Device

    return Device()


@pytest.fixture
def device(_one_device, monkeypatch):
    """Sends the kernels' launches on CPU tensors to this rung's interpreter or compiler."""
    _one_device.reset()
    _one_device.serve_the_package(monkeypatch.setattr)
    return _one_device


# Each dtype is another compilation of every kernel.
@pytest.fixture(params=[torch.float32, torch.bfloat16, *([torch.float16] if RUNG == "a2" else [])], ids=str)
def dtype(request):
    return request.param
