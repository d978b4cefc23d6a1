"""The first pass over the logits. For top-k and a narrow top-p it is nearly always the only full one.

A row is split into parts. Each gets its largest logit, and a shortlist: the four largest logits in every lane of its
tiles, with their places. Its *floor* is the largest logit left out, so the shortlist holds all that lie above that.
"""

import triton
import triton.language as tl

from .launch import TILE, kernel, load_tile
from .tickets import INFINITY, first_place

PART = tl.constexpr(39 * 1024)  # a quarter of a row of the stream
SHORTLIST = tl.constexpr(4 * 1024)  # this many logits, then their places
# The facts of a part. Its top is +inf if it holds a NaN. The upper floor is that of the first half of its shortlist.
TOP, PLACE_OF_TOP, UPPER_FLOOR, FLOOR, FACTS = (tl.constexpr(index) for index in range(5))


@triton.jit
def _read(first: tl.tensor, count: tl.tensor, start: tl.tensor) -> tuple[tl.tensor, ...]:
    logits = load_tile(first + start, count - start, -INFINITY, TILE)
    places = (tl.cast(start, tl.int32) + tl.arange(0, TILE)).to(tl.float32)
    return tl.where(logits < INFINITY, logits, INFINITY), places


@triton.jit
def _order(held: tl.tensor, held_places: tl.tensor, new: tl.tensor, new_places: tl.tensor) -> tuple[tl.tensor, ...]:
    """The larger of each lane, then the smaller. Of equals, the one that is held stays."""
    wins = new > held
    larger_places, smaller_places = tl.where(wins, new_places, held_places), tl.where(wins, held_places, new_places)
    return tl.where(wins, new, held), larger_places, tl.where(wins, held, new), smaller_places


@triton.jit
def _store_level(level: tl.tensor, logits: tl.tensor, places: tl.tensor, one: tl.tensor) -> None:
    """The newer compiler copies a loop's result element by element to store it, but not a product. It folds `* 1.0`."""
    tl.store(level + tl.arange(0, TILE), logits * one)
    tl.store(level + SHORTLIST + tl.arange(0, TILE), places * one)


@kernel
def survey(
    facts: tl.tensor, shortlists: tl.tensor, has_shortlists: tl.int64,
    logits: tl.tensor, row_stride: tl.int64, rows: tl.int64, columns: tl.int64,
) -> None:  # fmt: skip
    parts = (columns + PART - 1) // PART
    for job in range(tl.program_id(0), rows * parts, tl.num_programs(0)):
        begin = job % parts * PART
        first, count = logits + job // parts * row_stride + begin, tl.minimum(columns - begin, PART)
        x0, p0 = tl.full((TILE,), -INFINITY, tl.float32), tl.zeros((TILE,), tl.float32)
        if has_shortlists != 0:
            x1, p1, x2, p2, x3, p3, left_out = x0, p0, x0, p0, x0, p0, x0
            for start in range(0, count, TILE):
                x, p = _read(first, count, start)
                x0, p0, x, p = _order(x0, p0, x, p)
                x1, p1, x, p = _order(x1, p1, x, p)
                x2, p2, x, p = _order(x2, p2, x, p)
                x3, p3, x, p = _order(x3, p3, x, p)
                left_out = tl.where(x > left_out, x, left_out)
            shortlist, one = shortlists + job * 2 * SHORTLIST, has_shortlists.to(tl.int32).to(tl.float32)
            _store_level(shortlist, x0, p0, one)
            _store_level(shortlist + TILE, x1, p1, one)
            _store_level(shortlist + 2 * TILE, x2, p2, one)
            _store_level(shortlist + 3 * TILE, x3, p3, one)
            upper_floor, floor = tl.max(x2, 0), tl.max(left_out, 0)
        else:
            for start in range(0, count, TILE):
                x, p = _read(first, count, start)
                x0, p0, x, p = _order(x0, p0, x, p)
            floor = tl.max(x0, 0)
            upper_floor = floor
        top = tl.max(x0, 0)
        tl.store(facts + job * FACTS + TOP, top)
        tl.store(facts + job * FACTS + PLACE_OF_TOP, first_place(x0 == top, p0))
        tl.store(facts + job * FACTS + UPPER_FLOOR, upper_floor)
        tl.store(facts + job * FACTS + FLOOR, floor)
