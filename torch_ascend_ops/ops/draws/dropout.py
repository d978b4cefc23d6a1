"""stateless_dropout. Its backward draws the mask again, so only the seed is stored."""

from typing import Any, SupportsFloat

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...core import _torch, sharding
from ...core.arguments import as_float, check_tensor
from ...core.library import LIBRARY, DispatchKeys, composite, kernel, sample_of
from ...core.memory import plan_empty
from ...core.placement import PLACEMENT_SCHEMA, Placement
from ...definition.bounds import check_probability
from ...definition.distributions import DROPOUT
from ..plans import Plan, Plans
from .arguments import (
    BLOCK_SCHEMA,
    SOURCE_SCHEMA,
    Seed,
    Sizes,
    Source,
    as_block,
    as_key,
    plan_key,
    source_of,
    split_arguments,
)
from .kernel import draw_kernel, run_fill
from .plan import check_source, plan_fill
from .results import new_result

OP = "stateless_dropout"


def _results_like(x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    seeds = split_arguments(arguments)[0].seed_tensor
    return x.new_empty(x.shape), x.new_empty(0, dtype=torch.int64) if seeds is None else seeds.new_empty(seeds.shape)


@kernel(f"_dropped_with_seed(Tensor x, {SOURCE_SCHEMA}, {PLACEMENT_SCHEMA}) -> (Tensor, Tensor)", _results_like)
def dropped_with_seed(x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    """The result, and a copy of the seed tensor for the backward pass, so that the caller may step the seed.

    A separate op would not do for the copy: a compiler would move it into the backward graph, after the step.
    """
    source, placement_fields = split_arguments(arguments)
    out, seed_copy = _results_like(x, *arguments)
    run_fill(out, x, source, Placement(*placement_fields))
    return out, seed_copy if source.seed_tensor is None else seed_copy.copy_(source.seed_tensor)


def _remember(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    source, ctx.placement_fields = split_arguments(inputs[1:])
    ctx.source = source._replace(seed_tensor=None)
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(None if source.seed_tensor is None else output[1])


def _backward(ctx: Any, grad: Tensor | None, _grad_of_seed: None) -> tuple[Any, ...]:
    arguments = *ctx.source._replace(seed_tensor=ctx.saved_tensors[0]), *ctx.placement_fields
    return None if grad is None else dropped_with_seed.op(grad, *arguments)[0], *[None] * len(arguments)


torch.library.register_autograd(dropped_with_seed.op, _backward, setup_context=_remember, lib=LIBRARY)


@dropped_with_seed.vmap
def _dropped_batched(info: Any, in_dims: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
    """Each sample is a call of its own. An empty batch draws one sample of zeros, for the results' shapes."""
    if info.batch_size == 0:
        blanks = [
            each.sum(dim).to(each.dtype) if isinstance(dim, int) else each for each, dim in zip(arguments, in_dims)
        ]
        return tuple(result[None][:0] for result in _results_like(*blanks)), (0, 0)
    results = [dropped_with_seed.op(*sample_of(arguments, in_dims, i)) for i in range(info.batch_size)]
    return tuple(torch.stack(each) for each in zip(*results)), (0, 0)


def _drop_local(x: Tensor, source: Source, placement: Placement) -> Tensor:
    if not (_torch.may_be_in_forward_ad() or _torch.may_be_transformed()):
        return dropped_with_seed.op(x, *source, *placement)[0]
    # A registered backward serves neither forward mode nor torch.func, so there the mask is a tensor.
    factor = new_result(OP, [torch.float32], x.shape, torch.float32, x.device, source.seed_tensor)
    ones = torch.ones((), dtype=torch.float32, device=x.device).expand(x.shape)
    draw_kernel.op(factor, ones, *source, *placement)
    scaled = x.to(torch.promote_types(x.dtype, torch.float32)) * factor
    return scaled.masked_fill(factor == 0, 0.0).to(x.dtype).contiguous()  # `where` fails on a 310B


@composite(f"_dropout(Tensor x, {SOURCE_SCHEMA}, SymInt[] whole, SymInt[] start) -> Tensor")
def _dropout(dispatch_keys: DispatchKeys, x: Tensor, *arguments: Any) -> Tensor:
    source, (whole, start) = split_arguments(arguments)
    placement = Placement(whole=whole, start=start)
    check_source(x, source, placement, "x")
    source = Source(*map(sharding.whole_of, source))
    if not sharding.is_dtensor(x):
        return _drop_local(x, source, placement)
    (settled,) = sharding.settle([x])
    local = _drop_local(settled.to_local(), source, sharding.placement_of(OP, "x", settled))
    return sharding.assemble(local, settled, settled.placements, x.shape)


class _PlannedDropout(torch.autograd.Function):
    """Gives a plan its backward. `drop_again(grad, seed)` is dropout with the same p and block."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, seed: Any, drop: Plan, drop_again: Plan) -> Tensor:
        # A copy, so that the caller may step the seed before the backward pass.
        ctx.seed = seed.clone() if isinstance(seed, Tensor) else tuple(seed) if isinstance(seed, list) else seed
        ctx.drop_again = drop_again
        return drop(x, seed)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        return ctx.drop_again(grads[0], ctx.seed), None, None, None


def _plan(x: Tensor, seed: Seed, p: SupportsFloat, whole: Sizes | None, start: Sizes | None) -> Plan | None:
    if not isinstance(x, Tensor) or _torch.may_be_in_forward_ad():
        return None
    source, placement = _convert(x, seed, p, whole, start)
    check_source(x, source, placement, "x")
    empty = plan_empty(x.shape, x.dtype, x.device)
    fill = plan_fill(empty(), x, source, placement, may_overlap=False)
    make_key = plan_key(OP, seed, 0, x.shape)

    def drop(x: Tensor, seed: Seed) -> Tensor:
        out = empty()
        fill(out, x, make_key(seed, 0))
        return out

    if not (x.requires_grad and torch.is_grad_enabled()):
        return drop
    probability = source.reals[0]
    block = {"whole": tuple(placement.whole), "start": tuple(placement.start)} if placement.whole else {}

    def drop_again(grad: Tensor, seed: Seed) -> Tensor:
        return stateless_dropout(grad, seed, probability, True, **block)

    return lambda x, seed: _PlannedDropout.apply(x, seed, drop, drop_again)


_PLANS = Plans(_plan)


def _convert(x: Tensor, seed: Seed, p: Any, whole: Sizes | None, start: Sizes | None) -> tuple[Source, Placement]:
    probability = as_float(OP, "p", p)
    source = source_of(DROPOUT.name, as_key(OP, seed, 0, x.shape), reals=[probability])
    return source, as_block(OP, whole, start, seed, x.shape)


def stateless_dropout(
    x: Tensor,
    seed: Seed,
    p: SupportsFloat = 0.5,
    training: bool = True,
    *,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """Zeroes each element with the probability `p`, and divides the others by `1 - p`.

    The mask depends only on `seed`. The backward pass draws it again, so none is stored.

    Args:
        x: A floating tensor of 0 to 8 dims, or a DTensor.
        seed: One 64-bit integer, or one for each index of dim 0. Ints, or an int64 tensor.
        p: The probability of a zero, from 0 to 1.
        training: If False, nothing is dropped.
        whole: If `x` is a block of a larger tensor, that tensor's shape.
        start: The index in `whole` at which the block starts, one for each dim. By default, zeros.

    Returns:
        A new contiguous tensor of the shape and dtype of `x`. Unless `training`, `x` itself.

    Example:
        >>> ao.stateless_dropout(torch.ones(2, 4), seed=[0, 1], p=0.5)
        tensor([[0., 2., 2., 0.],
                [2., 0., 2., 0.]])
    """
    if training and not is_dynamo_compiling():
        result = _PLANS.try_run((x, seed), (p, whole, start))
        if result is not None:
            return result
    check_tensor(OP, "x", x)
    if not training:
        as_key(OP, seed, 0, x.shape)  # so that bad arguments show in either mode
        check_probability(OP, as_float(OP, "p", p))
        return x
    source, placement = _convert(x, seed, p, whole, start)
    return _dropout(x, *source, list(placement.whole), list(placement.start))


@composite(f"{OP}(Tensor self, Tensor seed, float p=0.5, bool training=True, *, {BLOCK_SCHEMA}) -> Tensor")
def _public(dispatch_keys: DispatchKeys, x: Tensor, *arguments: Any, **block: Any) -> Tensor:
    result = stateless_dropout(x, *arguments, **block)
    return x.clone() if result is x else result  # the schema promises a new tensor
