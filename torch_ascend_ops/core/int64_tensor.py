"""Python ints as int64 tensors, also under torch.compile."""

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
