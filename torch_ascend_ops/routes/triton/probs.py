"""sample_from_probs, in two launches."""

import torch
import triton.language as tl
from torch import Tensor

from ...core.key import RowKeys
from ...definition.stream import pieces
from . import launch
from .launch import TILE, kernel, load_tile
from .race import (
    INFINITY,
    INVALID_TICKET,
    best_of,
    jitter_of_row,
    key_arguments,
    race_tile,
    with_dense_rows,
    workers_for,
)


@kernel
def race_probs(
    tickets: tl.tensor, ticket_stride: tl.int64, rows: tl.int64, workers: tl.int64,
    probs: tl.tensor, row_stride: tl.int64,
    seeds: tl.tensor, seed_stride: tl.int64, positions: tl.tensor, position_stride: tl.int64,
    last_position: tl.int64, blocks_per_position: tl.int64, vocabulary: tl.int64,
    piece_token: tl.int64, piece_block: tl.int64, begin: tl.int64, end: tl.int64,
) -> None:  # fmt: skip
    """`probs` holds elements `begin` to `end` of a piece. A worker takes every `workers`-th tile of a row."""
    for job in range(tl.program_id(0), rows * workers, tl.num_programs(0)):
        row, worker = job // workers, job % workers
        seed, position = tl.load(seeds + row * seed_stride), tl.load(positions + row * position_stride)
        block = position * blocks_per_position
        jitter = jitter_of_row(seed, block, vocabulary)
        best = tl.where((position < 0) | (position > last_position), INVALID_TICKET, tl.zeros((), tl.int64))
        # Tiles are aligned in the stream, so that none crosses a row of it. A shard's first may be short.
        for tile in range(begin // TILE + worker, (end + TILE - 1) // TILE, workers):
            start = tl.maximum(begin, tile * TILE)
            count = tl.minimum(end, (tile + 1) * TILE) - start
            weights = load_tile(probs + row * row_stride + (start - begin), count, 0.0, TILE)
            if tl.max(tl.where((weights >= 0) & (weights < INFINITY), 0.0, 1.0), 0) > 0:
                best = tl.full((), INVALID_TICKET, tl.int64)
            else:
                places = tl.arange(0, TILE)
                best = race_tile(best, weights, places, piece_token + start, start, seed, block + piece_block, jitter)
        tl.store(tickets + row * ticket_stride + worker, best)


def sample_from_probs(probs: Tensor, keys: RowKeys, first_token: int, vocabulary: int, as_tokens: bool) -> Tensor:
    """The token or the ticket of each row of `probs`, which is not empty and holds the tokens from `first_token`."""
    probs = with_dense_rows(probs)
    rows, workers, end_token = len(probs), workers_for(probs), first_token + probs.shape[1]
    ours = list(pieces(vocabulary, torch.float32, first_token, end_token))
    tickets = torch.empty(rows, len(ours) * workers, dtype=torch.int64, device=probs.device)
    for index, piece in enumerate(ours):
        begin, end = max(first_token, piece.begin), min(end_token, piece.end)
        out = tickets[:, index * workers :], tickets.stride(0), rows, workers
        span = vocabulary, piece.begin, piece.offset // 4, begin - piece.begin, end - piece.begin
        matrix = probs[:, begin - first_token :], probs.stride(0)
        launch.run(race_probs, rows * workers, *out, *matrix, *key_arguments(keys), *span)
    return best_of(tickets, as_tokens)
