"""The one fill, for every distribution: its checks, and its rules for autograd, vmap and DTensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import checks
from ...core import _torch, sharding
from ...core.arguments import floats_tensor, is_symbolic, shown
from ...core.formats import check_format
from ...core.key import KEY_SCHEMA, Key
from ...core.library import DispatchKeys, batch_first, composite, is_eager, kernel, returns_nothing, sample_of
from ...core.memory import may_meet
from ...core.placement import PLACEMENT_SCHEMA, UNSHARDED, Placement
from ...core.transfers import CPU
from ...definition.bounds import check_probability
from ...definition.distributions import BERNOULLI_OF_TENSOR, DISTRIBUTIONS, Distribution, Draw, Words
from ...definition.stream import DTYPES
from ...errors import InvalidArgumentError
from ...routes.choice import route_for
from ...routes.jobs import Job, Kind
from ..contract import MAX_RANK, check_memory, check_operand, check_writable, needs_grad

SOURCE_SCHEMA = f"str op, str distribution, float[] reals, Tensor? reals_tensor, SymInt[] ints, {KEY_SCHEMA}"


class Source(NamedTuple):
    """What a fill draws, in the terms of SOURCE_SCHEMA. The distribution's parameters are `reals`, then `ints`."""

    op: str
    distribution: str
    reals: list[float]
    reals_tensor: Tensor | None  # in place of reals that change in compiled code
    ints: list[int]
    seed_tensor: Tensor | None
    seed: int
    offset_tensor: Tensor | None
    offset: int

    @property
    def key(self) -> Key:
        return Key(self.op, self.seed_tensor, self.seed, self.offset_tensor, self.offset)


_SOURCE_FIELDS = len(Source._fields)


def source_of(name: str, reals: list[float], ints: list[int], key: Key) -> Source:
    """For a public function. torch.compile traces this."""
    if any(is_symbolic(real) for real in reals):
        return Source(key.op, name, [], floats_tensor(reals, torch.float64, CPU), ints, *key.fields())
    return Source(key.op, name, reals, None, ints, *key.fields())


def split_arguments(arguments: Sequence[Any]) -> tuple[Source, Placement]:
    return Source(*arguments[:_SOURCE_FIELDS]), Placement(*arguments[_SOURCE_FIELDS:])


def check_source(x: Tensor, source: Source, placement: Placement = UNSHARDED, name: str = "self") -> None:
    """All that a tracer can check too."""
    op, key = source.op, source.key
    if source.distribution not in DISTRIBUTIONS:
        raise InvalidArgumentError(op, f"the graph draws from {source.distribution!r}, which this version lacks")
    check_operand(op, name, x, DISTRIBUTIONS[source.distribution].dtypes)
    if source.reals_tensor is None and not any(map(is_symbolic, source.ints)):
        Draw.of(op, source.distribution, x.dtype, *source.reals, *source.ints)
    key.check(x.device, placement.whole if placement.ranks else x.shape)
    if placement.whole and sharding.is_dtensor(x):
        raise InvalidArgumentError(op, "whole and start are for plain tensors: a DTensor knows its own place")
    if placement.whole and not placement.ranks:
        placement.check_block(op, x.shape, int(key.is_per_row))


def check_probabilities(op: str, p: Tensor) -> None:
    """On the CPU."""
    distinct = p[tuple(slice(None if stride else 1) for stride in p.stride())]
    for end in distinct.aminmax() if p.numel() else ():
        check_probability(op, end.item())


def _seen_operand(op: str, distribution: Distribution, operand: Tensor | None, x: Tensor) -> Tensor | None:
    name = "p" if distribution is BERNOULLI_OF_TENSOR else "x"
    if (operand is not None) != (distribution.words is Words.OPERAND):
        raise InvalidArgumentError(op, f"the graph gives {distribution.name} the wrong number of tensors")
    if operand is None:
        return None
    check_operand(op, name, operand, (*DTYPES, torch.float64) if name == "p" else [x.dtype])
    if operand.shape != x.shape or operand.device != x.device:
        raise InvalidArgumentError(op, f"{name} must have shape {list(x.shape)} on {x.device}, got {shown(operand)}")
    check_memory(op, name, operand)
    if name == "p" and operand.is_cpu:
        check_probabilities(op, operand)
    return operand.clone() if may_meet(operand, x) else operand


