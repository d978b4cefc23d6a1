"""sample_from_probs and sample_from_logits."""

from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...core import sharding
from ...core.arguments import check_tensor, shown
from ...core.library import DispatchKeys, composite, kernel
from ...core.placement import MESH_SCHEMA, Placement
from ...definition.sampler_settings import Settings
from ...definition.tickets import LAST_TOKEN, NO_TICKET
from ...errors import InvalidArgumentError
from ...routes.choice import route_for
from ...routes.jobs import Job, Kind
from ...routes.shortcuts import try_sample_logits, try_sample_probs
from ..contract import check_memory
from .arguments import (
    KEYS_SCHEMA,
    SETTINGS_SCHEMA,
    Floats,
    Ints,
    as_positions,
    as_seeds,
    as_settings,
    batch_by_rows,
    check_rows,
    check_settings,
    flat_keys,
    flat_rows,
    flat_settings,
    one_a_row,
    see_settings,
    seen_keys,
)

PROBS_OP = "sample_from_probs"


@kernel(f"_tokens_from_probs(Tensor probs, {KEYS_SCHEMA}) -> Tensor", one_a_row)
def _tokens_from_probs(probs: Tensor, seeds: Tensor, positions: Tensor) -> Tensor:
    check_rows(PROBS_OP, "probs", probs, LAST_TOKEN, seeds, positions)
    check_memory(PROBS_OP, "probs", probs)
    keys = seen_keys(PROBS_OP, seeds, positions, probs.shape[1])
    return (
        route_for(PROBS_OP, Job.of(Kind.PROBS, probs), probs.device).sample_probs(probs, keys)
        if len(probs)
        else one_a_row(probs)
    )


batch_by_rows(_tokens_from_probs)


@kernel(f"_tickets_from_shard(Tensor probs, {KEYS_SCHEMA}, {MESH_SCHEMA}) -> Tensor", one_a_row)
def _tickets_from_shard(probs: Tensor, seeds: Tensor, positions: Tensor, *fields: Any) -> Tensor:
    placement = Placement(*fields)
    check_rows(PROBS_OP, "probs", probs.new_empty(1).expand(placement.whole), LAST_TOKEN, seeds, positions)
    check_memory(PROBS_OP, "probs", probs)
    keys = seen_keys(PROBS_OP, seeds, positions, placement.whole[1])
    placement.blocks(PROBS_OP, probs)
    if probs.numel() == 0:
        return probs.new_full(probs.shape[:1], NO_TICKET, dtype=torch.int64)
    first_row, first_token = placement.starts(PROBS_OP, probs.shape)
    ours = keys.rows(slice(first_row, first_row + len(probs)))
    return route_for(PROBS_OP, Job.of(Kind.PROBS, probs), probs.device).probs_tickets(
        probs, ours, first_token, placement.whole[1]
    )


@kernel(f"_tokens_from_tickets(Tensor tickets, {MESH_SCHEMA}) -> Tensor", one_a_row)
def _tokens_from_tickets(tickets: Tensor, *fields: Any) -> Tensor:
    if tickets.dtype != torch.int64 or tickets.dim() != 1:
        raise InvalidArgumentError(PROBS_OP, f"in a graph, tickets must be int64 with one dim, got {shown(tickets)}")
    check_memory(PROBS_OP, "tickets", tickets)
    (first_row,) = Placement(*fields).starts(PROBS_OP, tickets.shape)
    return route_for(PROBS_OP, Job(Kind.PROBS), tickets.device).tokens_of_probs(PROBS_OP, tickets, first_row)


def _sample_sharded(probs: Tensor, seeds: Tensor, positions: Tensor) -> Tensor:
    """Each rank races its own tokens, and the ranks that share a row take the maximum of their tickets."""
    placement = sharding.placement_of(PROBS_OP, "probs", probs)
    own = _tickets_from_shard.op(sharding.local_of(probs), seeds, positions, *placement[:4])
    placements = [
        sharding.pending_max() if dim == 1 else sharding.sharded(0 if dim == 0 else None)
        for dim in placement.shard_dims
    ]
    best = sharding.assemble(own, probs, placements, probs.shape[:1])
    return sharding.assemble(
        _tokens_from_tickets.op(best.to_local(), *placement[:4]), probs, best.placements, best.shape
    )


