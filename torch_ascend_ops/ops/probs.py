"""sample_from_probs."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import sharding
from ..arguments import check_tensor, shown
from ..definition.stream import DTYPES
from ..definition.tickets import LAST_TOKEN, NO_TICKET
from ..errors import InvalidArgumentError
from ..layout import LAYOUT_SCHEMA, Layout
from ..library import Keys, composite, kernel
from ..routes.base import Job, Kind
from ..routes.choice import route_for
from ..routes.shortcuts import try_sample_probs
from . import leading, rows, samples
from .contract import check_memory
from .info import OPS, OpInfo
from .tokens import KEYS_SCHEMA, batch_by_rows, check_rows, one_a_row, seen_keys

OP = "sample_from_probs"
_JOB = Job(Kind.PROBS)


@kernel(f"_tokens_from_probs(Tensor probs, {KEYS_SCHEMA}) -> Tensor", one_a_row)
def _tokens_from_probs(probs: Tensor, seeds: Tensor, positions: Tensor) -> Tensor:
    check_rows(OP, "probs", probs, LAST_TOKEN, seeds, positions)
    check_memory(OP, "probs", probs)
    keys = seen_keys(OP, seeds, positions, probs.shape[1])
    return route_for(OP, _JOB, probs.device).sample_probs(probs, keys) if len(probs) else one_a_row(probs)


batch_by_rows(_tokens_from_probs)


@kernel(f"_tickets_from_shard(Tensor probs, {KEYS_SCHEMA}, {LAYOUT_SCHEMA}) -> Tensor", one_a_row)
def _tickets_from_shard(probs: Tensor, seeds: Tensor, positions: Tensor, *fields: Any) -> Tensor:
    layout = Layout(*fields)
    check_rows(OP, "probs", probs.new_empty(1).expand(layout.whole), LAST_TOKEN, seeds, positions)
    check_memory(OP, "probs", probs)
    keys = seen_keys(OP, seeds, positions, layout.whole[1])
    layout.blocks(OP, probs)
    if probs.numel() == 0:
        return probs.new_full(probs.shape[:1], NO_TICKET, dtype=torch.int64)
    first_row, first_token = layout.starts(OP, probs.shape)
    ours = keys.rows(slice(first_row, first_row + len(probs)))
    return route_for(OP, _JOB, probs.device).probs_tickets(probs, ours, first_token, layout.whole[1])


@kernel(f"_tokens_from_tickets(Tensor tickets, {LAYOUT_SCHEMA}) -> Tensor", one_a_row)
def _tokens_from_tickets(tickets: Tensor, *fields: Any) -> Tensor:
    if tickets.dtype != torch.int64 or tickets.dim() != 1:
        raise InvalidArgumentError(OP, f"in a graph, tickets must be int64 with one dim, got {shown(tickets)}")
    check_memory(OP, "tickets", tickets)
    (first_row,) = Layout(*fields).starts(OP, tickets.shape)
    return route_for(OP, _JOB, tickets.device).tokens_of_probs(OP, tickets, first_row)


def _sample_sharded(probs: Tensor, seeds: Tensor, positions: Tensor) -> Tensor:
    """Each rank races its own tokens, and the ranks that share a row take the maximum of their tickets."""
    layout = sharding.layout_of(OP, "probs", probs)
    own = _tickets_from_shard.op(sharding.local_of(probs), seeds, positions, *layout[:4])
    placements = [
        sharding.pending_max() if dim == 1 else sharding.sharded(0 if dim == 0 else None) for dim in layout.shard_dims
    ]
    best = sharding.assemble(own, probs, placements, probs.shape[:1])
    return sharding.assemble(_tokens_from_tickets.op(best.to_local(), *layout[:4]), probs, best.placements, best.shape)


@composite(f"_sample_from_probs(Tensor probs, {KEYS_SCHEMA}) -> Tensor")
def _sample_from_probs(keys: Keys, probs: Tensor, seeds: Tensor, positions: Tensor) -> Tensor:
    check_rows(OP, "probs", probs, LAST_TOKEN, seeds, positions)
    seeds, positions = sharding.whole_of(seeds), sharding.whole_of(positions)
    if sharding.is_dtensor(probs):
        return _sample_sharded(probs, seeds, positions)
    return _tokens_from_probs(keys, probs.detach(), seeds, positions)


def sample_from_probs(probs: Tensor, seeds: rows.Ints, positions: rows.Ints) -> Tensor:
    """One token for each row of `probs`, which depends only on that row, its seed and its position.

    The weights need not sum to 1. A bad row raises on a CPU, and gives -1 on any other device.
    """
    if not is_dynamo_compiling() and (tokens := try_sample_probs(probs, seeds, positions)) is not None:
        return tokens
    check_tensor(OP, "probs", probs)
    if probs.dim() != 2:
        flat = leading.flat_rows(OP, "probs", probs)
        return sample_from_probs(flat, *leading.flat_keys(OP, probs, seeds, positions)).view(probs.shape[:-1])
    return _sample_from_probs(probs, rows.as_seeds(OP, seeds), rows.as_positions(OP, positions, probs))


def _samples(device: torch.device) -> Iterator[tuple[Any, ...]]:
    for weights in samples.weights():
        yield weights.to(device), torch.arange(len(weights)).to(device), 3
    yield samples.lightest_winner().to(device), [samples.SMALLEST_SEED], 0


OPS.append(
    OpInfo(
        sample_from_probs,
        _samples,
        lambda chip: DTYPES,
        lambda x: (lambda: sample_from_probs(x, range(len(x)), 0), lambda: torch.multinomial(x, 1)),
        (_JOB,),
    )
)
