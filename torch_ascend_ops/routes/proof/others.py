"""The trials of fold_in, of randperm's sort and of gumbel_softmax's noise."""

from collections.abc import Callable, Iterator

import torch

from ...core.box import Box, Shard
from ...core.key import Key
from ...core.transfers import CPU
from ..jobs import Kind, Size
from .trial import EARLY_SEED, LONG_ROW, OP, SMALLEST_SEED, SMALLEST_TOKEN, Bench, Trial, int64

_FOLDED_TILE = 256  # the seeds that a core takes at once
_SCRAMBLER = 0x123456789ABCDEF  # its multiples fill both halves of an int64


def _fold_in(bench: Bench) -> Iterator[Trial]:
    tiles = bench.count_busy_tiles()
    many = torch.arange(tiles * _FOLDED_TILE + 3 if bench.is_large else Size.SMALL, device=CPU) * _SCRAMBLER
    edges = int64([0, 1, -1, 2**24 + 1, 2**31, 2**32 - 1, 2**63 - 1, -(2**63), _SCRAMBLER])
    pairs = [(many, many.flip(0))]
    if bench.is_large:  # a kernel reads a broadcast operand with other code
        pairs += [(many, edges[-1:]), (edges[-1:], many)]
    else:
        pairs += [(edges.repeat(tiles)[:tiles, None], edges), (edges, edges[:, None])]
    for seeds, ids in pairs:
        got = bench.route.fold_in(*torch.broadcast_tensors(seeds.to(bench.device), ids.to(bench.device)))
        yield Trial(f"{got.numel():,} seeds", got, bench.cpu.fold_in(*torch.broadcast_tensors(seeds, ids)))


def _order(bench: Bench) -> Iterator[Trial]:
    for shape in [(1, LONG_ROW)] if bench.is_large else [(bench.count_busy_tiles(), 30), (1, Size.SMALL)]:
        values = 2**62 + (bench.draw_noise(*shape) * 500).long()  # with ties, and all one number in float32
        yield Trial("the order", bench.route.order(values.to(bench.device)), bench.cpu.order(values))


def _fine_noise(bench: Bench) -> Iterator[Trial]:
    if bench.is_large:
        seed, length, smallest = SMALLEST_SEED, LONG_ROW, SMALLEST_TOKEN
    else:
        seed, length, smallest = EARLY_SEED, int(Size.SMALL), 300
    key = Key.of_ints(OP, seed)
    block = Shard(Box.within((2, smallest + 1), (0, smallest - 200), (2, 201)), 2 * smallest + 2)
    per_row = key._replace(seed_tensor=int64([1, seed]))
    for ours, shard in ((key, Shard.whole(length)), (key, block), (per_row, block)):
        got = bench.route.fine_noise(ours, shard, bench.device).cpu()
        want = bench.cpu.fine_noise(ours, shard, CPU)
        # The last bits of the device's logarithm can move a value's place in its cell by a step or two.
        close = (got - want).abs() <= 2.0**-44 + want * 2.0**-20
        yield Trial("the samplers' noise", close, torch.ones_like(close))


TRIALS: dict[Kind, Callable[[Bench], Iterator[Trial]]] = {
    Kind.FOLD_IN: _fold_in,
    Kind.ORDER: _order,
    Kind.FINE_NOISE: _fine_noise,
}
