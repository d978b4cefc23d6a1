"""Sends an exponential fill to the backend for its device."""

import torch
from torch import Tensor

from ..box import Box, Shard
from ..stream import ROUND, Stream, check_offset, offset_increment
from . import aclnn, cpu, npu_fill, reference
from .choice import is_native
from .npu_fill import OP

_WITHOUT_FLOAT64 = ("npu", "mps", "xpu")  # on some or all of their models
_HOST_CHUNK = 8 * ROUND


def npu_operator(device: torch.device) -> str | None:
    """The aclnn operator that fills on `device`, if one does."""
    return npu_fill.operator() if aclnn.is_npu(device) and is_native() else None


def keeps_seeds_on_device(device: torch.device) -> bool:
    """Whether a fill on `device` can use a seed and an offset that the host has not seen."""
    return npu_operator(device) == npu_fill.TENSOR_SEEDS or device.type not in ("cpu", *_WITHOUT_FLOAT64)


def _read_back(op: str, device: torch.device, values: Tensor) -> list[int]:
    if values.is_cpu:
        aclnn.refuse_stale(op, device, "a seed or position")
    else:
        reason = "this route takes the seed and offset as host integers, and reading them back would sync"
        aclnn.refuse_capture(op, device, reason)
    return values.tolist()


def _on_host(stream: Stream, device: torch.device) -> Stream:
    seed, offset = stream.seed, stream.offset
    if isinstance(seed, Tensor):
        (seed,) = _read_back(OP, device, seed)
    if stream.offset_tensor is not None:
        offset += _read_back(OP, device, stream.offset_tensor)[0]
        check_offset(OP, offset)
    return Stream(seed, offset, None, stream.lambd)


def _fill_through_host(out: Tensor, stream: Stream, shard: Shard | None) -> None:
    aclnn.refuse_capture(OP, out.device, "this route fills on the host, and the copy would sync")
    flat = out.view(-1)
    box, total = shard or Shard.whole(flat.numel())
    for begin in range(0, flat.numel(), _HOST_CHUNK):
        for local, part in box.parts(begin, min(begin + _HOST_CHUNK, flat.numel())):
            values = torch.empty(part.numel, dtype=out.dtype, device="cpu")
            fill(values, stream, Shard(part, total))
            flat[local : local + part.numel].copy_(values)


def fill(out: Tensor, stream: Stream, shard: Shard | None = None, may_overrun: bool = False) -> None:
    """Fills `out` with the stream, or with the part of it that `shard` names."""
    is_dense = out.is_contiguous()
    if is_dense and out.is_cpu and is_native():
        cpu.fill(out, stream.seed, stream.offset, stream.lambd, shard)  # type: ignore[arg-type]
        return
    device = out.device
    operator = npu_operator(device)
    if operator != npu_fill.TENSOR_SEEDS and not keeps_seeds_on_device(device):
        stream = _on_host(stream, device)
    if out.numel() == 0:
        return
    if not is_dense and not (operator and shard is None and npu_fill.takes_strides(out)):
        dense = torch.empty(out.shape, dtype=out.dtype, device=device)
        fill(dense, stream, shard)
        out.copy_(dense)
    elif operator:
        npu_fill.fill(out, stream, shard, may_overrun)
    elif device.type in _WITHOUT_FLOAT64:
        _fill_through_host(out, stream, shard)
    else:
        reference.fill(out, stream, shard)


def noise_rows(op: str, like: Tensor, seeds: Tensor, positions: Tensor, first_token: int, vocabulary: int) -> Tensor:
    """Float32 noise of the shape of `like`: each row has its own seed and position, and costs one launch."""
    (rows, columns), device, increment = like.shape, like.device, offset_increment(vocabulary)
    if keeps_seeds_on_device(device):
        seeds = aclnn.upload(op, "seeds", seeds, device)
        offsets = aclnn.upload(op, "positions", positions, device) * increment
        streams = [Stream(seeds[row : row + 1], 0, offsets[row : row + 1]) for row in range(rows)]
    else:
        pairs = zip(_read_back(op, device, seeds), _read_back(op, device, positions))
        # A position that is out of range was on the device: the caller discards that row.
        streams = [Stream(seed, position * increment % 2**63) for seed, position in pairs]
    shard = None if columns == vocabulary else Shard(Box.run(first_token, columns), vocabulary)
    # Rows are filled in order, so each repairs the overrun of those before it, and the last runs into padding.
    noise = torch.empty(rows * columns + npu_fill.OVERRUN, dtype=torch.float32, device=device)
    for row, stream in enumerate(streams):
        fill(noise[row * columns : (row + 1) * columns], stream, shard, may_overrun=True)
    return noise[: rows * columns].view(rows, columns)
