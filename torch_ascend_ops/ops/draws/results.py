"""The new tensor that a draw returns."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ... import checks
from ...core import _torch
from ...core.arguments import as_ints, shown
from ...core.memory import plan_empty
from ...errors import InvalidArgumentError
from ..contract import MAX_RANK
from .arguments import Device, Sizes, device_of


def _as_shape_and_dtype(
    op: str, size: Any, dtype: Any, allowed: Sequence[torch.dtype]
) -> tuple[list[int], torch.dtype]:
    shape = as_ints(op, "size", size)
    if len(shape) > MAX_RANK:
        checks.check_rank(shape, 0, MAX_RANK, op=op, name="size")
    if any(extent < 0 for extent in shape):
        raise InvalidArgumentError(op, f"size must not be negative, got {shape}")
    if dtype is None:
        dtype = torch.get_default_dtype() if allowed[0].is_floating_point else allowed[0]
    if not isinstance(dtype, torch.dtype):
        raise InvalidArgumentError(op, f"dtype must be a torch.dtype, such as torch.float32, got {shown(dtype)}")
    if dtype not in allowed:
        checks.check_dtype(dtype, allowed, op=op, name="the result")
    return shape, dtype


def plan_result(
    op: str, dtypes: Sequence[torch.dtype], size: Sizes, dtype: torch.dtype | None, device: Device | None, *inputs: Any
) -> Callable[[], Tensor]:
    """For a plan: `new_result`, with its checks made now."""
    shape, dtype = _as_shape_and_dtype(op, size, dtype, dtypes)
    return plan_empty(shape, dtype, device_of(*inputs) if device is None else device)


def new_result(
    op: str, dtypes: Sequence[torch.dtype], size: Sizes, dtype: torch.dtype | None, device: Device | None, *inputs: Any
) -> Tensor:
    """An empty tensor of one of `dtypes`, by default beside the op's `inputs`. vmap batches it if it batches one."""
    shape, dtype = _as_shape_and_dtype(op, size, dtype, dtypes)
    device = device_of(*inputs) if device is None else device
    if not _torch.may_be_transformed():
        return torch.empty(shape, dtype=dtype, device=device)
    template = torch.zeros(1, device="cpu")
    for each in inputs:
        if isinstance(each, Tensor):
            template = template + each.new_zeros(1, device="cpu")
    return template.new_empty(shape, dtype=dtype, device=torch.get_default_device() if device is None else device)
