"""stateless_dropout. Its backward draws the mask again, so none is stored."""

from typing import Any, SupportsFloat

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...core import _torch, sharding
from ...core.arguments import as_float, check_tensor
from ...core.library import LIBRARY, DispatchKeys, composite, kernel
from ...core.placement import PLACEMENT_SCHEMA, Placement
from ...definition.bounds import check_probability
from ...definition.distributions import DROPOUT
from ...routes.shortcuts import preparer, try_map
from ..contract import needs_grad
from . import kernel as draw
from .arguments import Seed, Sizes, as_block, as_key
from .family import BLOCK_SCHEMA

OP, NAME = "stateless_dropout", "dropout"
_prepare = preparer(OP, DROPOUT, lambda typed: [as_float(OP, "p", typed[0])])


def _like(x: Tensor, *arguments: Any) -> Tensor:
    return x.new_empty(x.shape)


@kernel(f"_dropped(Tensor x, {draw.SOURCE_SCHEMA}, {PLACEMENT_SCHEMA}) -> Tensor", _like)
def _dropped(x: Tensor, *arguments: Any) -> Tensor:
    out = _like(x)
    draw.draw_kernel.function(out, x, *arguments)
    return out


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    # Copies, so that the caller may step a seed in place before the backward pass.
    ctx.arguments = [each.clone() if isinstance(each, Tensor) else each for each in inputs[1:]]


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    return _dropped.op(grad, *ctx.arguments), *[None] * len(ctx.arguments)


torch.library.register_autograd(_dropped.op, _backward, setup_context=_remember, lib=LIBRARY)
_dropped.vmap_by_loop()


class _Recorded(torch.autograd.Function):
    """Gives the shortcut's result its backward. The result comes in a tuple, or autograd would take it for an input."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, result: tuple[Tensor], seed: int, p: float) -> Tensor:
        ctx.seed, ctx.p = seed, p
        return result[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        return stateless_dropout(grads[0], ctx.seed, ctx.p), None, None, None


def _drop_local(keys: DispatchKeys, x: Tensor, source: draw.Source, placement: Placement) -> Tensor:
    if not (_torch.may_be_in_forward_ad() or _torch.may_be_transformed()):
        return _dropped.op(x, *source, *placement) if needs_grad([x]) else _dropped(keys, x, *source, *placement)
    # A registered backward serves neither forward mode nor torch.func, so there the mask is a tensor.
    factor = draw.new_result(OP, NAME, x.shape, torch.float32, x.device, source.seed_tensor)
    draw.draw_kernel.op(
        factor, torch.ones((), dtype=torch.float32, device=x.device).expand(x.shape), *source, *placement
    )
    scaled = x.to(torch.promote_types(x.dtype, torch.float32)) * factor
    return scaled.masked_fill(factor == 0, 0.0).to(x.dtype).contiguous()  # `where` fails on a 310B


@composite(f"_dropout(Tensor x, {draw.SOURCE_SCHEMA}, SymInt[] whole, SymInt[] start) -> Tensor")
def _dropout(keys: DispatchKeys, x: Tensor, *arguments: Any) -> Tensor:
    source, placement = draw.Source(*arguments[:-2]), Placement(whole=arguments[-2], start=arguments[-1])
    draw.check_source(x, source, placement, "x")
    source = draw.Source(*map(sharding.whole_of, source))
    if not sharding.is_dtensor(x):
        return _drop_local(keys, x, source, placement)
    (settled,) = sharding.settle([x])
    local = _drop_local(keys, settled.to_local(), source, sharding.placement_of(OP, "x", settled))
    return sharding.assemble(local, settled, settled.placements, x.shape)


def stateless_dropout(
    x: Tensor,
    seed: Seed,
    p: SupportsFloat = 0.5,
    training: bool = True,
    *,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """`x / (1 - p)`, with each element 0 at the probability `p`. Unless `training`, it is `x` itself."""
    is_ordinary = training is True and whole is None and start is None and not is_dynamo_compiling()
    if is_ordinary and (result := try_map(x, seed, [p], _prepare, _Recorded.apply)) is not None:
        return result
    check_tensor(OP, "x", x)
    number, key = as_float(OP, "p", p), as_key(OP, seed, 0, x.shape)
    if not training:
        check_probability(OP, number)
        return x
    return _dropout(x, *draw.source_of(NAME, [number], [], key), *as_block(OP, whole, start, seed, x.shape))


@composite(f"{OP}(Tensor self, Tensor seed, float p=0.5, bool training=True, *, {BLOCK_SCHEMA}) -> Tensor")
def _public(keys: DispatchKeys, x: Tensor, *arguments: Any, **block: Any) -> Tensor:
    result = stateless_dropout(x, *arguments, **block)
    return x.clone() if result is x else result  # the schema promises a new tensor
