"""stateless_trunc_normal_ and stateless_trunc_normal."""

from typing import SupportsFloat

import torch
from torch import Tensor

from ..definition.distributions import TRUNC_NORMAL
from .family import Family
from .seeds import Seed, Sizes

_FAMILY = Family(TRUNC_NORMAL, mean=0.0, std=1.0, a=-2.0, b=2.0)


def stateless_trunc_normal_(
    x: Tensor,
    seed: Seed,
    mean: SupportsFloat = 0.0,
    std: SupportsFloat = 1.0,
    a: SupportsFloat = -2.0,
    b: SupportsFloat = 2.0,
    *,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """Fills `x` with normal values that lie in [a, b], and returns it. The bounds are values, not deviations."""
    return _FAMILY.fill(x, seed, [mean, std, a, b], whole, start)


def stateless_trunc_normal(
    size: Sizes,
    seed: Seed,
    mean: SupportsFloat = 0.0,
    std: SupportsFloat = 1.0,
    a: SupportsFloat = -2.0,
    b: SupportsFloat = 2.0,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """`stateless_trunc_normal_` on a new tensor."""
    return _FAMILY.new(size, seed, [mean, std, a, b], dtype, device, whole, start)


_FAMILY.register(stateless_trunc_normal_, lambda x: lambda: torch.nn.init.trunc_normal_(x), 0.1, 0.3, -1.0, 0.3)
