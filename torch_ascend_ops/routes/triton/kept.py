"""The tokens that the sampler keeps, in four launches: two for its own plan, then the mask, then each row's mass."""

import torch
import triton.language as tl
from torch import Tensor

from ...definition.sampler_settings import Settings
from ...definition.sampling import Kept
from . import launch
from .launch import TILE, kernel, load_tile, store_tile
from .plan import EDGE, INTS, LAST, MIN_P, REALS, ROW_TOP, TEMPERATURE, TICKET, plan_for, weigh
from .race import INFINITY, INVALID_TICKET, with_dense_rows, workers_for
from .weights import mass_of


@kernel
def mark_kept(
    mask: tl.tensor, shares: tl.tensor, workers: tl.int64, ints: tl.tensor, reals: tl.tensor,
    logits: tl.tensor, row_stride: tl.int64, rows: tl.int64, columns: tl.int64,
) -> None:  # fmt: skip
    """A worker takes every `workers`-th tile of a row, and its share is their mass."""
    for job in range(tl.program_id(0), rows * workers, tl.num_programs(0)):
        row, share = job // workers, tl.zeros((), tl.int64)
        last, planned = tl.load(ints + row * INTS + LAST), reals + row * REALS
        top, edge = tl.load(planned + ROW_TOP), tl.load(planned + EDGE)
        temperature, min_p = tl.load(planned + TEMPERATURE), tl.load(planned + MIN_P)
        for start in range(job % workers * TILE, columns, workers * TILE):
            x = load_tile(logits + row * row_stride + start, columns - start, -INFINITY, TILE)
            places = tl.arange(0, TILE).to(tl.float32)
            stays, weights = weigh(x, places, last - start, top, edge, temperature, min_p)
            store_tile(mask + row * columns + start, columns - start, tl.where(stays & (x > -INFINITY), 1.0, 0.0))
            share += mass_of(weights)
        tl.store(shares + job, share)


@kernel
def total_kept(
    masses: tl.tensor, largest: tl.tensor, shares: tl.tensor, workers: tl.int64,
    ints: tl.tensor, reals: tl.tensor, rows: tl.int64,
) -> None:  # fmt: skip
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        mass, ticket = tl.zeros((), tl.int64), tl.load(ints + row * INTS + TICKET)
        for worker in range(workers):
            mass += tl.load(shares + row * workers + worker)
        tl.store(masses + row, tl.where(ticket == INVALID_TICKET, ticket, tl.where(ticket < 0, 0, mass)))
        tl.store(largest + row, tl.load(reals + row * REALS + ROW_TOP))


def kept_tokens(logits: Tensor, settings: Settings) -> Kept:
    """`logits` is not empty."""
    logits = with_dense_rows(logits)
    (rows, columns), workers = logits.shape, workers_for(logits)
    ints, reals, _, _ = plan_for(logits, None, settings)
    mask, largest = logits.new_empty(rows, columns, dtype=torch.bool), logits.new_empty(rows, dtype=torch.float32)
    shares, masses = (logits.new_empty(count, dtype=torch.int64) for count in (rows * workers, rows))
    matrix = logits, logits.stride(0), rows, columns
    launch.run(mark_kept, rows * workers, mask.view(torch.int8), shares, workers, ints, reals, *matrix)
    launch.run(total_kept, rows, masses, largest, shares, workers, ints, reals, rows)
    return Kept(mask, masses, largest)
