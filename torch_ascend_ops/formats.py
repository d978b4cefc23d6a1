"""The memory formats of NPU tensors."""

import torch
from torch import Tensor

ND = 2
_PLAIN = (0, 1, ND, 30, 47)  # NCHW, NHWC, ND, NCDHW and NCL are all ordinary strided memory
_PRIVATE_NAMES = {3: "NC1HWC0", 4: "FRACTAL_Z", 29: "FRACTAL_NZ", 32: "NDC1HWC0", 33: "FRACTAL_Z_3D"}


def format_name(number: int) -> str:
    return "ND" if number in _PLAIN else _PRIVATE_NAMES.get(number, f"format {number}")


def npu_format(tensor: Tensor) -> str:
    return format_name(torch.ops.npu.get_npu_format.default(tensor))


def format_of(tensor: Tensor) -> str:
    return npu_format(tensor) if tensor.device.type == "npu" else "ND"
