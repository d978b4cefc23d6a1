"""A fill in torch ops for the word order `line`, where block `b` holds words `4 b` to `4 b + 3`."""

import math

import torch
from torch import Tensor

from ..core.box import Box
from ..core.key import Key
from .distributions import Draw
from .fractions import key_for_digit
from .philox import TensorPhilox


def values_per_block(draw: Draw) -> int:
    return 4 // draw.distribution.words_per_value


def _words(key: Key, blocks: Tensor) -> Tensor:
    """The four words of each of the numbered blocks, for one of the key's seeds after another."""
    seeds = key.seed_or_tensor
    if isinstance(seeds, Tensor) and len(seeds) > 1:
        seeds, blocks = (each.reshape(-1) for each in torch.broadcast_tensors(seeds[:, None], blocks))
    return torch.stack(TensorPhilox(seeds, len(blocks), blocks.device)(blocks, 0, 0), -1)


def _run_starts(box: Box, unit: int, device: torch.device) -> Tensor:
    """Where each run of the box's last dim starts, counted in `unit`s, which must divide the strides."""
    starts = torch.full((1,), box.first // unit, dtype=torch.int64, device=device)
    for size, stride in zip(box.sizes[:-1], box.strides):
        steps = torch.arange(size, device=device) * (stride // unit)
        starts = (starts[:, None] + steps).view(-1)
    return starts


def _values(draw: Draw, key: Key, box: Box, device: torch.device) -> Tensor:
    """The values as [seed, run of the box's last dim, place in the run]. Whole blocks are drawn, and then cut."""
    per_block = values_per_block(draw)
    length = box.sizes[-1]
    # If every run starts at the same place in its block, the host can do the dividing.
    is_aligned = all(stride % per_block == 0 for stride in box.strides[:-1])
    starts = _run_starts(box, per_block if is_aligned else 1, device)
    first_blocks = starts if is_aligned else starts // per_block
    most_skipped = box.first % per_block if is_aligned else per_block - 1
    blocks_in_a_run = math.ceil((most_skipped + length) / per_block)
    blocks = (first_blocks[:, None] + torch.arange(blocks_in_a_run, device=device)).view(-1)

    values = draw.transform_words(lambda place: _words(key_for_digit(key, place), blocks))
    values = values.view(-1, len(starts), blocks_in_a_run * per_block)
    if is_aligned:
        return values[..., most_skipped : most_skipped + length]
    places = (starts & per_block - 1)[:, None] + torch.arange(length, device=device)
    return values.gather(2, places.expand(len(values), -1, -1))


def fill_rows(out: Tensor, draw: Draw, key: Key, box: Box) -> None:
    """`out` is a contiguous matrix and not empty, with a row for each of the key's seeds. The draw has no operand."""
    # One thread is fastest when its buffers stay in cache. A device wants few launches.
    most_blocks = 2**14 if out.is_cpu and torch.get_num_threads() == 1 else 2**17
    length = box.sizes[-1]
    per_block = values_per_block(draw)
    elements_at_once = most_blocks * length // math.ceil((length + per_block - 1) / per_block)
    rows_at_once = max(elements_at_once // box.numel, 1)
    for first in range(0, len(out), rows_at_once):
        rows = slice(first, first + rows_at_once)
        row_keys = key.rows(rows) if key.is_per_row else key
        for begin in range(0, box.numel, elements_at_once):
            for local, part in box.parts(begin, min(begin + elements_at_once, box.numel)):
                values = _values(draw, row_keys, part, out.device)
                out[rows, local : local + part.numel].view(values.shape).copy_(values)