@composite(f"_sample_from_probs(Tensor probs, {KEYS_SCHEMA}) -> Tensor")
def _sample_from_probs(keys: DispatchKeys, probs: Tensor, seeds: Tensor, positions: Tensor) -> Tensor:
    check_rows(PROBS_OP, "probs", probs, LAST_TOKEN, seeds, positions)
    seeds, positions = sharding.whole_of(seeds), sharding.whole_of(positions)
    if sharding.is_dtensor(probs):
        return _sample_sharded(probs, seeds, positions)
    return _tokens_from_probs(keys, probs.detach(), seeds, positions)


def sample_from_probs(probs: Tensor, seeds: Ints, positions: Ints) -> Tensor:
    """One token for each row of `probs`, which depends only on that row, its seed and its position.

    The weights need not sum to 1. A bad row raises on a CPU, and gives -1 on any other device.
    """
    if not is_dynamo_compiling() and (tokens := try_sample_probs(probs, seeds, positions)) is not None:
        return tokens
    check_tensor(PROBS_OP, "probs", probs)
    if probs.dim() != 2:
        flat = flat_rows(PROBS_OP, "probs", probs)
        return sample_from_probs(flat, *flat_keys(PROBS_OP, probs, seeds, positions)).view(probs.shape[:-1])
    return _sample_from_probs(probs, as_seeds(PROBS_OP, seeds), as_positions(PROBS_OP, positions, probs))


LOGITS_OP = "sample_from_logits"
MAX_LOGITS = 2**24  # so that a row's mass fits int64
_LOGITS_SCHEMA = f"Tensor logits, {KEYS_SCHEMA}, {SETTINGS_SCHEMA}"


def _check_logits(logits: Tensor, seeds: Tensor, positions: Tensor, settings: Settings) -> None:
    check_rows(LOGITS_OP, "logits", logits, MAX_LOGITS, seeds, positions)
    check_settings(LOGITS_OP, logits, settings)


@kernel(f"_logits_tokens({_LOGITS_SCHEMA}) -> Tensor", one_a_row)
def logits_tokens(logits: Tensor, seeds: Tensor, positions: Tensor, *fields: Any) -> Tensor:
    settings = Settings.of(LOGITS_OP, *fields)
    _check_logits(logits, seeds, positions, settings)
    check_memory(LOGITS_OP, "logits", logits)
    keys = seen_keys(LOGITS_OP, seeds, positions, logits.shape[1])
    see_settings(LOGITS_OP, settings)
    return (
        route_for(LOGITS_OP, Job.of(Kind.LOGITS, logits, settings), logits.device).sample_logits(logits, keys, settings)
        if len(logits)
        else one_a_row(logits)
    )


batch_by_rows(logits_tokens)


@composite(f"_sample_logits({_LOGITS_SCHEMA}) -> Tensor")
def sample_logits(
    keys: DispatchKeys,
    logits: Tensor,
    seeds: Tensor,
    positions: Tensor,
    numbers: list[float],
    tensors: list[Tensor | None],
) -> Tensor:
    _check_logits(logits, seeds, positions, Settings.of(LOGITS_OP, numbers, tensors))
    rest = sharding.whole_of(seeds), sharding.whole_of(positions), numbers, list(map(sharding.whole_of, tensors))
    if sharding.is_dtensor(logits):
        return sharding.on_gathered(logits_tokens.op, logits.detach(), *rest)
    return logits_tokens(keys, logits.detach(), *rest)


def sample_from_logits(
    logits: Tensor,
    seeds: Ints,
    positions: Ints,
    temperature: Floats = 1.0,
    top_k: Ints | None = None,
    top_p: Floats | None = None,
    min_p: Floats | None = None,
) -> Tensor:
    """`sample_from_probs` after temperature, top-k, top-p and min-p, in that order. Temperature 0 is greedy.

    Each setting is one number, or one value for each row.
    """
    settings = temperature, top_k, top_p, min_p
    if not is_dynamo_compiling() and (tokens := try_sample_logits(logits, seeds, positions, *settings)) is not None:
        return tokens
    check_tensor(LOGITS_OP, "logits", logits)
    if logits.dim() != 2:
        is_greedy = isinstance(temperature, (int, float)) and temperature == 0
        flat = flat_rows(LOGITS_OP, "logits", logits), *flat_keys(LOGITS_OP, logits, seeds, positions, not is_greedy)
        return sample_from_logits(*flat, *flat_settings(LOGITS_OP, logits, *settings)).view(logits.shape[:-1])
    keys = as_seeds(LOGITS_OP, seeds), as_positions(LOGITS_OP, positions, logits)
    return sample_logits(logits, *keys, *as_settings(LOGITS_OP, logits, *settings))
