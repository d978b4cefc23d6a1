"""fold_in: new seeds from a seed and some identifiers."""

from collections.abc import Iterator
from typing import Any, SupportsIndex, overload

import torch
from torch import Tensor

from .. import checks, sharding
from ..arguments import IntOrTensor, as_bits, as_int64_tensor, as_traced, is_many, signed
from ..backends import aclnn, cpu, reference
from ..backends.choice import is_native
from ..constants import int64_tensor
from ..errors import InvalidArgumentError
from ..library import LIBRARY, Keys, batch_first, composite, kernel
from ..philox import MASK, philox
from .info import OpInfo, route

OP = "fold_in"


def _device_of(seeds: Tensor, ids: Tensor) -> torch.device:
    return ids.device if seeds.is_cpu else seeds.device


def _folded_like(seeds: Tensor, ids: Tensor) -> Tensor:
    return seeds.new_empty(torch.broadcast_shapes(seeds.shape, ids.shape), device=_device_of(seeds, ids))


# A kernel, because inductor's C++ may assume that the products do not overflow.
@kernel("_fold_seeds(Tensor seeds, Tensor ids) -> Tensor", _folded_like)
def _fold_tensors(seeds: Tensor, ids: Tensor) -> Tensor:
    device = _device_of(seeds, ids)
    seeds, ids = torch.broadcast_tensors(
        aclnn.upload(OP, "seed", seeds, device), aclnn.upload(OP, "an id", ids, device)
    )
    return (cpu if seeds.is_cpu and is_native() else reference).fold_in(seeds, ids)


@torch.library.register_vmap(_fold_tensors.op, lib=LIBRARY)
def _fold_batched(info: Any, in_dims: tuple[int | None, ...], *operands: Tensor) -> tuple[Tensor, int]:
    batched = [batch_first(each, dim, info.batch_size) for each, dim in zip(operands, in_dims)]
    rank = max(each.dim() for each in batched)
    return _fold_tensors.op(*(each[(slice(None), *[None] * (rank - each.dim()))] for each in batched)), 0


@composite("_fold_in(Tensor seeds, Tensor ids) -> Tensor")
def _fold_in(keys: Keys, seeds: Tensor, ids: Tensor) -> Tensor:
    checks.broadcast_shape(seeds, ids, op=OP)
    if not (seeds.is_cpu or ids.is_cpu or seeds.device == ids.device):
        raise InvalidArgumentError(
            OP, f"tensors must be on the CPU or on one device, got {seeds.device} and {ids.device}"
        )
    return _fold_tensors(keys, sharding.whole_of(seeds), sharding.whole_of(ids))


def _is_symbolic(*numbers: int) -> bool:
    if not torch.compiler.is_compiling():
        return False
    from torch.fx.experimental.symbolic_shapes import has_static_value

    return not all(has_static_value(number) for number in numbers)


def _fold_ints(seed: int, identifier: int) -> int:
    if _is_symbolic(seed, identifier):  # ten rounds of symbolic arithmetic would swamp the compiler
        return _fold_in(int64_tensor([seed]), int64_tensor([identifier])).item()
    # The last counter word keeps this apart from the noise, whose counters end in 0.
    low, high, _, _ = philox((identifier & MASK, (identifier >> 32) & MASK, 0, 1), seed)
    return signed(high * 2**32 + low)


def _as_operand(name: str, value: Any) -> int | Tensor:
    value = as_traced(value)
    if isinstance(value, Tensor):
        return as_int64_tensor(OP, name, value)
    if is_many(value):
        return int64_tensor([as_bits(OP, name, each) for each in value])
    return as_bits(OP, name, value)


@overload
def fold_in(seed: Tensor, *ids: IntOrTensor) -> Tensor: ...  # type: ignore[overload-overlap]
@overload
def fold_in(seed: SupportsIndex, *ids: int) -> int: ...
@overload
def fold_in(seed: SupportsIndex, *ids: IntOrTensor) -> Any: ...
def fold_in(seed: IntOrTensor, *ids: IntOrTensor) -> int | Tensor:
    """A seed whose stream is independent of `seed`'s, and of that of any other sequence of `ids`.

    Ints give an int from 0 to 2**64 - 1. Tensors and lists broadcast, and give an int64 tensor.
    """
    result = _as_operand("seed", seed)
    for each in ids:
        identifier = _as_operand("each id", each)
        if isinstance(result, Tensor):
            if not isinstance(identifier, Tensor):
                identifier = int64_tensor([identifier], result.device)[0]
            result = _fold_in(result, identifier)
        elif isinstance(identifier, Tensor):
            result = _fold_in(int64_tensor([result], identifier.device)[0], identifier)
        else:
            result = _fold_ints(result, identifier)
    return result if isinstance(result, Tensor) else result % 2**64


def _samples(device: torch.device) -> Iterator[tuple[Any, ...]]:
    yield torch.tensor([0]).to(device), torch.tensor([0]).to(device)
    yield torch.tensor([[-1], [2**63 - 1]]).to(device), torch.tensor([1, 2**40, -5]).to(device)


INFO = OpInfo(OP, _fold_in, _samples, lambda chip: (torch.int64,), (), lambda: route("torch_npu's integer ops"))
