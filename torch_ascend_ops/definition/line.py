"""A fill in torch ops for the layout `line`, where block `b` holds words `4 b` to `4 b + 3`."""

import math

import torch
from torch import Tensor

from ..core.box import Box
from ..core.key import Key
from .distributions import Draw, Words
from .philox import TensorPhilox


def values_per_block(draw: Draw) -> int:
    return 1 if draw.distribution.words is Words.BLOCKS else 4


def _values(draw: Draw, seeds: int | Tensor, box: Box, device: torch.device) -> Tensor:
    """For each seed and each run of the box's last dim, the run's values."""
    per_block, (*outer, length) = values_per_block(draw), box.sizes
    # If every run starts at the same place in its block, the host can do the dividing.
    is_aligned = all(stride % per_block == 0 for stride in box.strides[:-1])
    unit, skipped = (per_block, box.first % per_block) if is_aligned else (1, per_block - 1)
    starts = torch.full((1,), box.first // unit, dtype=torch.int64, device=device)
    for size, stride in zip(outer, box.strides):
        starts = (starts[:, None] + torch.arange(size, device=device) * (stride // unit)).view(-1)
    first_blocks = starts if is_aligned else starts // per_block
    counters = (first_blocks[:, None] + torch.arange(math.ceil((skipped + length) / per_block), device=device)).view(-1)
    rows = len(seeds) if isinstance(seeds, Tensor) else 1
    if isinstance(seeds, Tensor) and rows > 1:
        seeds, counters = (each.reshape(-1) for each in torch.broadcast_tensors(seeds[:, None], counters))
    m = torch.stack(
        [(words & 2**23 - 1).float() for words in TensorPhilox(seeds, len(counters), device)(counters, 0, 0)], -1
    )
    values = draw.distribution.transform(m.mul_(2.0**-23), *draw.parameters).view(rows, len(starts), -1)
    if is_aligned:
        return values[..., skipped : skipped + length]
    places = (starts & per_block - 1)[:, None] + torch.arange(length, device=device)
    return values.gather(2, places.expand(rows, -1, -1))


def fill_rows(out: Tensor, draw: Draw, seeds: int | Tensor, box: Box) -> None:
    """`out` is contiguous and not empty, with a row for each seed. The draw has no operand."""
    # One thread is fastest when its buffers stay in cache. A device wants few launches.
    most_blocks = 2**14 if out.is_cpu and torch.get_num_threads() == 1 else 2**17
    length, per_block = box.sizes[-1], values_per_block(draw)
    step = most_blocks * length // math.ceil((length + per_block - 1) / per_block)  # elements
    rows_at_once = max(step // box.numel, 1)
    for first in range(0, len(out), rows_at_once):
        rows = slice(first, first + rows_at_once)
        for begin in range(0, box.numel, step):
            for local, part in box.parts(begin, min(begin + step, box.numel)):
                values = _values(draw, seeds[rows] if isinstance(seeds, Tensor) else seeds, part, out.device)
                out[rows, local : local + part.numel].view(values.shape).copy_(values)


def fill(out: Tensor, draw: Draw, key: Key, box: Box) -> None:
    """`out` is flat, and the key has one seed."""
    fill_rows(out[None], draw, key.seed if key.seed_tensor is None else key.seed_tensor, box)
