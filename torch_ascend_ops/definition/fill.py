"""A fill in torch ops: the stream's words, and what a distribution makes of them."""

import torch
from torch import Tensor

from ..core.arguments import signed
from ..core.box import Box, Shard
from ..core.key import Key
from . import line
from .distributions import Draw, Words
from .philox import TensorPhilox
from .stream import LANES, ROUND, Piece, pieces


def _first_block(key: Key, piece: Piece) -> int | Tensor:
    offset = key.offset + piece.offset
    if key.offset_tensor is None:
        return offset // 4
    # Nobody has seen this offset. Do as the NPU does: read it as unsigned, and round it up.
    return ((key.offset_tensor + signed(offset + 3)) >> 2) & (2**62 - 1)


class _Filler:
    def __init__(self, out: Tensor, draw: Draw, key: Key) -> None:
        # One thread is fastest when its buffers stay in cache. Many need more to share.
        widest = LANES // 8 if out.is_cpu and torch.get_num_threads() == 1 else LANES // 2
        self.out, self.key, self.chunk = out, key, min(widest, out.numel())
        self.philox = TensorPhilox(key.seed if key.seed_tensor is None else key.seed_tensor, self.chunk, out.device)
        self.draw = draw

    def write(self, begin: int, end: int, words: Tensor) -> None:
        count = min(self.chunk, end - begin)
        self.out[begin : begin + count].copy_(self.draw.distribution.transform(words[:count], *self.draw.parameters))

    def whole_piece(self, piece: Piece) -> None:
        first_block = _first_block(self.key, piece)
        for first_lane in range(0, min(piece.end - piece.begin, LANES), self.chunk):
            lanes = torch.arange(first_lane, first_lane + self.chunk, device=self.out.device)
            for rounds, start in enumerate(range(piece.begin + first_lane, piece.end, ROUND)):
                for words, begin in zip(self.philox(first_block + rounds, lanes, 0), range(start, piece.end, LANES)):
                    self.write(begin, piece.end, words)

    def part_of_piece(self, piece: Piece, box: Box) -> None:
        first_block, end = _first_block(self.key, piece), box.count_before(piece.end)
        for begin in range(box.count_before(piece.begin), end, self.chunk):
            index = box.global_index(torch.arange(begin, begin + self.chunk, device=self.out.device)) - piece.begin
            words = torch.stack(self.philox(first_block + index // ROUND, index % LANES, 0))
            self.write(begin, end, words.gather(0, (index // LANES % 4)[None])[0])


def fill(out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
    """`out` is contiguous and not empty, and the draw has no operand. The exponential needs a device with float64."""
    box, total = shard or Shard.whole(out.numel())
    if draw.distribution.words is not Words.GRID:
        line.fill(out.view(-1), draw, key, box)
        return
    filler = _Filler(out.view(-1), draw, key)
    for piece in pieces(total, out.dtype, box.first, box.end):
        if box.numel == total:
            filler.whole_piece(piece)
        else:
            filler.part_of_piece(piece, box)
