"""Where torch_npu's own ops must not be tried at all.

An op that fails in torch_npu's worker thread makes it drop later ones silently, so a proof would harm the process.
"""

import torch

from ...core.chips import A2_ARCH, A5_ARCHES, find_chip
from ...core.transfers import CPU, is_npu
from . import aclnn, cann


def compiles_ops() -> bool:
    """Whether torch_npu uses its legacy operators now. A program can switch at any time."""
    npu = aclnn.torch_npu_core()
    # torch_npu 2.10.0 still says that the mode is off once it has been turned on.
    return npu._npu_getOption("jitCompile") == b"enable" or not npu._npu_is_jit_compile_false()


def why_untrusted(op: str) -> str | None:
    chip = find_chip(cann.device_name(op))
    if chip is not None and chip.arch not in (A2_ARCH, *A5_ARCHES):
        return f"the {chip.family} has no kernel for this, and some of torch_npu's ops round int64 or fail on it"
    if compiles_ops():
        return (
            "under jit_compile=True torch_npu's ops round int64; "
            "torch.npu.set_compile_mode(jit_compile=False) turns that off"
        )
    return None


def place_for_arithmetic(op: str, device: torch.device) -> torch.device:
    """Where an op should run the torch ops round its kernel."""
    return CPU if is_npu(device) and why_untrusted(op) else device
