"""A fill in torch ops for a word order with lanes, where four rows of the grid share their Philox blocks."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from ..core.arguments import signed
from ..core.box import Box, Shard
from ..core.key import Key
from .distributions import Draw
from .fractions import key_for_digit
from .philox import TensorPhilox
from .stream import Piece, pieces


def _first_block(key: Key, piece: Piece) -> int | Tensor:
    offset = key.offset + piece.offset
    if key.offset_tensor is None:
        return offset // 4
    # Nobody has seen this offset. Do as the NPU does: read it as unsigned, and round it up.
    return ((key.offset_tensor + signed(offset + 3)) >> 2) & (2**62 - 1)


class _Filler:
    """Fills a flat tensor, a chunk of elements at a time."""

    def __init__(self, out: Tensor, draw: Draw, key: Key) -> None:
        self.out = out
        self.draw = draw
        self.key = key
        self.lanes = draw.order.lanes
        # One thread is fastest when its buffers stay in cache. Many need more to share.
        chunks_in_a_row = 8 if out.is_cpu and torch.get_num_threads() == 1 else 2
        self.chunk = min(self.lanes // chunks_in_a_row, out.numel())
        self.generators: dict[int, TensorPhilox] = {}  # by the place of the digit that each draws

    def blocks(self, numbers: int | Tensor, lanes: Tensor) -> Callable[[int], list[Tensor]]:
        """A function from a digit's place to the four words of these blocks."""

        @functools.cache
        def words(place: int) -> list[Tensor]:
            if place not in self.generators:
                seed = key_for_digit(self.key, place).seed_or_tensor
                self.generators[place] = TensorPhilox(seed, self.chunk, self.out.device)
            return self.generators[place](numbers, lanes, 0)

        return words

    def write(self, begin: int, end: int, blocks: Callable[[int], list[Tensor]], row: int | Tensor) -> None:
        """One chunk. `row` says which of its block's four words each element gets."""
        count = min(self.chunk, end - begin)

        def words(place: int) -> Tensor:
            if isinstance(row, int):
                return blocks(place)[row][:count]
            return torch.stack(blocks(place)).gather(0, row[None])[0, :count]

        self.out[begin : begin + count].copy_(self.draw.transform_words(words))

    def fill_whole_piece(self, piece: Piece) -> None:
        first_block = _first_block(self.key, piece)
        for first_lane in range(0, min(piece.end - piece.begin, self.lanes), self.chunk):
            lanes = torch.arange(first_lane, first_lane + self.chunk, device=self.out.device)
            for rounds, start in enumerate(range(piece.begin + first_lane, piece.end, self.draw.order.round)):
                blocks = self.blocks(first_block + rounds, lanes)
                for row, begin in enumerate(range(start, piece.end, self.lanes)[:4]):
                    self.write(begin, piece.end, blocks, row)

    def fill_part_of_piece(self, piece: Piece, box: Box) -> None:
        first_block = _first_block(self.key, piece)
        end = box.count_before(piece.end)
        for begin in range(box.count_before(piece.begin), end, self.chunk):
            local = torch.arange(begin, begin + self.chunk, device=self.out.device)
            index = box.global_index(local) - piece.begin
            blocks = self.blocks(first_block + index // self.draw.order.round, index % self.lanes)
            self.write(begin, end, blocks, index // self.lanes % 4)


def fill(out: Tensor, draw: Draw, key: Key, shard: Shard) -> None:
    """`out` is flat and not empty, and the key has one seed."""
    box, total = shard
    filler = _Filler(out, draw, key)
    for piece in pieces(total, out.dtype, box.first, box.end, draw.order):
        if box.numel == total:
            filler.fill_whole_piece(piece)
        else:
            filler.fill_part_of_piece(piece, box)
