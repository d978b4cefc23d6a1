"""The facts about a device that the table of routes asks for."""

from typing import NamedTuple

import torch

from ..core.chips import A2_ARCH, A5_ARCHES
from ..core.transfers import CPU, is_npu
from ..errors import AscendError
from .ascend import cann, torch_ops
from .triton.route import is_installed_for


class Machine(NamedTuple):
    """A device under a backend. What the backend turns off reads as absent."""

    is_cpu: bool = False
    has_cpu_kernel: bool = False
    is_a2: bool = False  # or an A3
    is_a5: bool = False  # a 950 and its kin
    has_triton: bool = False
    # These two say why, for the warning when a slower route serves.
    why_no_chip: str | None = None
    why_no_torch_ops: str | None = None

    @property
    def trusts_torch_ops(self) -> bool:
        return self.why_no_torch_ops is None


def describe_machine(op: str, device: torch.device, backend: str) -> Machine:
    if device == CPU:
        return Machine(is_cpu=True, has_cpu_kernel=backend != "torch")
    has_triton = backend == "native" and is_installed_for(device)
    if not is_npu(device):
        return Machine(has_triton=has_triton)
    machine = Machine(why_no_torch_ops=torch_ops.why_untrusted(op))
    if backend == "torch":
        return machine
    try:
        arch = cann.chip(op).arch
    except AscendError as error:
        return machine._replace(why_no_chip=error.problem)
    is_a2 = arch == A2_ARCH
    is_a5 = arch in A5_ARCHES
    return machine._replace(is_a2=is_a2, is_a5=is_a5, has_triton=has_triton and (is_a2 or is_a5))
