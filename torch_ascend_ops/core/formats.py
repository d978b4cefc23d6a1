"""The memory formats of NPU tensors."""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..errors import InvalidArgumentError
from .transfers import is_npu

ND = 2
_PLAIN = (0, 1, ND, 30, 47)  # NCHW, NHWC, ND, NCDHW and NCL are all ordinary strided memory
_PRIVATE_NAMES = {3: "NC1HWC0", 4: "FRACTAL_Z", 29: "FRACTAL_NZ", 32: "NDC1HWC0", 33: "FRACTAL_Z_3D"}


def format_name(number: int) -> str:
    return "ND" if number in _PLAIN else _PRIVATE_NAMES.get(number, f"format {number}")


@functools.cache
def _format_op() -> Callable[[Tensor], int]:
    return torch.ops.npu.get_npu_format.default


def format_of(tensor: Tensor) -> str:
    return format_name(_format_op()(tensor)) if is_npu(tensor.device) else "ND"


def check_format(op: str, name: str, tensor: Tensor) -> None:
    """A private format has padding and an order of its own, which strides do not describe."""
    if is_npu(tensor.device) and _format_op()(tensor) not in _PLAIN:
        found = format_of(tensor)
        raise InvalidArgumentError(
            op, f"{name} must be in the format ND, got {found}; convert it with torch_npu.npu_format_cast(tensor, 2)"
        )


def check_formats(op: str, device: torch.device, names: Sequence[str], tensors: Sequence[Tensor | None]) -> None:
    """`check_format` of each of a call's tensors, which are on `device` or on the CPU."""
    if is_npu(device):
        find_format = _format_op()
        for name, tensor in zip(names, tensors):
            if tensor is not None and not tensor.is_cpu and find_format(tensor) not in _PLAIN:
                check_format(op, name, tensor)
