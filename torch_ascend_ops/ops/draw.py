"""The one fill, for every distribution: its checks, and its rules for autograd, vmap and DTensors."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _torch, checks, sharding
from ..arguments import floats_tensor, is_symbolic, shown
from ..definition.box import Shard
from ..definition.distributions import DISTRIBUTIONS, Distribution, Draw
from ..errors import InvalidArgumentError
from ..formats import check_format
from ..key import KEY_SCHEMA, Key
from ..library import Keys, composite, is_eager, kernel, returns_nothing, sample_of
from ..routes.base import FILLS, Job
from ..routes.choice import route_for
from ..transfers import CPU
from .contract import MAX_RANK, check_memory, check_operand, check_writable, needs_grad

# A distribution's parameters are `reals`, then `ints`. Reals that change in compiled code come in `reals_tensor`.
_SCHEMA = f"str op, str distribution, float[] reals, Tensor? reals_tensor, SymInt[] ints, {KEY_SCHEMA}"


def jobs_of(distribution: Distribution) -> tuple[Job, ...]:
    return tuple(Job(kind, distribution.name) for kind in FILLS)


def _check(op: str, x: Tensor, distribution: Distribution, parameters: Sequence[float] | None) -> None:
    check_operand(op, "self", x, distribution.dtypes)
    if parameters is not None:
        distribution.check(op, x.dtype, *parameters)
    check_writable(op, "self", x)


def _examine(
    x: Tensor, op: str, name: str, reals: list[float], reals_tensor: Tensor | None, ints: list[int], *rest: Any
) -> tuple[Draw, Key, Shard | None]:
    """All of the kernel's checks."""
    if name not in DISTRIBUTIONS:
        raise InvalidArgumentError(op, f"the graph draws from {name!r}, which this version lacks; upgrade it")
    draw = Draw(DISTRIBUTIONS[name], (*(reals if reals_tensor is None else reals_tensor.tolist()), *ints))
    _check(op, x, *draw)
    check_memory(op, "self", x)
    return draw, Key(op, *rest[:4]).seen(x.device), sharding.Layout(*rest[4:]).shard(op, x)


def _run(x: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
    route_for(key.op, Job.of_fill(draw, key, shard), x.device).fill(x, draw, key, shard)


def fill_on_device(x: Tensor, draw: Draw, key: Key) -> Tensor:
    """After `is_plain_device_fill`, which stands for the other checks."""
    draw.distribution.check(key.op, x.dtype, *draw.parameters)
    check_format(key.op, "self", x)
    _run(x, draw, key, None)
    torch.autograd.graph.increment_version(x)
    return x


@kernel(f"_draw(Tensor(a!) x, {_SCHEMA}, {sharding.LAYOUT_SCHEMA}) -> ()", returns_nothing)
def draw_kernel(x: Tensor, *arguments: Any) -> None:
    _run(x, *_examine(x, *arguments))


@draw_kernel.vmap
def _draw_batched(info: Any, in_dims: tuple[Any, ...], x: Tensor, *arguments: Any) -> tuple[None, None]:
    op, dim = arguments[0], in_dims[0]
    if dim is None:
        raise InvalidArgumentError(
            op, f"under vmap, self must be batched if seed or offset_tensor is; use {op.removesuffix('_')}"
        )
    check_writable(op, "self", x)
    # Into scratch, because a later sample may be refused.
    samples = torch.empty_like(x.movedim(dim, 0), memory_format=torch.contiguous_format)
    for i in range(info.batch_size):
        draw_kernel.op(samples[i], *sample_of(arguments, in_dims[1:], i))
    x.movedim(dim, 0).copy_(samples)
    return None, None


def _write(x: Tensor, *source: Any) -> None:
    if sharding.is_dtensor(x):
        draw_kernel.op(sharding.local_of(x), *source, *sharding.layout_of(source[0], "self", x))
    else:
        draw_kernel.op(x, *source, *sharding.UNSHARDED)


def _is_differentiated(keys: Keys, x: Tensor) -> bool:
    # A transform hides whether the tensor beneath it needs a gradient.
    transformed = not is_eager(keys) and _torch.may_be_differentiated_by_a_transform()
    return (x.requires_grad and torch.is_grad_enabled()) or transformed or _torch.may_be_in_forward_ad()


def fill_checked(
    keys: Keys,
    x: Tensor,
    op: str,
    name: str,
    reals: list[float],
    reals_tensor: Tensor | None,
    ints: list[int],
    *fields: Any,
) -> Tensor:
    """The body of every composite that fills."""
    key = Key(op, *fields)
    if is_eager(keys) and not _is_differentiated(keys, x):
        draw_kernel.function(x, op, name, reals, reals_tensor, ints, *fields, *sharding.UNSHARDED)
        torch.autograd.graph.increment_version(x)
        return x
    _check(op, x, DISTRIBUTIONS[name], [*reals, *ints] if reals_tensor is None else None)
    key.check(x.device)
    source = op, name, reals, reals_tensor, ints, *map(sharding.whole_of, fields)
    if not (_is_differentiated(keys, x) or x.is_neg()):
        _write(x, *source)
        torch.autograd.graph.increment_version(x)
        return x
    base = _torch.base_of(x)
    if needs_grad([x]) and (x.is_leaf or (base.is_leaf and base.requires_grad)):
        raise InvalidArgumentError(op, "self must not be a leaf that requires grad, or a view of one; use no_grad()")
    if sharding.is_dtensor(x):
        sharding.layout_of(op, "self", x)
    # A copy tells autograd that the old values no longer matter, and comes after all that can be refused.
    values = torch.empty_like(x.detach())
    _write(values, *source)
    return x.copy_(values)


_fill = composite(f"_draw_(Tensor(a!) self, {_SCHEMA}) -> Tensor(a!)")(fill_checked)


def fill(x: Tensor, name: str, reals: list[float], ints: list[int], key: Key) -> Tensor:
    """For a public function. torch.compile traces this."""
    if any(is_symbolic(real) for real in reals):
        return _fill(x, key.op, name, [], floats_tensor(reals, torch.float64, CPU), ints, *key.fields)
    return _fill(x, key.op, name, reals, None, ints, *key.fields)


def new_result(name: str, size: Sequence[int], dtype: torch.dtype | None, device: Any, key: Key) -> Tensor:
    """An empty tensor, which vmap batches wherever it batches the seed or the offset."""
    op, device = key.op, key.device if device is None else device
    if len(size) > MAX_RANK:
        checks.check_rank(size, 0, MAX_RANK, op=op, name="size")
    if any(extent < 0 for extent in size):
        raise InvalidArgumentError(op, f"size must not be negative, got {list(size)}")
    dtype = torch.get_default_dtype() if dtype is None else dtype
    if not isinstance(dtype, torch.dtype):
        raise InvalidArgumentError(op, f"dtype must be a torch.dtype, such as torch.float32, got {shown(dtype)}")
    if dtype not in DISTRIBUTIONS[name].dtypes:
        checks.check_dtype(dtype, DISTRIBUTIONS[name].dtypes, op=op, name="the result")
    if not _torch.may_be_transformed():
        return torch.empty(size, dtype=dtype, device=device)
    template = torch.zeros(1, device="cpu")
    for tensor in key.tensors.values():
        template = template + tensor.new_zeros(1, device="cpu")
    return template.new_empty(size, dtype=dtype, device=torch.get_default_device() if device is None else device)
