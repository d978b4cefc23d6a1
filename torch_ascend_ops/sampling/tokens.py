"""sample_from_probs and sample_from_logits."""

from collections.abc import Callable, Iterable
from typing import Any, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

from .. import checks, sharding
from ..arguments import check_tensor
from ..backends import aclnn, cpu
from ..backends.choice import is_native
from ..backends.fill import noise_rows
from ..errors import InvalidArgumentError
from ..library import LIBRARY, Kernel, Keys, batch_first, composite, kernel
from ..ops.contract import check_operand
from ..stream import DTYPES
from . import plain, rows
from .tickets import FAULTS_OF_LOGITS, FAULTS_OF_WEIGHTS, INVALID_TICKET, LAST_TOKEN, NO_TICKET, decide

PROBS_OP = "sample_from_probs"
LOGITS_OP = "sample_from_logits"
MAX_LOGITS = 2**24  # so that a row's mass fits int64

Ints = SupportsIndex | Iterable[SupportsIndex | None] | Tensor
Floats = SupportsFloat | Iterable[SupportsFloat | None] | Tensor

_ROWS_SCHEMA = "Tensor seeds, Tensor positions"
_LOGITS_SCHEMA = f"Tensor logits, {_ROWS_SCHEMA}, Tensor temperature, Tensor? top_k, Tensor? top_p"


def check_vocabulary(op: str, name: str, matrix: Tensor, limit: int) -> None:
    check_operand(op, name, matrix, DTYPES)
    if not 1 <= matrix.shape[-1] <= limit:
        problem = "nothing to choose" if matrix.shape[-1] == 0 else "too many tokens"
        raise InvalidArgumentError(op, f"{name} has {problem}: a row must have 1 to {limit}, got {matrix.shape[-1]}")


def _check(op: str, name: str, matrix: Tensor, limit: int, **per_row: Tensor | None) -> None:
    if matrix.dim() != 2:
        checks.check_rank(matrix, 2, 2, op=op, name=f"{name}, which is [batch, vocabulary],")
    check_vocabulary(op, name, matrix, limit)
    for each, values in per_row.items():
        rows.check_one_a_row(op, each, values, matrix)


def _in_torch(tickets: Callable[..., Tensor], matrix: Tensor, *per_row: Tensor | None) -> Tensor:
    """An accelerator takes the whole batch at once. A CPU takes a row at a time, which needs little memory."""
    if not matrix.is_cpu:
        return tickets(matrix, *per_row)
    arguments = (matrix, *per_row)
    return torch.cat(
        [tickets(*(None if each is None else each[row : row + 1] for each in arguments)) for row in range(len(matrix))]
    )


def _probs_tickets(probs: Tensor, seeds: Tensor, positions: Tensor, first_token: int, vocabulary: int) -> Tensor:
    if probs.numel() == 0:
        return probs.new_full(probs.shape[:1], NO_TICKET, dtype=torch.int64)
    if probs.is_cpu and is_native():
        return cpu.probs_tickets(probs, seeds, positions, first_token, vocabulary)

    def tickets(probs: Tensor, seeds: Tensor, positions: Tensor) -> Tensor:
        return plain.race(probs, noise_rows(PROBS_OP, probs, seeds, positions, first_token, vocabulary), first_token)

    return _in_torch(tickets, probs, seeds, positions)


def _void_bad_rows(tickets: Tensor, good: Tensor | None) -> Tensor:
    return tickets if good is None else torch.where(good, tickets, INVALID_TICKET)


def _one_a_row(matrix: Tensor, *arguments: Any) -> Tensor:
    return matrix.new_empty(matrix.shape[:1], dtype=torch.int64)


@kernel(f"_tokens_from_probs(Tensor probs, {_ROWS_SCHEMA}) -> Tensor", _one_a_row)
def _tokens_from_probs(probs: Tensor, seeds: Tensor, positions: Tensor) -> Tensor:
    good = rows.check_limits(PROBS_OP, [(rows.position_limit(probs.shape[1]), positions)])
    tickets = _probs_tickets(probs, seeds, positions, 0, probs.shape[1])
    return decide(PROBS_OP, "probs", _void_bad_rows(tickets, good), FAULTS_OF_WEIGHTS)


@kernel(f"_tickets_from_shard(Tensor probs, {_ROWS_SCHEMA}, {sharding.LAYOUT_SCHEMA}) -> Tensor", _one_a_row)
def _tickets_from_shard(probs: Tensor, seeds: Tensor, positions: Tensor, *fields: Any) -> Tensor:
    layout = sharding.Layout(*fields)
    first_row, first_token = layout.starts(PROBS_OP, probs.shape)
    ours, vocabulary = slice(first_row, first_row + len(probs)), layout.whole[1]
    good = rows.check_limits(PROBS_OP, [(rows.position_limit(vocabulary), positions)])
    tickets = _probs_tickets(probs, seeds[ours], positions[ours], first_token, vocabulary)
    return _void_bad_rows(tickets, None if good is None else good[ours])


@kernel(f"_tokens_from_tickets(Tensor tickets, {sharding.LAYOUT_SCHEMA}) -> Tensor", _one_a_row)
def _tokens_from_tickets(tickets: Tensor, *fields: Any) -> Tensor:
    first_row, _ = sharding.Layout(*fields).starts(PROBS_OP, tickets.shape)
    return decide(PROBS_OP, "probs", tickets, FAULTS_OF_WEIGHTS, first_row)


