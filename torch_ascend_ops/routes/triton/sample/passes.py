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
from .primitives import INFINITY, larger, largest, smaller, total_of
from .ranks import makes_cut, unpack
from .scores import exponents_of

_TILE = tl.constexpr(4096)
_EXACT_TILE = tl.constexpr(2048)  # the most that mass_of takes
MASS_OF_TOP = tl.constexpr(2.0**sampling.MASS_BITS)


@triton.jit
def apply_min_p(logits: tl.tensor, top: tl.tensor, temperature: tl.tensor, min_p: tl.tensor) -> tl.tensor:
    return tl.where(weights_of(logits, top, temperature) >= min_p, logits, -INFINITY)


@triton.jit
def _part_reaches(notes: tl.tensor, columns: tl.tensor, token: tl.tensor, edge: tl.tensor) -> tl.tensor:
    return tl.load(part_tops_in(notes, columns) + token // PART) >= edge


@triton.jit
def add_up(
    logits: tl.tensor, columns: tl.tensor, notes: tl.tensor, top: tl.tensor, temperature: tl.tensor,
    min_p: tl.tensor, ragged_top: tl.tensor, cut: tl.tensor, by_weight: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """How many tokens make the cut, or their rough weight, which uses the device's own exp."""
    early_edge, late_edge, end = unpack(cut)
    end = tl.minimum(end, columns)
    sums = tl.zeros((_TILE,), tl.float32)
    # The tile that holds `end` takes two steps, one for each edge.
    early_steps = (end + (_TILE - 1)) // _TILE
    late_steps = tl.where(end < columns, (columns + (_TILE - 1)) // _TILE - end // _TILE, 0)
    for step in range(early_steps + late_steps):
        is_early = step < early_steps
        tile = tl.where(is_early, step, step - early_steps + end // _TILE).to(tl.int32)
        start = tl.where(is_early, tile * _TILE, tl.maximum(tile * _TILE, end))
        stop = tl.minimum((tile + 1) * _TILE, tl.where(is_early, end, columns))
        edge = tl.where(is_early, early_edge, late_edge)
        if _part_reaches(notes, columns, start, edge):
            some = load_tile(logits + start, stop - start, -INFINITY, _TILE)
            if edge <= ragged_top:
                some = apply_min_p(some, top, temperature, min_p)
            if by_weight:
                sums += tl.where(some >= edge, tl.exp(exponents_of(some, top, temperature)), 0.0)
            else:
                sums += tl.where(some >= edge, 1.0, 0.0)
    return total_of(sums)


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
            weights = weights_of(tl.where(some >= edge, some, -INFINITY), top, temperature)
            weights = tl.where(weights >= min_p, weights, 0.0)
            tokens = (tl.arange(0, _EXACT_TILE) + start).to(tl.float32)
            total += mass_of(weights)
            above += mass_of(tl.where(makes_cut(some, tokens, cut), weights, 0.0))
    return total, above


@triton.jit
def find_min_p_edge(
    logits: tl.tensor, columns: tl.tensor, notes: tl.tensor, top: tl.tensor, temperature: tl.tensor,
    min_p: tl.tensor, floor: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The least logit from `floor` up that min-p keeps, and the ragged top."""
    least_kept = tl.full((_EXACT_TILE,), INFINITY, tl.float32)
    largest_removed = tl.full((_EXACT_TILE,), -INFINITY, tl.float32)
    for start in range(0, columns, _EXACT_TILE):
        if _part_reaches(notes, columns, start, floor):
            some = load_tile(logits + start, columns - start, -INFINITY, _EXACT_TILE)
            is_kept = weights_of(some, top, temperature) >= min_p
            least_kept = smaller(least_kept, tl.where(is_kept, some, INFINITY))
            largest_removed = larger(largest_removed, tl.where(is_kept, -INFINITY, some))
    edge = largest(least_kept * -1.0) * -1.0
    edge = tl.where(edge > floor, edge, floor)
    ragged_top = largest(largest_removed)
    return edge, tl.where(ragged_top >= edge, ragged_top, -INFINITY)


@triton.jit
def nucleus_of(total: tl.tensor, top_p: tl.tensor) -> tl.tensor:
    """Top-p keeps a token if the mass above it is less than this."""
    nucleus = tl.maximum((top_p * total.to(tl.float32)).to(tl.int64), 1)
    return tl.where(top_p < 1, nucleus, total + 1)
