"""multinomial, without replacement."""

from collections.abc import Iterator
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from .. import checks, sharding
from ..arguments import IntOrTensor, as_int, check_tensor
from ..definition.stream import DTYPES
from ..definition.tickets import LAST_TOKEN
from ..errors import InvalidArgumentError
from ..key import KEY_SCHEMA, Key, as_key
from ..library import Keys, composite, kernel
from ..routes.base import Job, Kind
from ..routes.choice import route_for
from . import samples
from .contract import check_memory
from .info import OPS, OpInfo
from .tokens import check_vocabulary

OP = "multinomial"
_JOB = Job(Kind.TOP_TOKENS)


def check_count(probs: Tensor, count: int) -> None:
    check_vocabulary(OP, "probs", probs, LAST_TOKEN)
    if not 1 <= count <= probs.shape[-1]:
        raise InvalidArgumentError(
            OP, f"num_samples must be from 1 to the {probs.shape[-1]} weights of a row, got {count}"
        )


def _check(probs: Tensor, count: int) -> None:
    checks.check_rank(probs, 1, 2, op=OP, name="probs")
    check_count(probs, count)


def indices_like(probs: Tensor, count: int, *key: Any) -> Tensor:
    return probs.new_empty((*probs.shape[:-1], count), dtype=torch.int64)


@kernel(f"_top_tokens(Tensor probs, SymInt count, {KEY_SCHEMA}) -> Tensor", indices_like)
def _top_tokens(probs: Tensor, count: int, *fields: Any) -> Tensor:
    _check(probs, count)
    check_memory(OP, "probs", probs)
    key = Key(OP, *fields).seen(probs.device)
    return route_for(OP, _JOB, probs.device).top_tokens(probs, key, count) if len(probs) else indices_like(probs, count)


_top_tokens.vmap_by_loop()


@composite(f"_multinomial(Tensor probs, SymInt num_samples, {KEY_SCHEMA}) -> Tensor")
def _multinomial(keys: Keys, probs: Tensor, count: int, *fields: Any) -> Tensor:
    _check(probs, count)
    Key(OP, *fields).check(probs.device)
    if sharding.is_dtensor(probs):
        return sharding.on_gathered(_top_tokens.op, probs.detach(), count, *fields)
    return _top_tokens(keys, probs.detach(), count, *map(sharding.whole_of, fields))


def multinomial(probs: Tensor, num_samples: SupportsIndex, seed: IntOrTensor, offset: IntOrTensor = 0) -> Tensor:
    """`num_samples` distinct indices for each row of weights, in the order drawn.

    One fill covers all of `probs`. A bad row raises on a CPU, and gives -1 on any other device.
    """
    check_tensor(OP, "probs", probs)
    return _multinomial(probs, as_int(OP, "num_samples", num_samples), *as_key(OP, seed, offset).fields)


def _samples(device: torch.device) -> Iterator[tuple[Any, ...]]:
    for weights in samples.weights():
        yield weights.to(device), 7, torch.tensor([5]).to(device), 4
    yield samples.lightest_winner()[0].to(device), 2, samples.SMALLEST_SEED


OPS.append(
    OpInfo(
        multinomial,
        _samples,
        lambda chip: DTYPES,
        lambda x: (lambda: multinomial(x, 8, 1), lambda: torch.multinomial(x, 8)),
        (_JOB,),
    )
)
