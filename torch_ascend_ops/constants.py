"""Python ints as int64 tensors, also under torch.compile."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .library import LIBRARY

CPU = torch.device("cpu")


def _create(values: Sequence[int], device: torch.device) -> Tensor:
    if len(values) == 1:  # unlike torch.tensor, this does not sync, and a graph can capture it
        return torch.full((1,), values[0], dtype=torch.int64, device=device)
    return torch.tensor(values, dtype=torch.int64, device=device)


def _fake(values: Sequence[int], device: torch.device) -> Tensor:
    return torch.empty(len(values), dtype=torch.int64, device=device)


LIBRARY.define("_int64_tensor(SymInt[] values, Device device) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
LIBRARY.impl("_int64_tensor", _create, "CompositeExplicitAutograd")
torch.library.register_fake("ascend::_int64_tensor", _fake, lib=LIBRARY)


def int64_tensor(values: Sequence[int], device: torch.device = CPU) -> Tensor:
    """An op of our own when compiled: inductor would wrap a seed to 64 bits in C++, where 2**64 overflows."""
    return (torch.ops.ascend._int64_tensor if torch.compiler.is_compiling() else _create)(values, device)
