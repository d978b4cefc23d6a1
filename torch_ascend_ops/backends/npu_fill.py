"""The exponential fill on CANN's two kernels."""

import functools

import torch
from torch import Tensor

from ..arguments import signed
from ..box import Shard
from ..chips import A2_ARCH, A5_ARCHES
from ..constants import int64_tensor
from ..stream import ROUND, Stream, piece_limit, pieces, scale_for
from . import aclnn, cann

OP = "stateless_exponential_"
TENSOR_SEEDS = "aclnnStatelessExponentialTensor"
HOST_SEEDS = "aclnnSimThreadExponential"

OVERRUN = 1536  # the A2 and A3 kernel stores whole tiles, up to this many elements past the end
WINDOW = 16 * ROUND  # the most scratch that a fill uses: 41 MB in float32


@functools.cache
def operator() -> str | None:
    """The aclnn operator that fills on this chip and this CANN. Older chips have none."""
    arch = cann.chip(OP).arch
    if arch in A5_ARCHES:
        return TENSOR_SEEDS if cann.library_of(TENSOR_SEEDS) else HOST_SEEDS
    return HOST_SEEDS if arch == A2_ARCH else None


def _on_device(value: int | Tensor, device: torch.device) -> Tensor:
    return int64_tensor([value], device) if isinstance(value, int) else value


def _draw(out: Tensor, stream: Stream, extra_offset: int) -> None:
    """One launch."""
    device, offset = out.device, signed(stream.offset + extra_offset)
    if operator() == HOST_SEEDS:
        aclnn.launch(OP, HOST_SEEDS, device, aclnn.describe_alone(out), out.numel(), stream.lambd, stream.seed, offset)
        return
    seed = _on_device(stream.seed, device)
    base = _on_device(0 if stream.offset_tensor is None else stream.offset_tensor, device)
    tensors = aclnn.describe(out), aclnn.describe_alone(seed), aclnn.describe_alone(base)
    aclnn.launch(OP, TENSOR_SEEDS, device, *tensors, offset, stream.lambd)


def takes_strides(out: Tensor) -> bool:
    """Whether one launch can fill `out` whatever its strides."""
    return operator() == TENSOR_SEEDS and out.numel() <= piece_limit(out.dtype)


def _fill_through_windows(flat: Tensor, stream: Stream, shard: Shard, rescale: bool) -> None:
    """A kernel can start only where a round does. So fill from there into scratch, and copy our elements out."""
    box, total = shard
    drawn = stream._replace(lambd=1.0) if rescale else stream
    room = min(WINDOW, box.end - max(0, box.first - ROUND)) + OVERRUN
    scratch = torch.empty(room, dtype=torch.float32 if rescale else flat.dtype, device=flat.device)
    for piece in pieces(total, flat.dtype, box.first, box.end):
        begin, piece_end = box.count_before(piece.begin), box.count_before(piece.end)
        while begin < piece_end:
            rounds = (box.global_index(begin) - piece.begin) // ROUND
            origin = piece.begin + rounds * ROUND
            end = min(box.count_before(origin + WINDOW), piece_end)
            window = scratch[: box.global_index(end - 1) + 1 - origin]
            _draw(window, drawn, piece.offset + 4 * rounds)
            if rescale:
                window.mul_(-scale_for(stream.lambd))
            for local, part in box.parts(begin, end):
                # A kernel takes at most 8 dims, and a box may have a ninth of size 1.
                ours = scratch.as_strided(part.sizes, part.strides, part.first - origin).squeeze()
                flat[local : local + part.numel].view(ours.shape).copy_(ours)
            begin = end


def fill(out: Tensor, stream: Stream, shard: Shard | None, may_overrun: bool) -> None:
    """`out` is contiguous unless `takes_strides`. The seed and offset are ints unless the operator takes tensors."""
    if shard is None and takes_strides(out):
        _draw(out, stream, 0)
        return
    flat = out.view(-1)
    is_a2 = cann.chip(OP).arch == A2_ARCH
    # The A2 kernel divides by lambd, where the stream multiplies by its reciprocal. At 1 the two agree.
    rescale = is_a2 and stream.lambd != 1
    if shard is not None or rescale or (is_a2 and not may_overrun):
        _fill_through_windows(flat, stream, shard or Shard.whole(flat.numel()), rescale)
        return
    for piece in pieces(flat.numel(), flat.dtype, 0, flat.numel()):
        _draw(flat[piece.begin : piece.end], stream, piece.offset)
