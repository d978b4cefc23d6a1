"""What the ops need to know about DTensors. Nothing here imports them: whoever has one already has."""

import math
import sys
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _torch
from .definition.box import Box, Shard
from .errors import InvalidArgumentError

_MODULE = "torch.distributed.tensor"

DTensor = Any
Placement = Any

LAYOUT_SCHEMA = "SymInt[] whole, int[] shard_dims, int[] mesh_shape, int[] ranks"


def _api() -> Any:
    return sys.modules[_MODULE]


def is_dtensor(value: object) -> bool:
    return type(value) is not Tensor and _MODULE in sys.modules and isinstance(value, _api().DTensor)


def shard_dim(placement: Placement) -> int | None:
    """None for anything but a plain `Shard`: its subclasses lay their elements out differently."""
    return placement.dim if type(placement) is _api().Shard else None


def sharded(dim: int | None) -> Placement:
    return _api().Replicate() if dim is None else _api().Shard(dim)


def pending_max() -> Placement:
    return _api().Partial("max")


class Layout(NamedTuple):
    """How a tensor is spread over ranks, in the terms of LAYOUT_SCHEMA.

    It is the same on every rank, and a kernel finds its own place when it runs. Ranks share the compile
    cache, whose key leaves out the rank, so a place written into the graph would be reused by the others.
    """

    whole: Sequence[int]
    shard_dims: Sequence[int]  # for each dim of the mesh; -1 where it replicates
    mesh_shape: Sequence[int]
    ranks: Sequence[int]  # of this mesh and its siblings, one after another, each in row-major order

    def starts(self, op: str, local_shape: Sequence[int]) -> list[int]:
        """Where this rank's shard starts on each of the dims that `local_shape` gives."""
        starts, sizes = [0] * len(self.whole), list(self.whole)
        rank = torch.distributed.get_rank()
        if rank not in self.ranks:
            return starts
        place, inner = self.ranks.index(rank), math.prod(self.mesh_shape)
        for dim, count in zip(self.shard_dims, self.mesh_shape):
            inner //= count
            if dim >= 0:
                chunk = -(-sizes[dim] // count)  # as torch.chunk splits
                skipped = min(place // inner % count * chunk, sizes[dim])
                starts[dim] += skipped
                sizes[dim] = min(chunk, sizes[dim] - skipped)
        expected = sizes[: len(local_shape)]
        if list(local_shape) != expected and not (0 in local_shape and 0 in expected):
            raise InvalidArgumentError(
                op,
                f"the shard on rank {rank} must have shape {expected}, as Shard splits {list(self.whole)}, got "
                f"{list(local_shape)}. For uneven shards, give DTensor.from_local the global shape and stride",
            )
        return starts

    def shard(self, op: str, local: Tensor) -> Shard | None:
        """The elements that this rank holds. None if that is all of them, or none."""
        if not self.ranks:
            return None
        if local.numel() and (local.dim() != len(self.whole) or torch.distributed.get_rank() not in self.ranks):
            raise InvalidArgumentError(
                op, f"this rank holds no shard of shape {list(local.shape)} of a tensor of shape {list(self.whole)}"
            )
        starts = self.starts(op, local.shape)
        return Shard(Box.within(self.whole, starts, local.shape), math.prod(self.whole)) if local.numel() else None


UNSHARDED = Layout((), (), (), ())

_mesh_ranks: "weakref.WeakKeyDictionary[Any, list[int]]" = weakref.WeakKeyDictionary()


def _ranks_of(mesh: Any) -> list[int]:
    if mesh not in _mesh_ranks:
        _mesh_ranks[mesh] = _torch.ranks_of_sibling_meshes(mesh)
    return _mesh_ranks[mesh]


def layout_of(op: str, name: str, tensor: DTensor) -> Layout:
    dims = [shard_dim(placement) for placement in tensor.placements]
    if any(dim is None and not each.is_replicate() for dim, each in zip(dims, tensor.placements)):
        raise InvalidArgumentError(
            op, f"the placements of {name} must be Shard or Replicate, got {tensor.placements}; redistribute it first"
        )
    shard_dims = [-1 if dim is None else dim % tensor.dim() for dim in dims]
    return Layout(tensor.shape, shard_dims, tensor.device_mesh.shape, _ranks_of(tensor.device_mesh))


def local_of(tensor: DTensor) -> Tensor:
    """The shard itself, outside autograd."""
    return _torch.local_tensor(tensor).detach()


def whole_of(tensor: Any) -> Any:
    """All of a DTensor, which costs no communication if it is replicated. Anything else is returned as it is."""
    return tensor.full_tensor() if is_dtensor(tensor) else tensor


def assemble(local: Tensor, like: DTensor, placements: Sequence[Placement], shape: Sequence[int]) -> DTensor:
    """A contiguous DTensor on the mesh of `like`, with any pending reduction carried out."""
    strides = tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
    tensor = _api().DTensor.from_local(local, like.device_mesh, placements, shape=torch.Size(shape), stride=strides)
    return settle([tensor])[0]


def settle(tensors: Sequence[DTensor], whole_dims: Collection[int] = ()) -> list[DTensor]:
    """Gives the tensors the same placements: a Shard that all have, outside `whole_dims`, or else Replicate."""
    placements = []
    for column in zip(*(tensor.placements for tensor in tensors)):
        dims = {shard_dim(placement) for placement in column}
        placements.append(sharded(dims.pop() if len(dims) == 1 and dims.isdisjoint(whole_dims) else None))
    return [t if list(t.placements) == placements else t.redistribute(placements=placements) for t in tensors]


def copy_into(op: str, out: DTensor, result: DTensor) -> DTensor:
    layout_of(op, "out", out)
    return out.copy_(result.redistribute(placements=out.placements))


def on_gathered(function: Callable[..., Tensor], first: DTensor, *others: Any) -> DTensor:
    """Every rank computes all of `function`, and the result is replicated."""
    result = function(*map(whole_of, (first, *others)))
    return assemble(result, first, [sharded(None)] * first.device_mesh.ndim, result.shape)


def check_one_mesh(op: str, name: str, tensors: Sequence[Tensor]) -> None:
    meshes = [getattr(tensor, "device_mesh", None) for tensor in tensors]
    for i, mesh in enumerate(meshes):
        if mesh != meshes[0]:
            found = f"{meshes[0] or 'a plain tensor'} at index 0 and {mesh or 'a plain tensor'} at index {i}"
            raise InvalidArgumentError(op, f"{name} must be all plain tensors or all DTensors on one mesh, got {found}")