_DEVICE_KEY_JOBS = {name: Job(Kind.FILL_WITH_DEVICE_KEY, name) for name in DISTRIBUTIONS}


def fill_on_device(x: Tensor, name: str, parameters: Sequence[float], key: Key) -> Tensor:
    """After `is_plain_device_fill`, which stands for the other checks."""
    draw = Draw.of(key.op, name, x.dtype, *parameters)
    check_format(key.op, "self", x)
    route_for(key.op, _DEVICE_KEY_JOBS[name], x.device).fill(x, draw, key, None)
    torch.autograd.graph.increment_version(x)
    return x


@kernel(f"_draw(Tensor(a!) x, Tensor? operand, {SOURCE_SCHEMA}, {PLACEMENT_SCHEMA}) -> ()", returns_nothing)
def draw_kernel(x: Tensor, operand: Tensor | None, *arguments: Any) -> None:
    source, placement = split_arguments(arguments)
    check_source(x, source, placement)
    op, reals = source.op, source.reals if source.reals_tensor is None else source.reals_tensor.tolist()
    check_writable(op, "self", x)
    check_memory(op, "self", x)
    draw, key = Draw.of(op, source.distribution, x.dtype, *reals, *source.ints), source.key.read_host_values(x.device)
    operand, first_dim = _seen_operand(op, draw.distribution, operand, x), int(key.is_per_row)
    blocks = placement.blocks(op, x, first_dim)
    for block in blocks:
        out, part = (
            (x, operand) if len(blocks) == 1 else (x[block.local], None if operand is None else operand[block.local])
        )
        ours = key.rows(slice(block.starts[0], block.starts[0] + len(out))) if first_dim and placement.ranks else key
        shard = placement.shard_of(block, out.shape, first_dim)
        route = route_for(op, Job.of_fill(out, draw, key, shard), x.device)
        route.fill(out, draw if part is None else draw._replace(operand=part), ours, shard)


@draw_kernel.vmap
def _draw_batched(info: Any, in_dims: tuple[Any, ...], x: Tensor, operand: Tensor | None, *arguments: Any) -> Any:
    (source, placement), dims = split_arguments(arguments), Source(*in_dims[2 : 2 + _SOURCE_FIELDS])
    if in_dims[0] is None:
        advice = f"use {source.op.removesuffix('_')}"
        raise InvalidArgumentError(source.op, f"under vmap, self must be batched if another tensor is; {advice}")
    x, count = x.movedim(in_dims[0], 0), info.batch_size
    check_writable(source.op, "self", x)
    operand = None if operand is None else batch_first(operand, in_dims[1], count)
    only_seeds_vary = dims.offset_tensor is None and dims.reals_tensor is None
    if source.seed_tensor is not None and only_seeds_vary and not placement.ranks and x.dim() <= MAX_RANK:
        seeds = batch_first(source.seed_tensor, dims.seed_tensor, count)  # type: ignore[arg-type]
        in_rows, whole, start = source._replace(seed_tensor=seeds.flatten()), placement.whole, placement.start
        if seeds.shape[1] == 1:  # each sample becomes a row
            fill(x, operand, *in_rows, *(([1, *whole], [0, *start]) if whole else ([], [])))
            return None, None
        values = x.new_empty(x.shape)
        fill(values.flatten(0, 1), None if operand is None else operand.flatten(0, 1), *in_rows, whole, start)
    else:
        values = x.new_empty(x.shape)  # scratch, because a later sample may be refused
        for i in range(count):
            draw_kernel.op(values[i], None if operand is None else operand[i], *sample_of(arguments, in_dims[2:], i))
    x.copy_(values)
    return None, None


