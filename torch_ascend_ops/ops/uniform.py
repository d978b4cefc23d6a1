"""stateless_uniform_ and stateless_uniform."""

from typing import SupportsFloat

import torch
from torch import Tensor

from ..definition.distributions import UNIFORM
from .family import Family
from .seeds import Seed, Sizes

_FAMILY = Family(UNIFORM, low=0.0, high=1.0)


def stateless_uniform_(
    x: Tensor,
    seed: Seed,
    low: SupportsFloat = 0.0,
    high: SupportsFloat = 1.0,
    *,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """Fills `x` with uniform values in [low, high), and returns it. `seed` is one seed, or one for each row."""
    return _FAMILY.fill(x, seed, [low, high], whole, start)


def stateless_uniform(
    size: Sizes,
    seed: Seed,
    low: SupportsFloat = 0.0,
    high: SupportsFloat = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """`stateless_uniform_` on a new tensor."""
    return _FAMILY.new(size, seed, [low, high], dtype, device, whole, start)


_FAMILY.register(stateless_uniform_, lambda x: x.uniform_, -0.3, 0.7)
