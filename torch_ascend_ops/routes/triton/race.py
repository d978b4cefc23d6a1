"""The race of whole rows, in two launches. The rows are weights, or logits that a cutoff turns into weights."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...core.row_keys import RowKeys
from ...definition.cutoff import Cutoff
from ...definition.fine_noise import list_noise_pieces
from . import launch
from .cutoff import weigh_kept
from .launch import TILE, kernel, load_tile
from .search import LOWEST_FINITE
from .tickets import (
    INFINITY,
    INVALID_TICKET,
    NO_TICKET,
    choose_best,
    count_workers,
    jitter_of_row,
    race_tile,
    ticket_of,
)
from .words import LANES

# The largest logit has the weight 1 and no noise reaches 23, so the winner scores more than this.
_LOSING_SCORE = tl.constexpr(2.0**64 / 24)


@triton.jit
def _race_given_weights(
    probs: tl.tensor, begin: tl.tensor, end: tl.tensor, piece_token: tl.tensor, worker: tl.tensor, workers: tl.tensor,
    seed: tl.tensor, block: tl.tensor, jitter: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """The ticket of every `workers`-th tile of a row that holds elements `begin` to `end` of a piece."""
    best = tl.full((), NO_TICKET, tl.int64)
    # Tiles are aligned in the stream, so that none crosses a row of it. A shard's first may be short.
    for tile in range(begin // TILE + worker, (end + TILE - 1) // TILE, workers):
        start = tl.maximum(begin, tile * TILE)
        count = tl.minimum(end, (tile + 1) * TILE) - start
        weights = load_tile(probs + (start - begin), count, 0.0, TILE)
        if tl.max(tl.where((weights >= 0) & (weights < INFINITY), 0.0, 1.0), 0) > 0:
            best = tl.full((), INVALID_TICKET, tl.int64)
        else:
            best = race_tile(best, weights, tl.arange(0, TILE), piece_token + start, start, seed, block, jitter)
    return best


@triton.jit
def _overlay_tiles(
    logits: tl.tensor, columns: tl.tensor, first: tl.tensor, step: tl.tensor, lowest: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Lays the tiles that are `step` apart over the one at `first`, until two logits that may stay share a lane.

    Noise costs the same for a whole tile as for one token, and top-k leaves few tokens in each. The results are the
    logits, their places after `first`, and the start of the first tile that was left out.
    """
    tile = load_tile(logits + first, columns - first, -INFINITY, TILE)
    places = tl.arange(0, TILE).to(tl.float32)
    unread = first + step
    end = tl.minimum(columns, (first // LANES + 1) * LANES)  # a race stays within one row of the stream
    for start in range(first + step, tl.where(lowest > LOWEST_FINITE, end, first), step):
        if start == unread:
            later = load_tile(logits + start, columns - start, -INFINITY, TILE)
            fits = tl.max(tl.minimum(tile, later), 0) < lowest
            is_taken = later >= tl.where(fits, lowest, INFINITY)
            later_places = ((unread - first).to(tl.int32) + tl.arange(0, TILE)).to(tl.float32)
            tile = tl.where(is_taken, later, tile)
            places = tl.where(is_taken, later_places, places)
            unread = tl.where(fits, unread + step, unread)
    return tile, places, unread


@triton.jit
def _race_kept_logits(
    logits: tl.tensor, columns: tl.tensor, worker: tl.tensor, workers: tl.tensor,
    seed: tl.tensor, block: tl.tensor, jitter: tl.tensor,
    largest: tl.tensor, temperature: tl.tensor, lowest: tl.tensor, last_tie: tl.tensor, min_weight: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """The ticket of the tokens that stay in every `workers`-th tile of a row."""
    best = ticket_of(tl.full((), _LOSING_SCORE, tl.float32), False, 0)
    step = workers * TILE
    unread = worker * TILE
    for start in range(worker * TILE, columns, step):
        if start == unread:
            token = unread
            tile, places, unread = _overlay_tiles(logits, columns, token, step, lowest)
            if tl.max(tile, 0) >= lowest:
                _stays, weights = weigh_kept(tile, places, last_tie - token, largest, temperature, lowest, min_weight)
                best = race_tile(best, weights, places.to(tl.int32), token, token, seed, block, jitter)
    return best


@kernel
def race(
    tickets: tl.tensor, ticket_stride: tl.int64, rows: tl.int64, workers: tl.int64,
    values: tl.tensor, row_stride: tl.int64,
    seeds: tl.tensor, seed_stride: tl.int64, positions: tl.tensor, position_stride: tl.int64,
    last_position: tl.int64, blocks_per_position: tl.int64, vocabulary: tl.int64,
    piece_token: tl.int64, piece_block: tl.int64, begin: tl.int64, end: tl.int64,
    largests: tl.tensor, temperatures: tl.tensor, lowests: tl.tensor,
    last_ties: tl.tensor, min_weights: tl.tensor, masses: tl.tensor, has_cutoff: tl.constexpr,
) -> None:  # fmt: skip
    """Each of a row's workers writes one ticket. With a cutoff, `values` are whole rows of logits."""
    for job in range(tl.program_id(0), rows * workers, tl.num_programs(0)):
        row, worker = job // workers, job % workers
        seed = tl.load(seeds + row * seed_stride)
        position = tl.load(positions + row * position_stride)
        block = position * blocks_per_position
        if has_cutoff:
            best = tl.load(masses + row)  # which marks a bad row
            temperature, last_tie = tl.load(temperatures + row), tl.load(last_ties + row)
            if (best != NO_TICKET) & (best != INVALID_TICKET):
                best = ticket_of(tl.full((), 1.0, tl.float32), False, last_tie)  # a greedy row's only token
                if temperature > 0:
                    best = _race_kept_logits(
                        values + row * row_stride, end, worker, workers,
                        seed, block, jitter_of_row(seed, block, vocabulary),
                        tl.load(largests + row), temperature, tl.load(lowests + row), last_tie,
                        tl.load(min_weights + row),
                    )  # fmt: skip
        else:
            best = _race_given_weights(
                values + row * row_stride, begin, end, piece_token, worker, workers,
                seed, block + piece_block, jitter_of_row(seed, block, vocabulary),
            )  # fmt: skip
        is_bad_position = (position < 0) | (position > last_position)
        tl.store(tickets + row * ticket_stride + worker, tl.where(is_bad_position, INVALID_TICKET, best))


def race_rows(
    values: Tensor, keys: RowKeys, first_token: int, vocabulary: int, cutoff: Cutoff | None, as_tokens: bool
) -> Tensor:
    """The token or the ticket of each row. `values` has dense rows, which hold the tokens from `first_token`."""
    rows, columns = values.shape
    workers = count_workers(values)
    end_token = first_token + columns
    our_pieces = list_noise_pieces(vocabulary, first_token, end_token)
    tickets = values.new_empty((rows, len(our_pieces) * workers), dtype=torch.int64)
    seeds, positions = keys.seeds, keys.positions
    streams = seeds, seeds.stride(0), positions, positions.stride(0), keys.last_position, keys.increment // 4
    # Without a cutoff the kernel reads none of its fields, so any tensor will do.
    fields = [tickets] * len(Cutoff._fields) if cutoff is None else cutoff.as_tensors()
    for index, piece in enumerate(our_pieces):
        begin, end = max(first_token, piece.begin), min(end_token, piece.end)
        out = tickets[:, index * workers :], tickets.stride(0), rows, workers
        matrix = values[:, begin - first_token :], values.stride(0)
        span = vocabulary, piece.begin, piece.offset // 4, begin - piece.begin, end - piece.begin
        launch.run(race, rows * workers, *out, *matrix, *streams, *span, *fields, cutoff is not None)
    return choose_best(tickets, as_tokens)
