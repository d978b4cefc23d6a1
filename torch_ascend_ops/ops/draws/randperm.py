"""stateless_randperm: the order of `n` random integers."""

from typing import Any, SupportsIndex

import torch
from torch import Tensor

from ... import checks
from ...core.arguments import INT64_MAX, IntOrTensor, as_int
from ...core.library import DispatchKeys, composite, kernel
from ...definition.distributions import INTEGER_DTYPES, RANDINT
from ...errors import InvalidArgumentError
from ...routes.choice import route_for
from ...routes.jobs import Job, Kind
from ..contract import check_memory, check_operand
from .arguments import Device, as_key, source_of
from .kernel import fill
from .results import new_result

OP = "stateless_randperm"


@kernel("_order(Tensor values) -> Tensor", lambda values: values.new_empty(values.shape))
def _order(values: Tensor) -> Tensor:
    check_operand(OP, "values", values, [torch.int64])
    check_memory(OP, "values", values)
    return (
        route_for(OP, Job.of(Kind.ORDER, values), values.device).order(values).contiguous()
        if values.numel()
        else values.clone()
    )


_order.vmap(lambda info, in_dims, values: (_order.op(values.movedim(in_dims[0], 0)), 0))


def stateless_randperm(
    n: SupportsIndex, seed: IntOrTensor, *, dtype: torch.dtype = torch.int64, device: Device | None = None
) -> Tensor:
    """The integers from 0 to `n - 1`, in an order that depends only on `n` and `seed`.

    Args:
        n: How many.
        seed: One 64-bit integer: an int, or an int64 tensor of one element.
        dtype: int64, int32, int16, int8 or uint8. It must hold `n - 1`.
        device: By default that of a tensor seed, or else torch's default device.

    Returns:
        A tensor of shape `[n]`.

    Example:
        >>> ao.stateless_randperm(5, seed=0)
        tensor([3, 0, 4, 1, 2])
    """
    count = as_int(OP, "n", n)
    key = as_key(OP, seed, 0, ())
    checks.check_dtype(dtype, INTEGER_DTYPES, op=OP, name="the result")
    if count < 0 or (dtype != torch.int64 and count - 1 > torch.iinfo(dtype).max):
        raise InvalidArgumentError(OP, f"n must be from 0 to {torch.iinfo(dtype).max + 1} for {dtype}, got {count}")
    sort_keys = new_result(OP, [torch.int64], [count], torch.int64, device, seed)
    fill(sort_keys, None, source_of(RANDINT.name, key, ints=[0, INT64_MAX]))
    return _order.op(sort_keys).to(dtype)


@composite(f"{OP}(SymInt n, Tensor seed, *, ScalarType? dtype=None, Device? device=None) -> Tensor")
def _public(
    dispatch_keys: DispatchKeys, n: int, seed: Tensor, *, dtype: torch.dtype | None = None, device: Any = None
) -> Tensor:
    return stateless_randperm(n, seed, dtype=dtype or torch.int64, device=device)
