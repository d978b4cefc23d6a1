"""The new tensor that a draw returns."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ... import checks
from ...core import _torch
from ...core.arguments import as_ints, shown
from ...core.memory import plan_empty
from ...errors import InvalidArgumentError
from ..contract import MAX_RANK
from ..plans import Plan, Plans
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


class Results:
    """Makes the results of the op `op`, which gives `dtypes`."""

    def __init__(self, op: str, dtypes: Sequence[torch.dtype]) -> None:
        self._op = op
        self._dtypes = dtypes
        self._plans = Plans(self._plan)

    def _plan(self, *arguments: Any) -> Plan:
        *inputs, size, dtype, device, _default_dtype = arguments
        shape, dtype = _as_shape_and_dtype(self._op, size, dtype, self._dtypes)
        return plan_empty(shape, dtype, device_of(*inputs) if device is None else device)

    def empty(self, size: Sizes, dtype: torch.dtype | None, device: Device | None, *inputs: Any) -> Tensor:
        """By default it is beside those of the op's `inputs` that are tensors. vmap batches it if it batches one."""
        if not is_dynamo_compiling():
            result = self._plans.try_run(inputs, (size, dtype, device, torch.get_default_dtype()))
            if result is not None:
                return result
        shape, dtype = _as_shape_and_dtype(self._op, size, dtype, self._dtypes)
        device = device_of(*inputs) if device is None else device
        if not _torch.may_be_transformed():
            return torch.empty(shape, dtype=dtype, device=device)
        template = torch.zeros(1, device="cpu")
        for each in inputs:
            if isinstance(each, Tensor):
                template = template + each.new_zeros(1, device="cpu")
        return template.new_empty(shape, dtype=dtype, device=torch.get_default_device() if device is None else device)
