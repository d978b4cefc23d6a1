"""The exponential fill and fold_in in torch ops. This is the definition: every other backend must give these bits."""

import torch
from torch import Tensor

from ..arguments import signed
from ..box import Box, Shard
from ..philox import TensorPhilox
from ..stream import LANES, ROUND, Piece, Stream, pieces, scale_for

# The one u whose logarithm, rounded to float64, falls on a midpoint of float32 and then rounds the wrong way.
_DOUBLE_ROUNDED = float.fromhex("0x1.827a74p-7")


class Transform:
    """From `count` int64 Philox words to float32 values, in buffers that each call reuses."""

    def __init__(self, lambd: float, count: int, device: torch.device) -> None:
        self._scale, self._half_step = torch.tensor([scale_for(lambd), 2.0**-33], dtype=torch.float32, device="cpu")
        self._values = torch.empty(count, dtype=torch.float32, device=device)
        self._u, self._log = torch.empty(2, count, dtype=torch.float64, device=device)

    def __call__(self, words: Tensor) -> Tensor:
        values = self._values.copy_(words)
        torch.add(self._half_step, values, alpha=2.0**-32, out=values).clamp_(max=1 - 2.0**-24)
        u = self._u.copy_(values)
        log = torch.log(u, out=self._log).add_(u.eq_(_DOUBLE_ROUNDED), alpha=2.0**-40)
        return values.copy_(log).mul_(self._scale)


def _first_block(stream: Stream, piece: Piece) -> int | Tensor:
    offset = stream.offset + piece.offset
    if stream.offset_tensor is None:
        return offset // 4
    # Nobody has seen this offset. Do as the NPU does: read it as unsigned, and round it up.
    return ((stream.offset_tensor + signed(offset + 3)) >> 2) & (2**62 - 1)


class _Filler:
    def __init__(self, out: Tensor, stream: Stream) -> None:
        # One thread is fastest when its buffers stay in cache. Many need more to share.
        widest = LANES // 8 if out.is_cpu and torch.get_num_threads() == 1 else LANES // 2
        self.out, self.stream, self.chunk = out, stream, min(widest, out.numel())
        self.philox = TensorPhilox(stream.seed, self.chunk, out.device)
        self.transform = Transform(stream.lambd, self.chunk, out.device)

    def write(self, begin: int, end: int, words: Tensor) -> None:
        count = min(self.chunk, end - begin)
        self.out[begin : begin + count].copy_(self.transform(words)[:count])

    def whole_piece(self, piece: Piece) -> None:
        first_block = _first_block(self.stream, piece)
        for first_lane in range(0, min(piece.end - piece.begin, LANES), self.chunk):
            lanes = torch.arange(first_lane, first_lane + self.chunk, device=self.out.device)
            for rounds, start in enumerate(range(piece.begin + first_lane, piece.end, ROUND)):
                for words, begin in zip(self.philox(first_block + rounds, lanes, 0), range(start, piece.end, LANES)):
                    self.write(begin, piece.end, words)

    def part_of_piece(self, piece: Piece, box: Box) -> None:
        first_block, end = _first_block(self.stream, piece), box.count_before(piece.end)
        for begin in range(box.count_before(piece.begin), end, self.chunk):
            index = box.global_index(torch.arange(begin, begin + self.chunk, device=self.out.device)) - piece.begin
            words = torch.stack(self.philox(first_block + index // ROUND, index % LANES, 0))
            self.write(begin, end, words.gather(0, (index // LANES % 4)[None])[0])


def fill(out: Tensor, stream: Stream, shard: Shard | None) -> None:
    """`out` is contiguous and not empty, on a device with float64."""
    filler = _Filler(out.view(-1), stream)
    box, total = shard or Shard.whole(out.numel())
    for piece in pieces(total, out.dtype, box.first, box.end):
        if box.numel == total:
            filler.whole_piece(piece)
        else:
            filler.part_of_piece(piece, box)


def fold_in(seeds: Tensor, ids: Tensor) -> Tensor:
    """The two have one shape."""
    if seeds.numel() == 0:
        return seeds.new_empty(seeds.shape)
    low, high, _, _ = TensorPhilox(seeds.reshape(-1), seeds.numel(), seeds.device)(ids.reshape(-1), 0, 1)
    return (high * 2**32 + low).view(seeds.shape)
