"""The exponential fill in torch ops. This is the definition: every other backend must give these bits."""

import torch
from torch import Tensor

from ..arguments import signed
from ..box import Box, Shard
from ..philox import Word, halves, philox
from ..stream import LANES, ROUND, Piece, Stream, pieces

# The one u whose logarithm, rounded to float64, falls on a midpoint of float32 and then rounds the wrong way.
_DOUBLE_ROUNDED = float.fromhex("0x1.827a74p-7")


def exponential_from_words(words: Tensor, lambd: float) -> Tensor:
    """The float32 values for int64 Philox words."""
    u = words.float().mul_(2.0**-32).add_(2.0**-33).clamp_(max=1 - 2.0**-24).double()
    log = u.log().add_(u.eq_(_DOUBLE_ROUNDED), alpha=2.0**-40)
    return log.float().mul_(-1 / torch.tensor(lambd, dtype=torch.float32, device="cpu"))


def _first_block(stream: Stream, piece: Piece) -> Word:
    offset = stream.offset + piece.offset
    if stream.offset_tensor is None:
        return offset // 4
    # Nobody has seen this offset. Do as the NPU does: read it as unsigned, and round it up.
    return ((stream.offset_tensor + signed(offset + 3)) >> 2) & (2**62 - 1)


def _chunk(device: torch.device) -> int:
    """Lanes a step. One thread is fastest when its buffers stay in cache; many need more to share."""
    return LANES // 8 if device.type == "cpu" and torch.get_num_threads() == 1 else LANES // 2


def _fill_piece(out: Tensor, stream: Stream, first_block: Word) -> None:
    chunk, numel = _chunk(out.device), out.numel()
    for first_lane in range(0, min(numel, LANES), chunk):
        lanes = torch.arange(first_lane, min(first_lane + chunk, numel), device=out.device)
        for start in range(first_lane, numel, ROUND):
            words = philox((*halves(first_block + start // ROUND), lanes, 0), stream.seed)
            for word, begin in zip(words, range(start, numel, LANES)):
                row = out[begin : begin + chunk]
                row.copy_(exponential_from_words(word[: row.numel()], stream.lambd))


def _fill_box(out: Tensor, stream: Stream, first_block: Word, box: Box, piece: Piece) -> None:
    chunk, end = _chunk(out.device), box.count_before(piece.end)
    for begin in range(box.count_before(piece.begin), end, chunk):
        index = box.global_index(torch.arange(begin, min(begin + chunk, end), device=out.device)) - piece.begin
        words = philox((*halves(first_block + index // ROUND), index % LANES, 0), stream.seed)
        word = torch.stack(words).gather(0, (index // LANES % 4)[None])[0]
        out[begin : begin + word.numel()].copy_(exponential_from_words(word, stream.lambd))


def fill(out: Tensor, stream: Stream, shard: Shard | None) -> None:
    """`out` is contiguous, on a device with float64."""
    flat = out.view(-1)
    box, total = shard or Shard.whole(flat.numel())
    for piece in pieces(total, out.dtype, box.first, box.end):
        if box.numel == total:
            _fill_piece(flat[piece.begin : piece.end], stream, _first_block(stream, piece))
        else:
            _fill_box(flat, stream, _first_block(stream, piece), box, piece)
