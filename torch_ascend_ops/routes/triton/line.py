"""The fills of the word order `line`.

A box is counted in *units*. Where its runs start on blocks, a unit is a block, and all four of its words are used.
Elsewhere a unit is one element, which draws its whole block.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...core.arguments import signed
from ...core.box import Box, Shard
from ...definition.distributions import RANDINT, Draw
from ...definition.fractions import DIGIT_SEEDS
from . import launch
from .distributions import dropout, normal, randint, trunc_normal, uniform
from .launch import address_as, kernel, load_tile, per_row, store_tile, value_of
from .words import divide, line_words, unzip

_UNITS = tl.constexpr(512)  # in a job
_SECOND_DIGIT_SEED = tl.constexpr(DIGIT_SEEDS[1])
_THIRD_DIGIT_SEED = tl.constexpr(DIGIT_SEEDS[2])
_BOX_DIMS = 3
_MOST_CONSTANTS = 21
_LONGEST_REACH = 2**28  # of a job, in units, so that its words have int32 places
# What a kernel sees of an integer dtype.
_STORED_AS = {torch.bool: torch.int8, torch.uint8: torch.int8, torch.int64: torch.int32}


@triton.jit
def _locate(
    job: tl.tensor, first: tl.tensor, planes: tl.tensor, plane_stride: tl.tensor,
    area: tl.tensor, width: tl.tensor, gap: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """A job's row, its plane, its first unit there and in the whole, and how far each of its units is from that."""
    tiles = (area + _UNITS - 1) // _UNITS
    row = job // tiles // planes
    plane = job // tiles % planes
    start = job % tiles * _UNITS
    places = tl.arange(0, _UNITS)
    # A wide run counts as if it ended within the job, so that the division stays small.
    short_width = tl.minimum(width, _UNITS)
    passed = short_width - tl.minimum(width - start % width, _UNITS)
    later_runs, _ = divide(passed.to(tl.int32) + places, short_width.to(tl.int32))
    unit = first + plane * plane_stride + start + start // width * gap
    return row, plane, start, unit, places + later_runs * gap.to(tl.int32)


@triton.jit
def _m_of(words: tl.tensor) -> tl.tensor:
    return (words & (2**23 - 1)).to(tl.float32) * 2.0**-23


@triton.jit
def _in_order(first: tl.tensor, second: tl.tensor, third: tl.tensor, fourth: tl.tensor) -> tl.tensor:
    """From a vector for each word of the blocks, to one that goes block by block."""
    return tl.interleave(tl.interleave(first, third), tl.interleave(second, fourth))


@triton.jit
def _bernoulli(
    seed: tl.tensor, first_block: tl.tensor, blocks: tl.tensor, p0: tl.tensor, p1: tl.tensor, p2: tl.tensor
) -> tl.tensor:
    """`is_below` of definition/fractions.py. Later digits are drawn only for a tile that has an `m` in p's cell.

    Each word keeps its own gap, because triton-ascend 3.2 cannot compile this loop over interleaved vectors.
    """
    w0, w1, w2, w3 = line_words(seed, first_block, blocks)
    gap0, gap1, gap2, gap3 = p0 - _m_of(w0), p0 - _m_of(w1), p0 - _m_of(w2), p0 - _m_of(w3)
    is_decided = tl.min(tl.abs(gap0 * gap1 * gap2 * gap3), 0) > 0  # no gap but 0 is below 2^-23, so none underflows
    for place in range(tl.where(is_decided, 0, 2)):
        digit_seed = seed ^ tl.where(place == 0, _SECOND_DIGIT_SEED, _THIRD_DIGIT_SEED)
        digit_of_p = tl.where(place == 0, p1, p2)
        v0, v1, v2, v3 = line_words(digit_seed, first_block, blocks)
        gap0 = gap0 * 2.0**23 + digit_of_p - _m_of(v0)
        gap1 = gap1 * 2.0**23 + digit_of_p - _m_of(v1)
        gap2 = gap2 * 2.0**23 + digit_of_p - _m_of(v2)
        gap3 = gap3 * 2.0**23 + digit_of_p - _m_of(v3)
    return tl.where(_in_order(gap0, gap1, gap2, gap3) > 0, 1.0, 0.0)


