"""The CPU's quotients for filter_logits and token_logprobs, on a device that divides otherwise.

The repair is a kernel op, so that a compiler cannot rewrite its steps. It has no derivatives.
"""

from typing import Any

import torch
from torch import Tensor

from ...core.arguments import shown
from ...core.library import kernel
from ...definition.division import divide, divide_exponents_
from ...errors import InvalidArgumentError
from ..contract import check_memory
from .arguments import batch_by_rows

_SLAB = 2**24  # elements. The repair takes five times as many in scratch, and a trainer's logits can be far more


def _quotients_like(dividends: Tensor, *arguments: Any) -> Tensor:
    return dividends.new_empty(dividends.shape)


@kernel("_divide_rows(Tensor dividends, Tensor divisors, str op, bool as_exponents) -> Tensor", _quotients_like)
def divide_rows(dividends: Tensor, divisors: Tensor, op: str, as_exponents: bool) -> Tensor:
    """`[B, V]` by `[B, 1]`. Exponents, which come from `exponent_fractions`, take half the launches."""
    are_floats = dividends.dtype == divisors.dtype == torch.float32 and dividends.device == divisors.device
    if not are_floats or dividends.dim() != 2 or divisors.shape != (len(dividends), 1):
        raise InvalidArgumentError(
            op,
            "in a graph, dividends and divisors must be float32 [B, V] and [B, 1] on one device, "
            f"got {shown(dividends)} and {shown(divisors)}",
        )
    check_memory(op, "dividends", dividends)
    check_memory(op, "divisors", divisors)
    if as_exponents:
        return divide_exponents_(dividends.clone(), divisors).contiguous()
    if dividends.numel() <= _SLAB:
        return divide(dividends, divisors).contiguous()
    quotients = _quotients_like(dividends)
    step = max(1, _SLAB // dividends.shape[1])
    for first in range(0, len(dividends), step):
        rows = slice(first, first + step)
        quotients[rows] = divide(dividends[rows], divisors[rows])
    return quotients


batch_by_rows(divide_rows)
