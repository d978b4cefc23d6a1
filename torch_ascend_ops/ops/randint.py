"""stateless_randint_ and stateless_randint."""

from collections.abc import Sequence
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from ..arguments import as_int, as_integer
from ..definition.distributions import RANDINT
from .family import Family
from .seeds import Seed, Sizes


class _Integers(Family):
    schema_type = "SymInt"

    def convert(self, op: str, x: Tensor, parameters: Sequence[Any]) -> tuple[None, list[float], list[int]]:
        """The last value goes in place of `high`, which may be 2**63."""
        low, high = parameters
        return None, [], [as_int(op, "low", low), as_int(op, "high - 1", as_integer(op, "high", high) - 1)]


_FAMILY = _Integers(RANDINT, low=None, high=None)


def stateless_randint_(
    x: Tensor,
    seed: Seed,
    low: SupportsIndex,
    high: SupportsIndex,
    *,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """Fills `x` with integers from `low` to `high - 1`, and returns it. They do not depend on its dtype."""
    return _FAMILY.fill(x, seed, [low, high], whole, start)


def stateless_randint(
    size: Sizes,
    seed: Seed,
    low: SupportsIndex,
    high: SupportsIndex,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """`stateless_randint_` on a new tensor."""
    return _FAMILY.new(size, seed, [low, high], dtype, device, whole, start)


_FAMILY.register(stateless_randint_, lambda x: lambda: x.random_(3, 102), 3, 102)
