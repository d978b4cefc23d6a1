"""What the ops need to know about DTensors. Nothing here imports their module: a caller with one already has."""

import math
import sys
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch import Tensor

from ..errors import InvalidArgumentError
from . import _torch
from .placement import Placement

_MODULE = "torch.distributed.tensor"

DTensor = Any
MeshPlacement = Any


def _api() -> Any:
    return sys.modules[_MODULE]


def is_dtensor(value: object) -> bool:
    return type(value) is not Tensor and _MODULE in sys.modules and isinstance(value, _api().DTensor)


def shard_dim(placement: MeshPlacement) -> int | None:
    """The dim of a plain `Shard`, and else None: its subclasses lay their elements out differently."""
    return placement.dim if type(placement) is _api().Shard else None


def sharded(dim: int | None) -> MeshPlacement:
    """`Shard(dim)`, or `Replicate()` for None."""
    return _api().Replicate() if dim is None else _api().Shard(dim)


def pending_max() -> MeshPlacement:
    """The placement of local results whose maximum over the ranks is still to be taken."""
    return _api().Partial("max")


_mesh_ranks: "weakref.WeakKeyDictionary[Any, list[int]]" = weakref.WeakKeyDictionary()


def _ranks_of(mesh: Any) -> list[int]:
    if mesh not in _mesh_ranks:
        _mesh_ranks[mesh] = _torch.ranks_of_sibling_meshes(mesh)
    return _mesh_ranks[mesh]


def placement_of(op: str, name: str, tensor: DTensor, strided: bool = False) -> Placement:
    """How a DTensor is split. `strided` also allows the strided shards of FSDP over tensor parallelism."""
    factors = [_torch.split_factor(placement) if strided else None for placement in tensor.placements]
    dims = [shard_dim(each) if factor is None else each.dim for each, factor in zip(tensor.placements, factors)]
    if any(dim is None and not each.is_replicate() for dim, each in zip(dims, tensor.placements)):
        raise InvalidArgumentError(
            op,
            f"the placements of {name} must be Shard or Replicate, got {tensor.placements}. "
            f"Pass the new tensor that {name}.redistribute(...) returns",
        )
    return Placement(
        whole=tensor.shape,
        shard_dims=[-1 if dim is None else dim % tensor.dim() for dim in dims],
        mesh_shape=tensor.device_mesh.shape,
        ranks=_ranks_of(tensor.device_mesh),
        split_factors=[factor or 1 for factor in factors],
    )


def local_like(tensor: Tensor, like: DTensor) -> Tensor:
    """The part of `tensor`, which has the shape of `like`, that lies beside this rank's shard of that."""
    if not is_dtensor(tensor):
        return local_of(_api().distribute_tensor(tensor, like.device_mesh, like.placements, src_data_rank=None))
    return local_of(tensor.redistribute(placements=like.placements))  # type: ignore[attr-defined]


def local_of(tensor: DTensor) -> Tensor:
    """The shard itself, outside autograd."""
    return _torch.local_tensor(tensor).detach()


def whole_of(tensor: Any) -> Any:
    """All of a DTensor, which costs no communication if it is replicated. Anything else is returned as it is."""
    if not is_dtensor(tensor):
        return tensor
    # torch 2.7 cannot differentiate a `full_tensor` that has nothing to do.
    return tensor.to_local() if all(each.is_replicate() for each in tensor.placements) else tensor.full_tensor()


def assemble(local: Tensor, like: DTensor, placements: Sequence[MeshPlacement], shape: Sequence[int]) -> DTensor:
    """A contiguous DTensor on the mesh of `like`, with any pending reduction carried out."""
    strides = tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))
    tensor = _api().DTensor.from_local(local, like.device_mesh, placements, shape=torch.Size(shape), stride=strides)
    return settle([tensor])[0]


def settle(tensors: Sequence[DTensor], whole_dims: Collection[int] = ()) -> list[DTensor]:
    """Gives the tensors the same placements: a Shard that all have, outside `whole_dims`, or else Replicate."""
    placements = []
    for column in zip(*(tensor.placements for tensor in tensors)):
        dims = {shard_dim(placement) for placement in column}
        may_stay = len(dims) == 1 and dims.isdisjoint(whole_dims)
        placements.append(sharded(dims.pop() if may_stay else None))
    return [t if list(t.placements) == placements else t.redistribute(placements=placements) for t in tensors]


def copy_into(op: str, out: DTensor, result: DTensor) -> DTensor:
    placement_of(op, "out", out)  # it refuses those that cannot be written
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
