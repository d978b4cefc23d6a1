"""The layout of the random stream: rounds, offsets and the pieces of a large tensor. See docs/stream.md."""

from collections.abc import Iterator
from typing import NamedTuple, SupportsIndex

import torch

from .. import checks
from ..core.arguments import as_int
from ..errors import InvalidArgumentError

LANES = 159_744
ROUND = 4 * LANES
DTYPES = (torch.float32, torch.float16, torch.bfloat16)


class Piece(NamedTuple):
    """Elements `begin` to `end` of a tensor are a fill of their own, at `offset` more than the call's."""

    begin: int
    end: int
    offset: int


def piece_limit(dtype: torch.dtype) -> int:
    """The most elements in one piece: the last must start below byte 2**31 - 1."""
    return (2**31 - 2) // dtype.itemsize + 1


def _piece_increment(numel: int) -> int:
    return 4 * ((numel + ROUND - 1) // ROUND)


def _increment_of_pieces(numel: int, limit: int) -> int:
    # After some halvings there are `count` pieces, of `size` or `size + 1` elements.
    count = 1
    while numel // count > limit:
        count *= 2
    size, larger = numel // count, numel % count
    one_larger = _piece_increment(size + 1)
    if size == limit:
        one_larger = _piece_increment((size + 1) // 2) + _piece_increment(size // 2 + 1)
    return (count - larger) * _piece_increment(size) + larger * one_larger


def pieces(numel: int, dtype: torch.dtype, begin: int, end: int) -> Iterator[Piece]:
    """The pieces of a tensor of `numel` elements that hold any of its elements from `begin` to `end`."""
    limit = piece_limit(dtype)

    def split(first: int, size: int, offset: int) -> Iterator[Piece]:
        if max(first, begin) >= min(first + size, end):
            return
        if size <= limit:
            yield Piece(first, first + size, offset)
        else:
            half = size // 2
            yield from split(first, half, offset)
            yield from split(first + half, size - half, offset + _increment_of_pieces(half, limit))

    return split(0, numel, 0 if numel <= limit else _piece_increment(numel))


def offset_increment(numel: SupportsIndex, dtype: torch.dtype = torch.float32) -> int:
    """How much offset a fill of `numel` elements uses. Step by this, and no number is drawn twice."""
    count = as_int("offset_increment", "numel", numel)
    if count < 0:
        raise InvalidArgumentError("offset_increment", f"numel must not be negative, got {count}")
    checks.check_dtype(dtype, DTYPES, op="offset_increment", name="dtype")
    if count <= piece_limit(dtype):
        return _piece_increment(count)
    return _piece_increment(count) + _increment_of_pieces(count, piece_limit(dtype))
