"""gumbel_softmax."""

import math
from typing import Any, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

from ... import checks
from ...core import sharding
from ...core.arguments import IntOrTensor, as_float, as_int, check_tensor
from ...core.box import Shard
from ...core.key import KEY_SCHEMA, Key
from ...core.library import DispatchKeys, composite, kernel
from ...core.placement import PLACEMENT_SCHEMA, UNSHARDED, Placement
from ...definition.sampling import rough_exponents
from ...definition.stream import DTYPES
from ...errors import InvalidArgumentError
from ...routes.choice import route_for
from ...routes.jobs import Job, Kind
from ..contract import check_operand
from ..draws.arguments import Seed, as_key

OP = "gumbel_softmax"
_DTYPES = (*DTYPES, torch.float64)


def _noise_like(like: Tensor, *arguments: Any) -> Tensor:
    return like.new_empty(like.shape, dtype=torch.float32)


@kernel(f"_fine_noise(Tensor like, {KEY_SCHEMA}, {PLACEMENT_SCHEMA}) -> Tensor", _noise_like)
def _fine_noise(like: Tensor, *arguments: Any) -> Tensor:
    key, placement = Key(OP, *arguments[:4]), Placement(*arguments[4:])
    key.check(like.device, placement.whole if placement.ranks else like.shape)
    key.check_storage()
    key, first_dim = key.read_host_values(like.device), int(key.is_per_row)
    (block,) = placement.blocks(OP, like, first_dim)
    if like.numel() == 0:
        return _noise_like(like)
    if first_dim and placement.ranks:
        key = key.rows(slice(block.starts[0], block.starts[0] + len(like)))
    shard = placement.shard_of(block, like.shape, first_dim) or Shard.whole(like.shape[first_dim:].numel())
    return (
        route_for(OP, Job.of(Kind.FINE_NOISE, like), like.device)
        .fine_noise(key, shard, like.device)
        .reshape(like.shape)
        .contiguous()
    )


_fine_noise.vmap_by_loop()


def _relaxed(logits: Tensor, noise: Tensor, tau: Tensor, hard: bool, dim: int) -> Tensor:
    if logits.numel() == 0:
        return logits.clone()
    # The noise is float32, so it is never 0, and the sum is at least as wide.
    perturbed = logits.to(torch.promote_types(logits.dtype, torch.float32)) - noise.log()
    # The maximum goes first, or a small tau would overflow.
    soft = rough_exponents(perturbed, perturbed.detach().amax(dim, keepdim=True), tau).softmax(dim)
    if hard:
        one_hot = torch.zeros_like(soft).scatter(dim, perturbed.argmax(dim, keepdim=True), 1.0)
        soft = one_hot + (soft - soft.detach())  # exactly one-hot, with the soft gradient
    return soft.to(logits.dtype)


@composite(f"_gumbel_softmax(Tensor logits, Tensor tau, bool hard, int dim, {KEY_SCHEMA}) -> Tensor")
def _gumbel_softmax(keys: DispatchKeys, logits: Tensor, tau: Tensor, hard: bool, dim: int, *fields: Any) -> Tensor:
    check_operand(OP, "logits", logits, _DTYPES)
    dim = checks.check_axis(dim, max(logits.dim(), 1), op=OP, name="dim")
    Key(OP, *fields).check(logits.device, logits.shape)
    if dim == 0 and Key(OP, *fields).is_per_row:
        raise InvalidArgumentError(OP, "with a seed for each row, dim must not be 0: a row could not be drawn alone")
    key = list(map(sharding.whole_of, fields))
    if not sharding.is_dtensor(logits):
        return _relaxed(logits, _fine_noise(keys, logits.detach(), *key, *UNSHARDED), tau, hard, dim)
    (settled,) = sharding.settle([logits], whole_dims=[dim])
    local = settled.to_local()
    noise = _fine_noise.op(local.detach(), *key, *sharding.placement_of(OP, "logits", settled))
    result = _relaxed(local, noise, tau, hard, dim).contiguous()
    return sharding.assemble(result, settled, settled.placements, logits.shape)


def gumbel_softmax(
    logits: Tensor,
    seed: Seed,
    offset: IntOrTensor = 0,
    tau: SupportsFloat = 1.0,
    hard: bool = False,
    dim: SupportsIndex = -1,
) -> Tensor:
    """`softmax((logits - log(noise)) / tau)`, with one float32 fill of the shape of `logits`.

    With `hard`, the result is one-hot and has the soft result's gradient.
    """
    check_tensor(OP, "logits", logits)
    number = as_float(OP, "tau", tau)
    if not 2.0**-126 <= number < math.ldexp(1 - 2.0**-24, 128):
        raise InvalidArgumentError(OP, f"tau must be positive and finite in float32 (1.2e-38 to 3.4e38), got {number}")
    # As a tensor, so that annealing it does not compile anew at each step.
    scale = torch.ones((), dtype=torch.promote_types(logits.dtype, torch.float32), device=logits.device) * number
    return _gumbel_softmax(
        logits, scale, bool(hard), as_int(OP, "dim", dim), *as_key(OP, seed, offset, logits.shape).fields()
    )
