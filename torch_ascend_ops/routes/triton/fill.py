"""The fill: of whole rounds, which uses all four words of a block, and of a box, which draws its own elements only."""

import torch
import triton.language as tl
from torch import Tensor

from ...core.arguments import signed
from ...core.box import Box, Shard
from ...definition.distributions import Draw, exponential_scale
from ...definition.stream import pieces
from . import launch
from .distributions import exponential
from .launch import TILE, kernel, per_row, store_tile, value_of
from .words import LANES, ROUND, block_words, divide, first_block_of, words_at

_BOX_DIMS = 3


@kernel
def fill_rounds(
    out: tl.tensor, out_stride: tl.int64, rows: tl.int64,
    seeds: tl.tensor, seed_stride: tl.int64, seed: tl.int64,
    offsets: tl.tensor, offset_stride: tl.int64, offset: tl.int64,
    scale: tl.float32, count: tl.int64, tiles: tl.int64,
) -> None:  # fmt: skip
    """Each row gets the first `count` elements of its stream. A job is a tile of lanes, in a round's four rows."""
    for job in range(tl.program_id(0), rows * tiles, tl.num_programs(0)):
        row, tile = job // tiles, job % tiles
        rounds, lane = tile * TILE // LANES, tile * TILE % LANES
        block = first_block_of(offset + value_of(row, offsets, offset_stride, offset * 0)) + rounds
        lanes = lane.to(tl.int32) + tl.arange(0, TILE)
        w0, w1, w2, w3 = block_words(value_of(row, seeds, seed_stride, seed), block, lanes)
        start = rounds * ROUND + lane
        first, left = out + row * out_stride + start, count - start
        store_tile(first, left, exponential(w0, scale))
        if left > LANES:
            store_tile(first + LANES, left - LANES, exponential(w1, scale))
        if left > 2 * LANES:
            store_tile(first + 2 * LANES, left - 2 * LANES, exponential(w2, scale))
        if left > 3 * LANES:
            store_tile(first + 3 * LANES, left - 3 * LANES, exponential(w3, scale))


@kernel
def fill_box(
    out: tl.tensor, out_stride: tl.int64, rows: tl.int64,
    seeds: tl.tensor, seed_stride: tl.int64, seed: tl.int64,
    offsets: tl.tensor, offset_stride: tl.int64, offset: tl.int64,
    scale: tl.float32, first: tl.int64,
    planes: tl.int64, runs: tl.int64, width: tl.int64, plane_stride: tl.int64, run_stride: tl.int64,
) -> None:  # fmt: skip
    """Each row gets a box of its stream. A job is a tile of a plane, which may span many narrow runs."""
    area = runs * width
    tiles = (area + TILE - 1) // TILE
    for job in range(tl.program_id(0), rows * planes * tiles, tl.num_programs(0)):
        row, plane, start = job // tiles // planes, job // tiles % planes, job % tiles * TILE
        later_runs, columns = divide((start % width).to(tl.int32) + tl.arange(0, TILE), width.to(tl.int32))
        first_run = first + plane * plane_stride + start // width * run_stride
        elements = first_run.to(tl.int32) + later_runs * run_stride.to(tl.int32) + columns
        block = first_block_of(offset + value_of(row, offsets, offset_stride, offset * 0))
        words = words_at(value_of(row, seeds, seed_stride, seed), block, elements)
        store_tile(out + row * out_stride + plane * area + start, area - start, exponential(words, scale))


def _fill_piece(out: Tensor, box: Box, keys: tuple[Tensor | float, ...], offset: int, scale: float) -> None:
    """The columns of `out` start with `box`, whose indices count from the start of its piece."""
    rows, to_round = len(out), -box.first % ROUND.value
    if len(box.sizes) > _BOX_DIMS:
        for step in range(box.sizes[0]):
            inner = Box(box.first + step * box.strides[0], box.sizes[1:], box.strides[1:])
            _fill_piece(out[:, step * inner.numel :], inner, keys, offset, scale)
    elif len(box.sizes) == 1 and to_round == 0:
        rounds, rest = divmod(box.numel, ROUND.value)
        tiles = -(-(rounds * LANES.value + min(rest, LANES.value)) // TILE.value)
        offset = signed(offset + box.first // ROUND.value * 4)
        launch.run(fill_rounds, rows * tiles, out, out.stride(0), rows, *keys, offset, scale, box.numel, tiles)
    elif len(box.sizes) == 1 and box.numel >= to_round + ROUND.value:
        _fill_piece(out, Box.run(box.first, to_round), keys, offset, scale)
        _fill_piece(out[:, to_round:], Box.run(box.first + to_round, box.numel - to_round), keys, offset, scale)
    else:
        planes, runs, width = (1, 1, *box.sizes)[-_BOX_DIMS:]
        layout = box.first, planes, runs, width, *(0, 0, *box.strides)[-_BOX_DIMS:-1]
        jobs = rows * planes * -(-runs * width // TILE.value)
        launch.run(fill_box, jobs, out, out.stride(0), rows, *keys, signed(offset), scale, *layout)


def fill(
    out: Tensor, seeds: int | Tensor, offset: int, offsets: Tensor | None, draw: Draw, shard: Shard | None = None
) -> None:
    """Each row of `out` gets the stream of its seed at `offset + offsets`, or the part of it that `shard` names.

    `out` is a matrix with dense rows, and not empty. A tensor of keys has one value, or one for each row.
    """
    unread = torch.empty(1, dtype=torch.int64, device=out.device)
    seeds = seeds if isinstance(seeds, Tensor) else signed(seeds)
    keys = *per_row(seeds, unread), *per_row(0 if offsets is None else offsets, unread)[:2]
    box, total = shard or Shard.whole(out.shape[1])
    scale = exponential_scale(*draw.parameters)
    for piece in pieces(total, out.dtype, box.first, box.end):
        for local, part in box.parts(box.count_before(piece.begin), box.count_before(piece.end)):
            part = part._replace(first=part.first - piece.begin)
            _fill_piece(out[:, local:], part, keys, offset + piece.offset, scale)
