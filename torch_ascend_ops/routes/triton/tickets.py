"""Tickets: the race in one tile, and the choice among a row's tickets. See docs/sampling.md."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...definition import fine_noise
from ...definition import tickets as definition
from . import launch
from .distributions import exponential
from .division import divide_moderate, repair
from .launch import TILE, kernel
from .words import words_in_row

NO_TICKET = tl.constexpr(definition.NO_TICKET)
INVALID_TICKET = tl.constexpr(definition.INVALID_TICKET)
LAST_TOKEN = tl.constexpr(definition.LAST_TOKEN)
INFINITY = tl.constexpr(float("inf"))
FEW = tl.constexpr(64)  # the length of a vector for one or two values: only the vector unit has a logarithm
_CELL, _COARSE_BELOW = tl.constexpr(fine_noise.CELL), tl.constexpr(fine_noise.COARSE_BELOW)
_PLACES, _GOLDEN_STEP = tl.constexpr(fine_noise.PLACES), tl.constexpr(fine_noise.GOLDEN_STEP)
_ULP_OF_TICKET = tl.constexpr(definition.LAST_TOKEN + 1)  # what the next larger score adds to a ticket
_JOBS_PER_PROGRAM = 4


@triton.jit
def jitter_of_row(seed: tl.tensor, first_block: tl.tensor, vocabulary: tl.tensor) -> tl.tensor:
    """The row's place in the cells of the fine noise. The two values after the row take turns in a short vector."""
    zero = tl.zeros((), tl.int32)
    odd = tl.arange(0, FEW) & 1
    a_word = words_in_row(seed, first_block, vocabulary, zero)
    b_word = words_in_row(seed, first_block, vocabulary + 1, zero)
    noise = exponential(a_word + (b_word - a_word) * odd, -1.0)
    is_a = odd.to(tl.float32) < 1
    a, b = tl.where(is_a, noise, 0.0), tl.where(is_a, 0.0, noise)
    share = divide_moderate(a, tl.max(a, 0) + tl.max(b, 0))
    return tl.max(share * _PLACES + 2.0**23, 0).to(tl.int32) - 2**23


@triton.jit
def ticket_of(score: tl.tensor, is_large: tl.tensor, token: tl.tensor) -> tl.tensor:
    rank = score.to(tl.int32, bitcast=True).to(tl.int64) + tl.where(is_large, 128 << 23, 0)
    return (rank << 31) + (LAST_TOKEN - token)


@triton.jit
def first_place(chosen: tl.tensor, places: tl.tensor) -> tl.tensor:
    """Not argmax, whose rule for ties is the device's. `places` are floats."""
    return tl.min(tl.where(chosen, places, 2.0**24), 0)


@triton.jit
def race_tile(
    best: tl.tensor, weights: tl.tensor, places: tl.tensor, token: tl.tensor, element: tl.tensor,
    seed: tl.tensor, first_block: tl.tensor, row_jitter: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """The better of `best` and the ticket of tokens `token + places`, whose noise is at `element + places`."""
    heaviest = tl.max(weights, 0)
    if heaviest > 0:
        is_large = heaviest >= 2.0**16
        scaled = weights * tl.where(is_large, 2.0**-64, 2.0**64)
        groups = (token.to(tl.int32) + places) >> 7
        jitter = (((row_jitter + groups * _GOLDEN_STEP) & (_PLACES - 1)).to(tl.float32) + 0.5) * (1 / _PLACES)
        # All noise is well above this bound, so a tile of light tokens needs none.
        if ticket_of(tl.max(tl.div_rn(scaled, jitter * _CELL), 0), is_large, token) > best:
            noise = exponential(words_in_row(seed, first_block, element, places), -1.0)
            fine = tl.where(noise < _COARSE_BELOW, noise + (jitter - 0.5) * _CELL, noise)
            fine = tl.where(noise < 1.5 * _CELL, jitter * (1.5 * _CELL), fine)
            rough_scores = tl.div_rn(scaled, fine)
            # They may be 1 ulp off. Few tiles come that near to winning, and only those are repaired.
            if ticket_of(tl.max(rough_scores, 0), is_large, token) + _ULP_OF_TICKET > best:
                scores = repair(rough_scores, scaled, fine)
                top = tl.max(scores, 0)
                winner = token + first_place(scores == top, places.to(tl.float32)).to(tl.int32)
                best = tl.maximum(best, ticket_of(top, is_large, winner))
    return best


@kernel
def decide(out: tl.tensor, tickets: tl.tensor, rows: tl.int64, workers: tl.int64, as_tokens: tl.int64) -> None:
    """Takes the best of each row's `workers` tickets."""
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        best = tl.zeros((), tl.int64)
        for worker in range(workers):
            best = tl.maximum(best, tl.load(tickets + row * workers + worker))
        token = tl.where((best == NO_TICKET) | (best == INVALID_TICKET), -1, LAST_TOKEN - (best & LAST_TOKEN))
        tl.store(out + row, tl.where(as_tokens != 0, token, best))


def count_workers(matrix: Tensor) -> int:
    """How many jobs share a row's tiles, so that a small batch uses every core and an odd one ends evenly."""
    rows, columns = matrix.shape
    programs = launch.programs_on(matrix.device)
    return min(-(-_JOBS_PER_PROGRAM * programs // rows), programs, -(-columns // TILE.value))


def choose_best(tickets: Tensor, as_tokens: bool) -> Tensor:
    """Each row's largest ticket, or its token, which is -1 where it has none."""
    rows, workers = tickets.shape
    out = torch.empty(rows, dtype=torch.int64, device=tickets.device)
    launch.run(decide, rows, out, tickets, rows, workers, int(as_tokens))
    return out
