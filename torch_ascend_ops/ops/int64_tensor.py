"""Python ints as int64 tensors, also under torch.compile."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..library import LIBRARY
from ..transfers import CPU, int64_on


def _fake(values: Sequence[int], device: torch.device) -> Tensor:
    return torch.empty(len(values), dtype=torch.int64, device=device)


LIBRARY.define("_int64_tensor(SymInt[] values, Device device) -> Tensor", tags=(torch.Tag.pt2_compliant_tag,))
LIBRARY.impl("_int64_tensor", int64_on, "CompositeExplicitAutograd")
torch.library.register_fake("ascend::_int64_tensor", _fake, lib=LIBRARY)


def int64_tensor(values: Sequence[int], device: torch.device = CPU) -> Tensor:
    """An op of our own when compiled: inductor would wrap a seed to 64 bits in C++, where 2**64 overflows."""
    return (torch.ops.ascend._int64_tensor if torch.compiler.is_compiling() else int64_on)(values, device)
