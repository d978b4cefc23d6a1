"""sample_from_logits, in four launches: survey each part of a row, plan the row, race what stays, and decide."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...core.key import RowKeys
from ...definition.sampler_settings import Settings
from . import launch
from .launch import TILE, kernel, load_tile
from .plan import BLOCK, EDGE, INTS, JITTER, LAST, MIN_P, REALS, ROW_TOP, SEED, TEMPERATURE, TICKET, plan_for, weigh
from .race import INFINITY, best_of, race_tile, ticket_of, with_dense_rows, workers_for
from .survey import FACTS, FLOOR, PART, SHORTLIST, TOP

# The top token has weight 1 and no noise reaches 23, so the winner scores more than this.
_LOSING_SCORE = tl.constexpr(2.0**64 / 24)


@triton.jit
def _race_share(
    ints: tl.tensor, reals: tl.tensor, facts: tl.tensor, shortlists: tl.tensor,
    logits: tl.tensor, columns: tl.tensor, worker: tl.tensor, workers: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """The ticket of every `workers`-th tile of a row. Where a part's shortlist holds all that stay, it alone runs."""
    seed, block, last = tl.load(ints + SEED), tl.load(ints + BLOCK), tl.load(ints + LAST)
    jitter, min_p = tl.load(ints + JITTER).to(tl.int32), tl.load(reals + MIN_P)
    top, edge, temperature = tl.load(reals + ROW_TOP), tl.load(reals + EDGE), tl.load(reals + TEMPERATURE)
    best = ticket_of(tl.full((), _LOSING_SCORE, tl.float32), False, 0)
    for start in range(worker * TILE, columns, workers * TILE):
        token = tl.cast(start, tl.int64)
        part, within = token // PART, token % PART
        is_listed = tl.load(facts + part * FACTS + FLOOR) < edge
        if (tl.load(facts + part * FACTS + TOP) >= edge) & (within < tl.where(is_listed, SHORTLIST, PART)):
            if is_listed:
                level = shortlists + part * 2 * SHORTLIST + within
                x = tl.load(level + tl.arange(0, TILE))
                places = tl.load(level + SHORTLIST + tl.arange(0, TILE))
                token -= within
            else:
                x = load_tile(logits + token, columns - token, -INFINITY, TILE)
                places = tl.arange(0, TILE).to(tl.float32)
            if tl.max(x, 0) >= edge:
                _stays, weights = weigh(x, places, last - token, top, edge, temperature, min_p)
                best = race_tile(best, weights, places.to(tl.int32), token, token, seed, block, jitter)
    return best


@kernel
def race_logits(
    tickets: tl.tensor, workers: tl.int64, ints: tl.tensor, reals: tl.tensor, facts: tl.tensor, shortlists: tl.tensor,
    logits: tl.tensor, row_stride: tl.int64, rows: tl.int64, columns: tl.int64,
) -> None:  # fmt: skip
    parts = (columns + PART - 1) // PART
    for job in range(tl.program_id(0), rows * workers, tl.num_programs(0)):
        row = job // workers
        ticket = tl.load(ints + row * INTS + TICKET)
        if ticket == 0:
            ticket = _race_share(
                ints + row * INTS, reals + row * REALS,
                facts + row * parts * FACTS, shortlists + row * parts * 2 * SHORTLIST,
                logits + row * row_stride, columns, job % workers, workers,
            )  # fmt: skip
        tl.store(tickets + job, ticket)


def sample_from_logits(logits: Tensor, keys: RowKeys, settings: Settings) -> Tensor:
    """The token of each row of `logits`, which is not empty."""
    logits = with_dense_rows(logits)
    (rows, columns), workers, plan = logits.shape, workers_for(logits), plan_for(logits, keys, settings)
    tickets = logits.new_empty(rows, workers, dtype=torch.int64)
    launch.run(race_logits, rows * workers, tickets, workers, *plan, logits, logits.stride(0), rows, columns)
    return best_of(tickets, as_tokens=True)