def _sample_sharded(probs: Tensor, seeds: Tensor, positions: Tensor) -> Tensor:
    """Each rank races its own tokens, and the ranks that share a row take the maximum of their tickets."""
    layout = sharding.layout_of(PROBS_OP, "probs", probs)
    own = _tickets_from_shard.op(sharding.local_of(probs), seeds, positions, *layout)
    placements = [
        sharding.pending_max() if dim == 1 else sharding.sharded(0 if dim == 0 else None) for dim in layout.shard_dims
    ]
    best = sharding.assemble(own, probs, placements, probs.shape[:1])
    return sharding.assemble(_tokens_from_tickets.op(best.to_local(), *layout), probs, best.placements, best.shape)


@composite(f"_sample_from_probs(Tensor probs, {_ROWS_SCHEMA}) -> Tensor")
def _sample_from_probs(keys: Keys, probs: Tensor, seeds: Tensor, positions: Tensor) -> Tensor:
    _check(PROBS_OP, "probs", probs, LAST_TOKEN, seeds=seeds, positions=positions)
    seeds, positions = sharding.whole_of(seeds), sharding.whole_of(positions)
    if sharding.is_dtensor(probs):
        return _sample_sharded(probs, seeds, positions)
    return _tokens_from_probs(keys, probs.detach(), seeds, positions)


def _plain_logits_tickets(logits: Tensor, seeds: Tensor, positions: Tensor, *settings: Any) -> Tensor:
    noise = noise_rows(LOGITS_OP, logits, seeds, positions, 0, logits.shape[1])
    names = ("temperature", "top_k", "top_p")
    here: list[Any] = [
        None if each is None else aclnn.upload(LOGITS_OP, name, each, logits.device)
        for name, each in zip(names, settings)
    ]
    return plain.logits_tickets(logits, noise, *here)


@kernel(f"_tokens_from_logits({_LOGITS_SCHEMA}) -> Tensor", _one_a_row)
def _tokens_from_logits(logits: Tensor, seeds: Tensor, *limited: Any) -> Tensor:
    limits = rows.position_limit(logits.shape[1]), rows.TEMPERATURE, rows.TOP_K, rows.TOP_P
    good = rows.check_limits(LOGITS_OP, zip(limits, limited))
    if len(logits) == 0:
        return _one_a_row(logits)
    if logits.is_cpu and is_native():
        tickets = cpu.logits_tickets(logits, seeds, *limited)
    else:
        tickets = _in_torch(_plain_logits_tickets, logits, seeds, *limited)
    return decide(LOGITS_OP, "logits", _void_bad_rows(tickets, good), FAULTS_OF_LOGITS)


def _register_vmap(sampler: Kernel) -> None:
    """A batch of batches is one longer batch."""

    def rule(info: Any, in_dims: tuple[int | None, ...], *arguments: Tensor | None) -> tuple[Tensor, int]:
        stacked = [
            None if each is None else batch_first(each, dim, info.batch_size) for each, dim in zip(arguments, in_dims)
        ]
        tokens = sampler.op(*(None if each is None else each.flatten(0, 1) for each in stacked))
        return tokens.view_as(stacked[1]), 0

    torch.library.register_vmap(sampler.op, rule, lib=LIBRARY)


_register_vmap(_tokens_from_probs)
_register_vmap(_tokens_from_logits)


@composite(f"_sample_from_logits({_LOGITS_SCHEMA}) -> Tensor")
def _sample_from_logits(keys: Keys, logits: Tensor, *per_row: Tensor | None) -> Tensor:
    _check(
        LOGITS_OP,
        "logits",
        logits,
        MAX_LOGITS,
        **dict(zip(("seeds", "positions", "temperature", "top_k", "top_p"), per_row)),
    )
    if sharding.is_dtensor(logits):
        return sharding.on_gathered(_tokens_from_logits.op, logits.detach(), *per_row)
    return _tokens_from_logits(keys, logits.detach(), *map(sharding.whole_of, per_row))


def sample_from_probs(probs: Tensor, seeds: Ints, positions: Ints) -> Tensor:
    """One token for each row of `probs`, which depends only on that row, its seed and its position.

    The weights need not sum to 1. A bad row raises on a CPU, and gives -1 on any other device.
    """
    check_tensor(PROBS_OP, "probs", probs)
    return _sample_from_probs(probs, rows.as_seeds(PROBS_OP, seeds), rows.as_positions(PROBS_OP, positions, probs))


def sample_from_logits(
    logits: Tensor,
    seeds: Ints,
    positions: Ints,
    temperature: Floats = 1.0,
    top_k: Ints | None = None,
    top_p: Floats | None = None,
) -> Tensor:
    """`sample_from_probs` after temperature, top-k and top-p, in that order. Temperature 0 is greedy.

    Each setting is one number, or one value for each row.
    """
    check_tensor(LOGITS_OP, "logits", logits)
    return _sample_from_logits(
        logits,
        rows.as_seeds(LOGITS_OP, seeds),
        rows.as_positions(LOGITS_OP, positions, logits),
        rows.as_floats(LOGITS_OP, rows.TEMPERATURE, temperature, logits),
        rows.as_top_k(LOGITS_OP, top_k, logits),
        None if top_p is None else rows.as_floats(LOGITS_OP, rows.TOP_P, top_p, logits),
    )
