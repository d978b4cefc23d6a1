"""A fill that cannot go straight into its tensor, through scratch of a bounded size."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from .. import _cpu
from ..core.box import Shard
from ..core.key import Key
from ..definition.distributions import UNIT, Draw
from ..definition.stream import ROUND

SLAB = 4 * ROUND  # elements

Index = tuple[int | slice, ...]
Filler = Callable[[Tensor, Draw, Key, Shard | None], None]


def standard_floats(device: torch.device) -> AbstractContextManager[object]:
    """torch's CPU ops follow each thread's floating-point mode."""
    return _cpu.StandardFloats() if device.type == "cpu" else nullcontext()


def slabs(shape: torch.Size, most: int) -> Iterator[Index]:
    """They cover a tensor in row-major order."""
    if shape.numel() <= most:
        yield ()
    elif step := most // shape[1:].numel():
        yield from ((slice(first, first + step),) for first in range(0, shape[0], step))
    else:
        yield from ((first, *rest) for first in range(shape[0]) for rest in slabs(shape[1:], most))


def fill_by_copies(out: Tensor, draw: Draw, key: Key, shard: Shard | None, device: torch.device, fill: Filler) -> None:
    """`fill` fills contiguous scratch on `device`. For a draw with an operand it is asked for uniform values."""
    operand, per_row = draw.operand, key.is_per_row
    box, total = shard or Shard.whole(out.shape[per_row:].numel())
    drawn, dtype = (draw, out.dtype) if operand is None else (UNIT, torch.float32)
    begin, scratch = 0, torch.empty(min(SLAB, out.numel()), dtype=dtype, device=device)
    for index in slabs(out.shape, SLAB):
        slab, ours = out[index], key
        values = scratch[: slab.numel()].view(slab.shape)
        if per_row and index:
            ours = key.rows(index[0] if isinstance(index[0], slice) else slice(index[0], index[0] + 1))
        if ours.is_per_row:
            fill(values, drawn, ours, shard)
        else:
            for local, part in box.parts(begin, begin + values.numel()):
                dense = values.view(-1)[local - begin :][: part.numel]
                fill(dense, drawn, ours, None if part.numel == total else Shard(part, total))
            begin = (begin + values.numel()) % box.numel
        if operand is not None:
            with standard_floats(device):
                values = draw.distribution.transform(values, operand[index].to(device), *draw.parameters).to(out.dtype)
        slab.copy_(values)
