"""The cases of `stack` and `any`, with their results worked out one element at a time."""

import itertools
import math
from typing import Any

import torch
from torch import Tensor

from ...ops import any as any_op
from ...ops import contract
from ...ops import stack as stack_op
from .case import Case, Samples


def _stack_samples(device: torch.device) -> Samples:
    def counting(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.arange(1, math.prod(shape) + 1).view(shape).to(dtype).to(device)

    yield [counting(2, 3), counting(3, 2).t()], -1
    yield ([counting(dtype=torch.int64)] * 2,)
    yield [counting(0, 2), counting(0, 2)], 1
    yield [counting(4, dtype=torch.int32), counting(4, dtype=torch.float16)], 0
    yield list(counting(33, 2, dtype=torch.int8).unbind()), 1
    yield [counting(2, 1, 1, 2, 1, 1, 1, 3)] * 2, 4


def _stack_one_by_one(tensors: list[Tensor], dim: int = 0) -> list[Any]:
    dim %= tensors[0].dim() + 1
    shape = tensors[0].shape
    places = itertools.product(*map(range, [*shape[:dim], len(tensors), *shape[dim:]]))
    return [tensors[place[dim]][place[:dim] + place[dim + 1 :]].item() for place in places]


def _any_samples(device: torch.device) -> Samples:
    sparse = (torch.arange(24) % 7 == 3).view(2, 3, 4)
    special = torch.tensor([[0.0, -0.0], [float("nan"), 0.0], [0.0, float("-inf")]])
    yield (sparse.to(device),)
    yield (sparse.to(torch.uint8) * 200).to(device), [-1], True
    yield (sparse.long() << 40).to(device).transpose(0, 2), [0, 2]
    yield sparse.half().to(device), []
    # On an NPU each of these takes a route of its own.
    for dtype in (torch.float32, torch.float16, torch.float64):
        yield special.to(dtype).to(device), [1]
    yield torch.tensor(2.0).to(device), [0]
    yield torch.zeros(0, 3).to(device), [0]


def _any_one_by_one(x: Tensor, dim: list[int] | None = None, keepdim: bool = False) -> list[Any]:
    kept = [axis for axis in range(x.dim()) if dim and axis not in dim and axis - x.dim() not in dim]
    places = itertools.product(*map(range, x.shape))
    hits = {tuple(place[axis] for axis in kept) for place in places if x[place].item() != 0}
    return [place in hits for place in itertools.product(*(range(x.shape[axis]) for axis in kept))]


CASES = [
    Case(
        stack_op.stack,
        _stack_samples,
        lambda chip: contract.dtypes_on(chip, stack_op.DTYPES),
        lambda x: (lambda: stack_op.stack([x, x]), lambda: torch.stack([x, x])),
        operator=stack_op.OPERATOR,
        expected=_stack_one_by_one,
    ),
    Case(
        any_op.any,
        _any_samples,
        lambda chip: contract.dtypes_on(chip, any_op.DTYPES),
        lambda x: (lambda: any_op.any(x, 1), lambda: torch.any(x, 1)),
        operator=any_op.OPERATOR,
        expected=_any_one_by_one,
    ),
]
