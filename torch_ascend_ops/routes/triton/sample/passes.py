"""Passes over a row, which count or weigh the tokens that make a cut. They skip the parts that have none.

Where min-p comes first, it nearly always keeps a prefix of the ranking, which an edge describes. But a weight's last
bit is not monotonic, so it may also take a few tokens above that edge, up to a *ragged top*. Otherwise that is -inf.
"""

import triton
import triton.language as tl

from ....definition import sampling
from ..launch import load_tile
from ..weights import mass_of, weights_of
from .notes import PART, part_tops_in
from .primitives import INFINITY, drop_unless, largest, reaches, total_of, zero_unless
from .ranks import cut_above, makes_cut, unpack
from .scores import exponents_of

_ROUGH_TILE = tl.constexpr(4096)
_EXACT_TILE = tl.constexpr(2048)  # the most that mass_of takes
MASS_OF_TOP = tl.constexpr(2.0**sampling.MASS_BITS)


@triton.jit
def apply_min_p(logits: tl.tensor, top: tl.tensor, temperature: tl.tensor, min_p: tl.tensor) -> tl.tensor:
    return drop_unless(reaches(weights_of(logits, top, temperature), min_p), logits)


@triton.jit
def _part_reaches(notes: tl.tensor, columns: tl.tensor, token: tl.tensor, edge: tl.tensor) -> tl.tensor:
    return tl.load(part_tops_in(notes, columns) + token // PART) >= edge


@triton.jit
def _add_up_tiles(
    logits: tl.tensor, columns: tl.tensor, notes: tl.tensor, top: tl.tensor, temperature: tl.tensor,
    min_p: tl.tensor, cut: tl.tensor, by_weight: tl.constexpr, is_ragged: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    size: tl.constexpr = _EXACT_TILE if is_ragged else _ROUGH_TILE
    early_edge, late_edge, end = unpack(cut)
    end = tl.minimum(end, columns)
    sums = tl.full((size,), top * 0.0, tl.float32)  # constant zeros would stay on chip for the whole kernel
    # The tile that holds `end` takes two steps, one for each edge.
    early_steps = (end + (size - 1)) // size
    late_steps = tl.where(end < columns, (columns + (size - 1)) // size - end // size, 0)
    for step in range(early_steps + late_steps):
        is_early = step < early_steps
        tile = tl.where(is_early, step, step - early_steps + end // size)
        start = tl.where(is_early, tile * size, tl.maximum(tile * size, end))
        stop = tl.minimum((tile + 1) * size, tl.where(is_early, end, columns))
        edge = tl.where(is_early, early_edge, late_edge)
        if _part_reaches(notes, columns, start, edge):
            some = load_tile(logits + start, stop - start, -INFINITY, size)
            if is_ragged:
                some = apply_min_p(some, top, temperature, min_p)
            more = sums + (tl.exp(exponents_of(some, top, temperature)) if by_weight else 1.0)
            sums = tl.where(reaches(some, edge), more, sums)
    return total_of(sums)


@triton.jit
def add_up(
    logits: tl.tensor, columns: tl.tensor, notes: tl.tensor, top: tl.tensor, temperature: tl.tensor,
    min_p: tl.tensor, ragged_top: tl.tensor, cut: tl.tensor, by_weight: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """How many tokens make the cut, or their rough weight, which uses the device's own exp."""
    if cut < cut_above(ragged_top):
        total = _add_up_tiles(logits, columns, notes, top, temperature, min_p, cut, by_weight, True)
    else:
        total = _add_up_tiles(logits, columns, notes, top, temperature, min_p, cut, by_weight, False)
    return total


@triton.jit
def add_up_masses(
    logits: tl.tensor, columns: tl.tensor, notes: tl.tensor, top: tl.tensor, temperature: tl.tensor,
    min_p: tl.tensor, edge: tl.tensor, cut: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The exact mass of the tokens that reach `edge` and `min_p`, and of those among them that make the cut."""
    total = tl.zeros((), tl.int64)
    above = tl.zeros((), tl.int64)
    for start in range(0, columns, _EXACT_TILE):
        if _part_reaches(notes, columns, start, edge):
            some = load_tile(logits + start, columns - start, -INFINITY, _EXACT_TILE)
            weights = weights_of(drop_unless(reaches(some, edge), some), top, temperature)
            weights = zero_unless(reaches(weights, min_p), weights)
            tokens = (tl.arange(0, _EXACT_TILE) + start).to(tl.float32)
            total += mass_of(weights)
            above += mass_of(zero_unless(makes_cut(some, tokens, cut), weights))
    return total, above


@triton.jit
def find_min_p_edge(
    logits: tl.tensor, columns: tl.tensor, notes: tl.tensor, top: tl.tensor, temperature: tl.tensor,
    min_p: tl.tensor, floor: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The least logit from `floor` up that min-p keeps, and the ragged top."""
    edge = top
    ragged_top = tl.full((), -INFINITY, tl.float32)
    for start in range(0, columns, _EXACT_TILE):
        if _part_reaches(notes, columns, start, floor):
            some = load_tile(logits + start, columns - start, -INFINITY, _EXACT_TILE)
            is_kept = reaches(weights_of(some, top, temperature), min_p)
            least_kept = largest(tl.where(is_kept, some * -1.0, -INFINITY)) * -1.0
            largest_removed = largest(tl.where(is_kept, -INFINITY, some))
            edge = tl.where(least_kept < edge, least_kept, edge)
            ragged_top = tl.where(largest_removed > ragged_top, largest_removed, ragged_top)
    edge = tl.where(edge > floor, edge, floor)
    return edge, tl.where(ragged_top >= edge, ragged_top, -INFINITY)


@triton.jit
def nucleus_of(total: tl.tensor, top_p: tl.tensor) -> tl.tensor:
    """Top-p keeps a token if the mass above it is less than this."""
    nucleus = tl.maximum((top_p * total.to(tl.float32)).to(tl.int64), 1)
    return tl.where(top_p < 1, nucleus, total + 1)