@triton.jit
def _one_of_four(values: tl.tensor, words: tl.tensor) -> tl.tensor:
    """Of each block's values, that of word `words mod 4`."""
    even, odd = unzip(values)
    v0, v2 = unzip(even)
    v1, v3 = unzip(odd)
    word = (words & 3).to(tl.float32)
    return tl.where(word < 2, tl.where(word < 1, v0, v1), tl.where(word < 3, v2, v3))


@triton.jit
def _store_halves(out: tl.tensor, at: tl.tensor, count: tl.tensor, low: tl.tensor, high: tl.tensor) -> None:
    store_tile(out + 2 * at, 2 * count, tl.interleave(low, high))


@triton.jit
def _finish(
    out: tl.tensor, operand: tl.tensor, at: tl.tensor, count: tl.tensor, values: tl.tensor,
    c0: tl.tensor, c1: tl.tensor, name: tl.constexpr, is_wide: tl.constexpr,
) -> None:  # fmt: skip
    if name == "dropout":
        values = dropout(values, load_tile(operand + at, count, 0.0, values.shape[0]), c0, c1)
    if is_wide:
        whole = values.to(tl.int32)
        _store_halves(out, at, count, whole, whole >> 31)
    else:
        store_tile(out + at, count, values)


@kernel
def fill_reals(
    out: tl.tensor, row_stride: tl.int64, skipped: tl.int64, jobs: tl.int64,
    seeds: tl.tensor, seed_stride: tl.int64, seed: tl.int64,
    first: tl.int64, planes: tl.int64, plane_stride: tl.int64, area: tl.int64, width: tl.int64, gap: tl.int64,
    per_unit: tl.int64, per_plane: tl.int64, operand: tl.tensor,
    c0: tl.float32, c1: tl.float32, c2: tl.float32, c3: tl.float32, c4: tl.float32, c5: tl.float32, c6: tl.float32,
    c7: tl.float32, c8: tl.float32, c9: tl.float32, c10: tl.float32, c11: tl.float32, c12: tl.float32,
    c13: tl.float32, c14: tl.float32, c15: tl.float32, c16: tl.float32, c17: tl.float32, c18: tl.float32,
    c19: tl.float32, c20: tl.float32, name: tl.constexpr, is_wide: tl.constexpr,
) -> None:  # fmt: skip
    """The distribution `name`, with its constants in `c0` to `c20`.

    Triton 3.2 has no tuples for the constants, and would not notice a change in a function that is an argument.
    """
    for job in range(tl.program_id(0), jobs, tl.num_programs(0)):
        row, plane, start, unit, distances = _locate(job, first, planes, plane_stride, area, width, gap)
        element = unit * per_unit
        words = (element & 3).to(tl.int32) + distances * per_unit.to(tl.int32)
        row_seed = value_of(row, seeds, seed_stride, seed)
        if name == "bernoulli":
            values = _bernoulli(row_seed, element >> 2, words >> 2, c0, c1, c2)
        else:
            w0, w1, w2, w3 = line_words(row_seed, element >> 2, words >> 2)
            values = _m_of(_in_order(w0, w1, w2, w3))
        if name == "uniform":
            values = uniform(values, c0, c1, c2, c3)
        elif name == "normal":
            values = normal(values, c0, c1)
        elif name == "trunc_normal":
            values = trunc_normal(
                values, c0, c1, c2, c3, c4, c5, c6, c7, c8, c9, c10, c11, c12, c13, c14, c15, c16, c17, c18, c19, c20
            )
        at = row * row_stride + skipped + plane * per_plane + start * per_unit
        count = per_plane - start * per_unit
        if per_unit > 1:
            _finish(out, operand, at, count, values, c0, c1, name, is_wide)
        else:
            _finish(out, operand, at, count, _one_of_four(values, words), c0, c1, name, is_wide)


