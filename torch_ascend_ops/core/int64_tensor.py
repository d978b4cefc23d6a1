"""Python ints as int64 tensors, also under torch.compile."""

import array
from collections.abc import Sequence

import torch
from torch import Tensor

from .library import to_device
from .transfers import CPU, int64_on


def _fake(values: Sequence[int], device: torch.device) -> Tensor:
    return torch.empty(len(values), dtype=torch.int64, device=device)


_INT64_TENSOR = to_device("_int64_tensor(SymInt[] values, Device device) -> Tensor", int64_on, _fake)


def int64_tensor(values: Sequence[int], device: torch.device = CPU) -> Tensor:
    """An op of our own when compiled: inductor would wrap a seed to 64 bits in C++, where 2**64 overflows."""
    return (_INT64_TENSOR if torch.compiler.is_compiling() else int64_on)(values, device)


def tensor_of_bits(values: Sequence[int]) -> Tensor:
    """One or more ints from -2**63 to 2**64 - 1, by their bits, on the CPU. It is quick, but no compiler traces it."""
    return torch.frombuffer(array.array("Q", [value % 2**64 for value in values]), dtype=torch.int64)
