"""gumbel_softmax."""

import math
from typing import Any, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

from .. import checks, sharding
from ..arguments import IntOrTensor, as_float, as_int, check_tensor
from ..errors import InvalidArgumentError
from ..library import Keys, composite
from ..ops.contract import check_operand
from ..ops.exponential import KEY_SCHEMA, Key, as_key, fill_checked, new_result
from ..stream import DTYPES

OP = "gumbel_softmax"


def _relaxed(logits: Tensor, noise: Tensor, tau: Tensor, hard: bool, dim: int) -> Tensor:
    if logits.numel() == 0:
        return logits.clone()
    # The noise is float32, so it is never 0, and the sum is at least as wide.
    perturbed = logits.to(torch.promote_types(logits.dtype, torch.float32)) - noise.log()
    # The maximum goes first, or a small tau would overflow.
    soft = ((perturbed - perturbed.detach().amax(dim, keepdim=True)) / tau).softmax(dim)
    if hard:
        one_hot = torch.zeros_like(soft).scatter(dim, perturbed.argmax(dim, keepdim=True), 1.0)
        soft = one_hot + (soft - soft.detach())  # exactly one-hot, with the soft gradient
    return soft.to(logits.dtype)


@composite(f"_gumbel_softmax(Tensor logits, Tensor tau, bool hard, int dim, {KEY_SCHEMA}) -> Tensor")
def _gumbel_softmax(keys: Keys, logits: Tensor, tau: Tensor, hard: bool, dim: int, *fields: Any) -> Tensor:
    check_operand(OP, "logits", logits, (*DTYPES, torch.float64))
    dim, key = checks.check_axis(dim, max(logits.dim(), 1), op=OP, name="dim"), Key(*fields)
    if not sharding.is_dtensor(logits):
        noise = new_result(OP, logits.shape, torch.float32, logits.device, key)
        return _relaxed(logits, fill_checked(OP, keys, noise, *key, 1.0), tau, hard, dim)
    (settled,) = sharding.settle([logits], whole_dims=[dim])
    local = settled.to_local()
    noise = sharding.assemble(
        local.new_empty(local.shape, dtype=torch.float32), settled, settled.placements, logits.shape
    )
    own_noise = sharding.local_of(fill_checked(OP, keys, noise, *key, 1.0))
    return sharding.assemble(
        _relaxed(local, own_noise, tau, hard, dim).contiguous(), settled, settled.placements, logits.shape
    )


def gumbel_softmax(
    logits: Tensor,
    seed: IntOrTensor,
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
    return _gumbel_softmax(logits, scale, bool(hard), as_int(OP, "dim", dim), *as_key(OP, seed, offset))
