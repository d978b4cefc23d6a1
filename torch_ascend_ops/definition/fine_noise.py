"""The samplers' noise: the stream's smallest values, spread evenly over the cells that they were rounded from.

The stream stops at 2**-24, which would leave a very light token no chance. docs/sampling.md has the formula.
"""

import functools

import torch
from torch import Tensor

from ..core.box import Box, Shard
from .division import divide_moderate_
from .stream import ROUND, Piece, pieces

CELL = 2.0**-24
COARSE_BELOW = 2.0**-12
GROUP = 128  # tokens that share their place in the cell, so that a kernel can rule them out together
PLACES = 2**22
GOLDEN_STEP = 2_592_223  # PLACES over the golden ratio


@functools.lru_cache(256)
def list_noise_pieces(total: int, begin: int, end: int) -> tuple[Piece, ...]:
    """The pieces of a fill of `total` values of noise that hold any of those from `begin` to `end`."""
    return tuple(pieces(total, torch.float32, begin, end))


def after(total: int) -> tuple[Shard, int]:
    """The two values that follow a fill of `total` elements, as a shard and the offset to add for it."""
    rounds, rest = divmod(total, ROUND)
    return Shard(Box.run(rest, 2), rest + 2), 4 * rounds


def steps_of(groups: Tensor) -> Tensor:
    """How far each group's place lies from the row's, less 2. Each step is exact."""
    return ((groups * GOLDEN_STEP & (PLACES - 1)).float() + (0.5 - 2 * PLACES)) * (1 / PLACES)


def steps_for(box: Box, device: torch.device) -> Tensor:
    """`steps_of` for each element of `box`."""
    if len(box.sizes) > 1:
        return steps_of(box.global_index(torch.arange(box.numel, device=device)) // GROUP)
    steps = steps_of(torch.arange(box.first // GROUP, (box.end - 1) // GROUP + 1, device=device))
    return steps[:, None].expand(-1, GROUP).reshape(-1)[box.first % GROUP :][: box.numel]


def places(following: Tensor, steps: Tensor) -> Tensor:
    """Uniform in (0, 1). The last dim of `following` has the two values after the noise."""
    first, second = following[..., :1], following[..., 1:]
    share = divide_moderate_(first.clone(), first + second)
    return ((share + 2) + steps).frac_()  # adding 2 rounds to a multiple of 1 / PLACES


def spread(noise: Tensor, place: Tensor) -> Tensor:
    """Moves each coarse value to its place in its cell."""
    # The lowest cell reaches down to 0, because the stream clamps there.
    fine = torch.where(noise < 1.5 * CELL, place * (1.5 * CELL), noise + (place - 0.5) * CELL)
    return torch.where(noise < COARSE_BELOW, fine, noise)
