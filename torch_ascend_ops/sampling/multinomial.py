"""multinomial, without replacement."""

from typing import Any, SupportsIndex

import torch
from torch import Tensor

from .. import checks, sharding
from ..arguments import IntOrTensor, as_int, check_tensor
from ..errors import InvalidArgumentError
from ..library import LIBRARY, Keys, batch_first, composite, kernel
from ..ops.exponential import KEY_SCHEMA, Key, as_key, fill_checked, new_result
from .plain import are_valid
from .tickets import (
    FAULTS_OF_WEIGHTS,
    INVALID_TICKET,
    LAST_TOKEN,
    NO_TICKET,
    decide,
    is_large,
    scores_of,
    tickets_of,
    tokens_of,
)
from .tokens import check_vocabulary

OP = "multinomial"


def _indices_like(probs: Tensor, noise: Tensor, count: int) -> Tensor:
    return probs.new_empty((*probs.shape[:-1], count), dtype=torch.int64)


@kernel("_best_tokens(Tensor probs, Tensor noise, SymInt count) -> Tensor", _indices_like)
def _best_tokens(probs: Tensor, noise: Tensor, count: int) -> Tensor:
    weights = probs.float()
    large = is_large(weights)
    # No two tickets are equal, so topk has no tie to break in a way of its own.
    tickets = tickets_of(scores_of(weights, noise, large), large, torch.arange(probs.shape[-1], device=probs.device))
    best = tickets.topk(count).values.contiguous()
    last = torch.where(are_valid(weights), best[..., -1], INVALID_TICKET)
    too_few = f"has fewer than num_samples={count} positive weights, and none is drawn twice"
    complete = decide(OP, "probs", last.reshape(-1), FAULTS_OF_WEIGHTS | {NO_TICKET: too_few}) >= 0
    return torch.where(complete.view(*last.shape, 1), tokens_of(best), -1)


@torch.library.register_vmap(_best_tokens.op, lib=LIBRARY)
def _best_tokens_batched(
    info: Any, in_dims: tuple[int | None, ...], probs: Tensor, noise: Tensor, count: int
) -> tuple[Tensor, int]:
    batched = [batch_first(each, dim, info.batch_size) for each, dim in zip((probs, noise), in_dims)]
    return _best_tokens.op(*batched, count), 0


@composite(f"_multinomial(Tensor probs, SymInt num_samples, {KEY_SCHEMA}) -> Tensor")
def _multinomial(keys: Keys, probs: Tensor, count: int, *key: Any) -> Tensor:
    checks.check_rank(probs, 1, 2, op=OP, name="probs")
    check_vocabulary(OP, "probs", probs, LAST_TOKEN)
    if not 1 <= count <= probs.shape[-1]:
        raise InvalidArgumentError(
            OP, f"num_samples must be from 1 to the {probs.shape[-1]} weights of a row, got {count}"
        )
    if sharding.is_dtensor(probs):
        return sharding.on_gathered(_multinomial, probs.detach(), count, *key)
    noise = new_result(OP, probs.shape, torch.float32, probs.device, Key(*key))
    return _best_tokens(keys, probs.detach(), fill_checked(OP, keys, noise, *Key(*key), 1.0), count)


def multinomial(probs: Tensor, num_samples: SupportsIndex, seed: IntOrTensor, offset: IntOrTensor = 0) -> Tensor:
    """`num_samples` distinct indices for each row of weights, in the order drawn.

    One fill covers all of `probs`. A bad row raises on a CPU, and gives -1 on any other device.
    """
    check_tensor(OP, "probs", probs)
    return _multinomial(probs, as_int(OP, "num_samples", num_samples), *as_key(OP, seed, offset))
