"""Rows on which the samplers are checked: ties, infinities, the ends of float32 and the smallest noise."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ...ops.draws.exponential import stateless_exponential
from ...routes.proof import SMALLEST_SEED, SMALLEST_TOKEN

__all__ = ["SMALLEST_SEED"]


def _rows() -> Tensor:
    return stateless_exponential((6, 500), 2, dtype=torch.float32, device="cpu")


def weights() -> Iterator[Tensor]:
    yield _rows()
    yield _rows().round().half().t().contiguous().t()
    yield _rows() * torch.tensor([1e-42, 1e-30, 1, 1e5, 1e30, 1e37])[:, None]


def logits() -> Iterator[Tensor]:
    yield _rows()
    yield (_rows().round() * (_rows() - 1).sign()).half()  # many ties, and both zeros
    yield _rows().where(_rows() > 2.5, -math.inf).bfloat16()


def lightest_winner() -> Tensor:
    """A token too light for the stream's own smallest value to lift, which wins in the samplers' finer noise."""
    row = torch.zeros(1, SMALLEST_TOKEN + 1)
    row[0, 0], row[0, -1] = 1, 4e-8
    return row
