"""fold_in on tensors. The kernel sees each int64 as two int32."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...arguments import signed
from . import launch
from .launch import kernel
from .words import halves, philox

_PAIRS = tl.constexpr(256)
_DIMS = 3


@triton.jit
def _operand(first: tl.tensor, step: tl.tensor, number: tl.tensor, count: tl.tensor) -> tuple:
    """The halves of `count` values. `step` is 1 for neighbours, 0 for one value, and -1 for `number`."""
    if step > 0:
        places = tl.arange(0, 2 * _PAIRS)
        low, high = tl.split(tl.reshape(tl.load(first + places, mask=places < 2 * count, other=0), (_PAIRS, 2)))
    else:
        one_low, one_high = halves(number)
        if step == 0:
            one_low, one_high = tl.load(first), tl.load(first + 1)
        low, high = tl.full((_PAIRS,), one_low, tl.int32), tl.full((_PAIRS,), one_high, tl.int32)
    return low, high


@kernel
def fold(
    out: tl.tensor, planes: tl.int64, runs: tl.int64, width: tl.int64,
    seeds: tl.tensor, seed_plane: tl.int64, seed_run: tl.int64, seed_step: tl.int64, seed: tl.int64,
    ids: tl.tensor, id_plane: tl.int64, id_run: tl.int64, id_step: tl.int64, identifier: tl.int64,
) -> None:  # fmt: skip
    tiles = (width + _PAIRS - 1) // _PAIRS
    for job in range(tl.program_id(0), planes * runs * tiles, tl.num_programs(0)):
        plane, run, start = job // tiles // runs, job // tiles % runs, job % tiles * _PAIRS
        count = tl.minimum(width - start, _PAIRS).to(tl.int32)
        k0, k1 = _operand(seeds + 2 * (plane * seed_plane + run * seed_run + start * seed_step), seed_step, seed, count)
        c0, c1 = _operand(ids + 2 * (plane * id_plane + run * id_run + start * id_step), id_step, identifier, count)
        low, high, _, _ = philox(c0, c1, tl.zeros((), tl.int32), tl.full((), 1, tl.int32), k0, k1)
        places = tl.arange(0, 2 * _PAIRS)
        tl.store(out + 2 * (job // tiles * width + start) + places, tl.interleave(low, high), mask=places < 2 * count)


def _merged_sizes(shape: torch.Size, tensors: list[Tensor]) -> list[int]:
    """The fewest dims that all of `tensors` can be viewed with."""
    sizes: list[int] = []
    outer = None
    for dim, size in enumerate(shape):
        if size > 1:
            if outer == [each.stride(dim) * size for each in tensors]:
                sizes[-1] *= size
            else:
                sizes.append(size)
            outer = [each.stride(dim) for each in tensors]
    return sizes


def _as_words(values: Tensor) -> Tensor:
    """For its address only."""
    return values.as_strided((1,), (1,)).view(torch.int32)


def _arguments(operand: int | Tensor, sizes: list[int], out: Tensor) -> tuple[Tensor | int, ...]:
    if not isinstance(operand, Tensor):
        return _as_words(out), 0, 0, -1, signed(operand)
    values = operand.reshape(sizes)
    if sizes[-1] > 1 and values.stride(-1) > 1:
        values = values.contiguous()
    return _as_words(values), *values.stride()[:-1], min(values.stride(-1), 1), 0


def fold_in(seeds: int | Tensor, ids: int | Tensor) -> Tensor:
    """At least one is a tensor. Only a strided last dim, or a broadcast in more than three runs, costs a copy."""
    tensors = [each for each in (seeds, ids) if isinstance(each, Tensor)]
    shape = torch.broadcast_shapes(*(each.shape for each in tensors))
    out = tensors[0].new_empty(shape)
    if out.numel():
        operands = [each.expand(shape) if isinstance(each, Tensor) else each for each in (seeds, ids)]
        sizes = [1] * _DIMS + _merged_sizes(shape, [each for each in operands if isinstance(each, Tensor)])
        sizes = [math.prod(sizes[: 1 - _DIMS]), *sizes[1 - _DIMS :]]
        arguments = [argument for each in operands for argument in _arguments(each, sizes, out)]
        launch.run(fold, sizes[0] * sizes[1] * -(-sizes[2] // _PAIRS.value), _as_words(out), *sizes, *arguments)
    return out
