"""From the seeds, offsets and blocks that users type to a Key and a Placement. torch.compile traces all of this."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

import torch
from torch import Tensor

from ...core.arguments import as_bits, as_int, as_int64_tensor, as_ints, as_traced, is_many, shown
from ...core.int64_tensor import int64_tensor
from ...core.key import Key
from ...errors import InvalidArgumentError

Seed = SupportsIndex | Iterable[SupportsIndex] | Tensor
Sizes = SupportsIndex | Sequence[SupportsIndex]


def _one_element(op: str, name: str, tensor: Tensor) -> Tensor:
    if tensor.numel() != 1 or tensor.dtype not in (torch.int64, torch.uint64):
        raise InvalidArgumentError(op, f"{name} must be an int or an int64 tensor of one element, got {shown(tensor)}")
    return (tensor if tensor.dtype == torch.int64 else tensor.view(torch.int64)).reshape(1)


def _seed_fields(op: str, seed: Any, shape: Sequence[int]) -> tuple[Tensor | None, int]:
    if isinstance(seed, Tensor):
        is_per_row = seed.dim() == 1 and (seed.shape[0] != 1 or (len(shape) > 0 and shape[0] == 1))
        return as_int64_tensor(op, "seed", seed) if is_per_row else _one_element(op, "seed", seed), 0
    if not is_many(seed):
        return None, as_bits(op, "seed", seed)
    seeds = [as_bits(op, "each of seed", each) for each in seed]
    if not shape or len(seeds) != shape[0]:
        raise InvalidArgumentError(
            op, f"seed must be one int, or have one for each index of dim 0 of shape {list(shape)}, got {len(seeds)}"
        )
    return int64_tensor(seeds), 0


def as_key(op: str, seed: Seed, offset: Any, shape: Sequence[int]) -> Key:
    """For a tensor of `shape`. With an empty one, the seed must be a single one."""
    fields, offset = _seed_fields(op, as_traced(seed), shape), as_traced(offset)
    if isinstance(offset, Tensor):
        return Key(op, *fields, _one_element(op, "offset", offset), 0)
    key = Key(op, *fields, None, as_int(op, "offset", offset))
    if not torch.compiler.is_compiling():  # no kernel runs for meta and fake tensors
        key.check_total()
    return key


def device_of(*typed: Any) -> torch.device | None:
    """Where a result goes by default: beside a seed or offset that is a tensor."""
    tensors = [each for each in typed if isinstance(each, Tensor)]
    accelerators = [tensor.device for tensor in tensors if not tensor.is_cpu]
    return accelerators[0] if accelerators else tensors[0].device if tensors else None


def as_block(
    op: str, whole: Sizes | None, start: Sizes | None, seed: Seed, shape: Sequence[int], splits: bool = False
) -> tuple[list[int], list[int]]:
    """`splits` says that the numbers of a tensor above 2 GiB depend on its size."""
    if whole is None:
        if start is not None:
            raise InvalidArgumentError(op, "start needs whole, the shape of the tensor that this is a block of")
        return [], []
    sizes = as_ints(op, "whole", whole)
    starts = [0] * len(sizes) if start is None else as_ints(op, "start", start)
    if not sizes and (shape or starts):
        raise InvalidArgumentError(op, f"whole and start must have the tensor's {len(shape)} dims, got [] and {starts}")
    if not (sizes and starts and shape and is_many(seed) and shape[0] == 1):
        return sizes, starts
    # Below here a key cannot say whether its one seed is the tensor's or the row's.
    if isinstance(seed, Tensor) and (starts[0] != 0 or (splits and sizes[0] > 1 and math.prod(sizes) > 2**29)):
        raise InvalidArgumentError(
            op,
            f"for a block of one row of whole={sizes}, a seed tensor of shape [1] is ambiguous. Pass seed[0] for the "
            "whole tensor's seed, or 1 and 0 as dim 0 of whole and start for the row's own",
        )
    return [1, *sizes[1:]], [0, *starts[1:]]
