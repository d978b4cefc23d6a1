"""Which elements of a whole tensor a call holds: a block that the user names, or this rank's part of a DTensor."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import InvalidArgumentError
from .box import Box, Shard

# The first fields of a Placement, for the ops that take only plain shards of a DTensor.
MESH_SCHEMA = "SymInt[] whole, int[] shard_dims, int[] mesh_shape, int[] ranks"
PLACEMENT_SCHEMA = f"{MESH_SCHEMA}, int[] split_factors, SymInt[] start"
MAX_WHOLE = 2**62

Runs = list[range]  # indices along one dim, in the order in which they are held


def _chunk(runs: Runs, count: int, index: int) -> Runs:
    """Chunk `index` of `count`, as torch.chunk splits, with empty chunks at the end if it runs out."""
    size = -(-sum(map(len, runs)) // count)
    first = index * size
    taken = []
    for run in runs:
        taken.append(run[max(0, first) : max(0, first + size)])
        first -= len(run)
    return [run for run in taken if run]


def _parts_of(runs: Runs) -> Iterator[tuple[slice, int]]:
    """Each run as a slice of the local tensor, with its start in the whole one."""
    for run, end in zip(runs, itertools.accumulate(map(len, runs))):
        yield slice(end - len(run), end), run.start


class Block(NamedTuple):
    """A part of the local tensor whose elements are neighbours in the whole tensor too."""

    local: tuple[slice, ...]
    starts: Sequence[int]  # in the whole tensor


class Placement(NamedTuple):
    """Where a tensor lies in a whole one, in the terms of PLACEMENT_SCHEMA.

    It is the same on every rank, and a kernel finds its own place when it runs. Ranks share the compile
    cache, whose key leaves out the rank, so a place written into the graph would be reused by the others.
    """

    whole: Sequence[int] = ()
    shard_dims: Sequence[int] = ()  # for each dim of the mesh; -1 where it replicates
    mesh_shape: Sequence[int] = ()
    ranks: Sequence[int] = ()  # of this mesh and its siblings, one after another, each in row-major order
    split_factors: Sequence[int] = ()  # for each dim of the mesh; above 1 for a strided shard
    start: Sequence[int] = ()  # of a plain tensor's block

    def rank(self) -> int | None:
        """This process's rank, if the place depends on it."""
        return torch.distributed.get_rank() if self.ranks else None

    def check_block(self, op: str, shape: Sequence[int], first_dim: int) -> None:
        """Checks that a block of `shape` fits. The dims before `first_dim` do not count."""
        if not len(self.whole) == len(self.start) == len(shape):
            found = f"{list(self.whole)} and {list(self.start)}"
            raise InvalidArgumentError(op, f"whole and start must have the tensor's {len(shape)} dims, got {found}")
        for dim in range(first_dim, len(shape)):
            if not 0 <= self.start[dim] <= self.whole[dim] - shape[dim]:
                raise InvalidArgumentError(
                    op, f"the block of shape {list(shape)} at start={list(self.start)} leaves whole={list(self.whole)}"
                )
        if math.prod(self.whole[first_dim:]) > MAX_WHOLE:
            raise InvalidArgumentError(op, f"whole must have at most 2**62 elements, got {list(self.whole)}")

    def _runs(self, op: str, shape: Sequence[int]) -> list[Runs]:
        """What this rank holds, on each of the dims that `shape` gives. It must add up to `shape`."""
        rank = torch.distributed.get_rank()
        if rank not in self.ranks:
            if math.prod(shape):
                raise InvalidArgumentError(
                    op, f"rank {rank} holds no shard of a tensor on the ranks {list(self.ranks)}"
                )
            return [[] for _ in shape]
        held = [[range(extent)] for extent in self.whole]
        place = self.ranks.index(rank)
        mesh_stride = math.prod(self.mesh_shape)
        for dim, count, factor in zip(self.shard_dims, self.mesh_shape, self.split_factors or itertools.repeat(1)):
            mesh_stride //= count
            coordinate = place // mesh_stride % count
            if dim >= 0:  # a strided shard is this rank's chunk of each of `factor` parts
                parts = [_chunk(held[dim], factor, part) for part in range(factor)]
                held[dim] = [run for part in parts for run in _chunk(part, count, coordinate)]
        expected = [sum(map(len, runs)) for runs in held[: len(shape)]]
        if list(shape) != expected and not (0 in shape and 0 in expected):
            raise InvalidArgumentError(
                op,
                f"the shard on rank {rank} must have shape {expected}, as Shard splits {list(self.whole)}, got "
                f"{list(shape)}. For uneven shards, give DTensor.from_local the global shape and stride",
            )
        return held[: len(shape)]

    def starts(self, op: str, shape: Sequence[int]) -> list[int]:
        """Where this rank's shard of `shape` starts in the whole tensor. It must not be strided."""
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
        runs_of_each_dim = self._runs(op, local.shape)
        if local.numel() == 0:
            return [Block(everything, [0] * local.dim())]
        return [
            Block(local=tuple(part for part, _ in parts), starts=[start for _, start in parts])
            for parts in itertools.product(*map(_parts_of, runs_of_each_dim))
        ]

    def shard_of(self, block: Block, shape: Sequence[int], first_dim: int = 0) -> Shard | None:
        """The elements of a block of `shape`, counted from `first_dim` on. None if that is all of them, or none."""
        whole = list(self.whole[first_dim:])
        shape = list(shape[first_dim:])
        if not whole or whole == shape or 0 in shape:
            return None
        return Shard(Box.within(whole, block.starts[first_dim:], shape), math.prod(whole))


UNSHARDED = Placement()