def _write(x: Tensor, operand: Tensor | None, source: Source, placement: Placement) -> None:
    if sharding.is_dtensor(x):
        placement = sharding.placement_of(source.op, "self", x, strided=True)
        x, operand = sharding.local_of(x), None if operand is None else sharding.local_like(operand, x)
    elif operand is not None:
        operand = sharding.whole_of(operand)
    draw_kernel.op(x, operand, *source, *placement)


def _is_differentiated(keys: DispatchKeys, x: Tensor) -> bool:
    # A transform hides whether the tensor beneath it needs a gradient.
    transformed = not is_eager(keys) and _torch.may_be_differentiated_by_a_transform()
    return (x.requires_grad and torch.is_grad_enabled()) or transformed or _torch.may_be_in_forward_ad()


def fill_checked(keys: DispatchKeys, x: Tensor, operand: Tensor | None, *arguments: Any) -> Tensor:
    """The body of every composite that fills. `arguments` are a Source, and perhaps `whole` and `start`."""
    source, block = Source(*arguments[:_SOURCE_FIELDS]), arguments[_SOURCE_FIELDS:]
    placement = Placement(whole=block[0], start=block[1]) if block else UNSHARDED
    if is_eager(keys) and not _is_differentiated(keys, x):
        draw_kernel.function(x, operand, *source, *placement)
        torch.autograd.graph.increment_version(x)
        return x
    check_source(x, source, placement)
    check_writable(source.op, "self", x)
    source = Source(*map(sharding.whole_of, source))
    if not (_is_differentiated(keys, x) or x.is_neg()):
        _write(x, operand, source, placement)
        torch.autograd.graph.increment_version(x)
        return x
    base = _torch.base_of(x)
    if needs_grad([x]) and (x.is_leaf or (base.is_leaf and base.requires_grad)):
        problem = "self must not be a leaf that requires grad, or a view of one; use no_grad()"
        raise InvalidArgumentError(source.op, problem)
    if sharding.is_dtensor(x):
        sharding.placement_of(source.op, "self", x, strided=True)
    # A copy tells autograd that the old values no longer matter, and comes after all that can be refused.
    values = torch.empty_like(x.detach())
    _write(values, operand, source, placement)
    return x.copy_(values)


fill = composite(
    f"_draw_(Tensor(a!) self, Tensor? operand, {SOURCE_SCHEMA}, SymInt[] whole, SymInt[] start) -> Tensor(a!)"
)(fill_checked)


def new_result(
    op: str, name: str, size: Sequence[int], dtype: torch.dtype | None, device: Any, *inputs: Tensor | None
) -> Tensor:
    """An empty tensor, which vmap batches wherever it batches one of `inputs`."""
    if len(size) > MAX_RANK:
        checks.check_rank(size, 0, MAX_RANK, op=op, name="size")
    if any(extent < 0 for extent in size):
        raise InvalidArgumentError(op, f"size must not be negative, got {list(size)}")
    allowed = DISTRIBUTIONS[name].dtypes
    if dtype is None:
        dtype = torch.get_default_dtype() if allowed[0].is_floating_point else allowed[0]
    if not isinstance(dtype, torch.dtype):
        raise InvalidArgumentError(op, f"dtype must be a torch.dtype, such as torch.float32, got {shown(dtype)}")
    if dtype not in allowed:
        checks.check_dtype(dtype, allowed, op=op, name="the result")
    if not _torch.may_be_transformed():
        return torch.empty(size, dtype=dtype, device=device)
    template = torch.zeros(1, device="cpu")
    for tensor in inputs:
        if tensor is not None:
            template = template + tensor.new_zeros(1, device="cpu")
    return template.new_empty(size, dtype=dtype, device=torch.get_default_device() if device is None else device)
