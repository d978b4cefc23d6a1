"""stateless_normal_ and stateless_normal."""

from typing import SupportsFloat

import torch
from torch import Tensor

from ..definition.distributions import NORMAL
from .family import Family
from .seeds import Seed, Sizes

_FAMILY = Family(NORMAL, mean=0.0, std=1.0)


def stateless_normal_(
    x: Tensor,
    seed: Seed,
    mean: SupportsFloat = 0.0,
    std: SupportsFloat = 1.0,
    *,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """Fills `x` with normal values, and returns it. `seed` is one seed, or one for each row."""
    return _FAMILY.fill(x, seed, [mean, std], whole, start)


def stateless_normal(
    size: Sizes,
    seed: Seed,
    mean: SupportsFloat = 0.0,
    std: SupportsFloat = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """`stateless_normal_` on a new tensor."""
    return _FAMILY.new(size, seed, [mean, std], dtype, device, whole, start)


_FAMILY.register(stateless_normal_, lambda x: x.normal_, 0.5, 2.3)