@kernel
def fill_integers(
    out: tl.tensor, row_stride: tl.int64, skipped: tl.int64, jobs: tl.int64,
    seeds: tl.tensor, seed_stride: tl.int64, seed: tl.int64,
    first: tl.int64, planes: tl.int64, plane_stride: tl.int64, area: tl.int64, width: tl.int64, gap: tl.int64,
    count_bottom: tl.int64, count_top: tl.int64, low: tl.int64, is_wide: tl.constexpr,
) -> None:  # fmt: skip
    """A block makes one value."""
    for job in range(tl.program_id(0), jobs, tl.num_programs(0)):
        row, plane, start, unit, distances = _locate(job, first, planes, plane_stride, area, width, gap)
        w0, w1, w2, w3 = line_words(value_of(row, seeds, seed_stride, seed), unit, distances)
        bottom, top = randint(w0, w1, w2, w3, count_bottom, count_top, low)
        at = row * row_stride + skipped + plane * area + start
        if is_wide:
            _store_halves(out, at, area - start, bottom, top)
        else:
            store_tile(out + at, area - start, bottom)


def _launch(out: Tensor, skipped: int, seeds: tuple[Tensor, int, float], draw: Draw, box: Box) -> None:
    """`box` goes into each row of `out`, from column `skipped` on."""
    planes, runs, width = (1, 1, *box.sizes)[-_BOX_DIMS:]
    plane_stride, run_stride, _ = (0, 0, *box.strides)[-_BOX_DIMS:]
    gap = run_stride - width if runs > 1 else 0
    if gap * min(runs - 1, _UNITS.value // width + 1) > _LONGEST_REACH:  # then each run becomes a plane
        _launch(out, skipped, seeds, draw, Box(box.first, (*box.sizes[:-1], 1, width), (*box.strides[:-1], 0, 1)))
        return
    if len(box.sizes) > _BOX_DIMS:
        for step, inner in enumerate(box.split_first_dim()):
            _launch(out, skipped + step * inner.numel, seeds, draw, inner)
        return

    runs_start_on_blocks = box.first % 4 == plane_stride % 4 == 0 and (runs == 1 or run_stride % 4 == width % 4 == 0)
    per_unit = 4 if runs_start_on_blocks and draw.distribution is not RANDINT else 1
    units_in_a_run = triton.cdiv(width, per_unit)
    units_in_a_plane = runs * units_in_a_run
    jobs = len(out) * planes * triton.cdiv(units_in_a_plane, _UNITS.value)
    stored = address_as(out, _STORED_AS.get(out.dtype, out.dtype))
    is_wide = out.dtype == torch.int64  # and so stored as two halves
    geometry = (
        box.first // per_unit,
        planes,
        plane_stride // per_unit,
        units_in_a_plane,
        units_in_a_run,
        gap // per_unit,
    )
    shared = stored, out.shape[1], skipped, jobs, *seeds, *geometry
    if draw.distribution is RANDINT:
        *count_digits, low_bottom, low_top = map(int, draw.parameters)
        count = sum(digit << 23 * place for place, digit in enumerate(count_digits))
        low = signed(low_bottom + (low_top << 32))
        launch.run(fill_integers, jobs, *shared, count % 2**48, count >> 48, low, is_wide)
    else:
        constants = [*map(float, draw.parameters), *[0.0] * (_MOST_CONSTANTS - len(draw.parameters))]
        operand = stored if draw.operand is None else draw.operand
        launch.run(
            fill_reals, jobs, *shared, per_unit, runs * width, operand, *constants, draw.distribution.name, is_wide
        )


def fill_line(out: Tensor, seeds: int | Tensor, draw: Draw, shard: Shard | None) -> None:
    """Each row of `out` gets the draw of its seed, or the part of it that `shard` names.

    `out` is a contiguous matrix, and not empty. An operand is contiguous too, and has its dtype.
    """
    unread = torch.empty(1, dtype=torch.int64, device=out.device)
    per_seed = per_row(seeds if isinstance(seeds, Tensor) else signed(seeds), unread)
    _launch(out, 0, per_seed, draw, shard.box if shard else Box.run(0, out.shape[1]))
