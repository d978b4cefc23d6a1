"""multinomial."""

from typing import Any, SupportsIndex

import torch
from torch import Tensor

from ... import checks
from ...core import sharding
from ...core.arguments import IntOrTensor, as_int, check_tensor
from ...core.key import KEY_SCHEMA, Key
from ...core.library import DispatchKeys, Kernel, composite, kernel
from ...core.placement import UNSHARDED
from ...definition.distributions import RANDINT
from ...definition.replacement import DRAW_BITS
from ...definition.tickets import LAST_TOKEN
from ...errors import InvalidArgumentError
from ...routes.choice import route_for
from ...routes.jobs import Job, Kind
from ..contract import check_memory
from ..draws.arguments import Seed, as_key, source_of
from ..draws.fold_in import fold_in
from ..draws.kernel import run_fill
from .arguments import check_vocabulary

OP = "multinomial"


def check_count(probs: Tensor, count: int) -> None:
    check_vocabulary(OP, "probs", probs, LAST_TOKEN)
    if not 1 <= count <= probs.shape[-1]:
        raise InvalidArgumentError(
            OP, f"num_samples must be from 1 to the {probs.shape[-1]} weights of a row, got {count}"
        )


def _check(probs: Tensor, count: int, key: Key, replacement: bool) -> None:
    checks.check_rank(probs, 1, 2, op=OP, name="probs")
    check_count(probs, 1 if replacement else count)
    if count < 1:
        raise InvalidArgumentError(OP, f"num_samples must be at least 1, got {count}")
    key.check(probs.device, probs.shape[:-1])


def indices_like(probs: Tensor, count: int, *key: Any) -> Tensor:
    return probs.new_empty((*probs.shape[:-1], count), dtype=torch.int64)


def _seen_key(probs: Tensor, count: int, key: Key, replacement: bool) -> Key:
    _check(probs, count, key, replacement)
    check_memory(OP, "probs", probs)
    key.check_storage()
    return key.read_host_values(probs.device)


@kernel(f"_top_tokens(Tensor probs, SymInt count, {KEY_SCHEMA}) -> Tensor", indices_like)
def _top_tokens(probs: Tensor, count: int, *fields: Any) -> Tensor:
    key = _seen_key(probs, count, Key(OP, *fields), replacement=False)
    return (
        route_for(OP, Job.of(Kind.TOP_TOKENS, probs), probs.device).top_tokens(probs, key, count)
        if len(probs)
        else indices_like(probs, count)
    )


@kernel(f"_replaced_tokens(Tensor probs, SymInt count, {KEY_SCHEMA}) -> Tensor", indices_like)
def _replaced_tokens(probs: Tensor, count: int, *fields: Any) -> Tensor:
    key, draws = _seen_key(probs, count, Key(OP, *fields), replacement=True), indices_like(probs, count)
    if len(probs) == 0:
        return draws
    # Integers take no offset, so it goes into the seed.
    offset = key.offset if key.offset_tensor is None else key.offset_tensor + key.offset
    seed = fold_in(key.seed if key.seed_tensor is None else key.seed_tensor, OP, offset)
    source = source_of(RANDINT.name, as_key(OP, seed, 0, draws.shape), ints=[0, 2**DRAW_BITS - 1])
    run_fill(draws, None, source, UNSHARDED)
    route = route_for(OP, Job.of(Kind.WITH_REPLACEMENT, probs), probs.device)
    return route.replaced_tokens(OP, torch.atleast_2d(probs), draws.view(-1, count)).view(draws.shape)


_top_tokens.vmap_by_loop()
_replaced_tokens.vmap_by_loop()


def _sample(keys: DispatchKeys, sampler: Kernel, probs: Tensor, count: int, fields: tuple[Any, ...]) -> Tensor:
    _check(probs, count, Key(OP, *fields), sampler is _replaced_tokens)
    if sharding.is_dtensor(probs):
        return sharding.on_gathered(sampler.op, probs.detach(), count, *fields)
    return sampler(keys, probs.detach(), count, *map(sharding.whole_of, fields))


@composite(f"_multinomial(Tensor probs, SymInt num_samples, {KEY_SCHEMA}) -> Tensor")
def _multinomial(keys: DispatchKeys, probs: Tensor, count: int, *fields: Any) -> Tensor:
    return _sample(keys, _top_tokens, probs, count, fields)


@composite(f"_multinomial_with_replacement(Tensor probs, SymInt num_samples, {KEY_SCHEMA}) -> Tensor")
def _with_replacement(keys: DispatchKeys, probs: Tensor, count: int, *fields: Any) -> Tensor:
    return _sample(keys, _replaced_tokens, probs, count, fields)


def multinomial(
    probs: Tensor, num_samples: SupportsIndex, seed: Seed, offset: IntOrTensor = 0, *, replacement: bool = False
) -> Tensor:
    """`num_samples` indices for each row of weights, in the order drawn. They are distinct unless `replacement`.

    `seed` is one seed, or one for each row. A bad row raises on a CPU, and gives -1 on any other device.
    """
    check_tensor(OP, "probs", probs)
    count, key = as_int(OP, "num_samples", num_samples), as_key(OP, seed, offset, probs.shape[:-1])
    return (_with_replacement if replacement else _multinomial)(probs, count, *key.fields())
