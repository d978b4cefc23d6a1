"""Which elements of a whole tensor a call holds: a block that the user names, or this rank's part of a DTensor."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import InvalidArgumentError
from .box import Box, Shard

MESH_SCHEMA = "SymInt[] whole, int[] shard_dims, int[] mesh_shape, int[] ranks"
# The same, for ops that also take strided shards and blocks.
PLACEMENT_SCHEMA = f"{MESH_SCHEMA}, int[] split_factors, SymInt[] start"
MAX_WHOLE = 2**62

Runs = list[range]  # indices along one dim, in the order in which they are held


def _chunk(runs: Runs, count: int, index: int) -> Runs:
    """As torch.chunk splits, with empty chunks at the end if it runs out."""
    size, taken, passed = -(-sum(map(len, runs)) // count), [], 0
    for run in runs:
        taken.append(run[max(0, index * size - passed) : max(0, (index + 1) * size - passed)])
        passed += len(run)
    return [run for run in taken if run]


class Block(NamedTuple):
    local: tuple[slice, ...]
    starts: Sequence[int]


class Placement(NamedTuple):
    """In the terms of PLACEMENT_SCHEMA.

    It is the same on every rank, and a kernel finds its own place when it runs. Ranks share the compile
    cache, whose key leaves out the rank, so a place written into the graph would be reused by the others.
    """

    whole: Sequence[int] = ()
    shard_dims: Sequence[int] = ()  # for each dim of the mesh; -1 where it replicates
    mesh_shape: Sequence[int] = ()
    ranks: Sequence[int] = ()  # of this mesh and its siblings, one after another, each in row-major order
    split_factors: Sequence[int] = ()  # for each dim of the mesh; above 1 for a strided shard
    start: Sequence[int] = ()  # of a plain tensor's block

    def check_block(self, op: str, shape: Sequence[int], first_dim: int) -> None:
        """The dims before `first_dim` do not count."""
        if not len(self.whole) == len(self.start) == len(shape):
            found = f"{list(self.whole)} and {list(self.start)}"
            raise InvalidArgumentError(op, f"whole and start must have the tensor's {len(shape)} dims, got {found}")
        if any(
            not 0 <= start <= extent - size
            for extent, start, size in list(zip(self.whole, self.start, shape))[first_dim:]
        ):
            raise InvalidArgumentError(
                op, f"the block of shape {list(shape)} at start={list(self.start)} leaves whole={list(self.whole)}"
            )
        if math.prod(self.whole[first_dim:]) > MAX_WHOLE:
            raise InvalidArgumentError(op, f"whole must have at most 2**62 elements, got {list(self.whole)}")

    def _runs(self, op: str, shape: Sequence[int]) -> list[Runs]:
        """What this rank holds, on each of the dims that `shape` gives."""
        rank = torch.distributed.get_rank()
        if rank not in self.ranks:
            if math.prod(shape):
                raise InvalidArgumentError(
                    op, f"rank {rank} holds no shard of a tensor on the ranks {list(self.ranks)}"
                )
            return [[] for _ in shape]
        held = [[range(extent)] for extent in self.whole]
        place, inner = self.ranks.index(rank), math.prod(self.mesh_shape)
        for dim, count, factor in zip(self.shard_dims, self.mesh_shape, self.split_factors or itertools.repeat(1)):
            inner //= count
            if dim >= 0:
                parts = (_chunk(held[dim], factor, part) for part in range(factor))
                held[dim] = [run for part in parts for run in _chunk(part, count, place // inner % count)]
        expected = [sum(map(len, runs)) for runs in held[: len(shape)]]
        if list(shape) != expected and not (0 in shape and 0 in expected):
            raise InvalidArgumentError(
                op,
                f"the shard on rank {rank} must have shape {expected}, as Shard splits {list(self.whole)}, got "
                f"{list(shape)}. For uneven shards, give DTensor.from_local the global shape and stride",
            )
        return held[: len(shape)]

    def starts(self, op: str, shape: Sequence[int]) -> list[int]:
        """Of a shard that is not strided."""
        return [runs[0].start if runs else 0 for runs in self._runs(op, shape)]

    def blocks(self, op: str, local: Tensor, first_dim: int = 0) -> list[Block]:
        """Checks `local`, and splits it where its elements are not neighbours in the whole tensor."""
        everything = (slice(None),) * local.dim()
        if not self.ranks:
            if self.whole:
                self.check_block(op, local.shape, first_dim)
            return [Block(everything, self.start)]
        if local.numel() and local.dim() != len(self.whole):
            raise InvalidArgumentError(op, f"a tensor of shape {list(self.whole)} has no shard of {local.dim()} dims")

        def pieces(runs: Runs) -> Iterator[tuple[slice, int]]:
            for run, end in zip(runs, itertools.accumulate(map(len, runs))):
                yield slice(end - len(run), end), run.start

        found = itertools.product(*map(pieces, self._runs(op, local.shape)))
        blocks = [Block(tuple(part for part, _ in block), [start for _, start in block]) for block in found]
        return blocks if local.numel() else [Block(everything, [0] * local.dim())]

    def shard_of(self, block: Block, shape: Sequence[int], first_dim: int = 0) -> Shard | None:
        """The block's elements, counted from `first_dim` on. None if that is all of them, or none."""
        whole, shape = list(self.whole[first_dim:]), list(shape[first_dim:])
        if not whole or whole == shape or 0 in shape:
            return None
        return Shard(Box.within(whole, block.starts[first_dim:], shape), math.prod(whole))


UNSHARDED = Placement()
