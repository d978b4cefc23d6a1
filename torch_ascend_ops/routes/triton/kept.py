"""What filter_logits and token_logprobs ask of a cutoff: which tokens stay, and their mass."""

import torch
import triton.language as tl
from torch import Tensor

from ...definition.cutoff import Cutoff
from . import launch
from .cutoff import weigh_kept
from .launch import TILE, kernel, load_tile, store_tile
from .search import UNIT_MASS
from .tickets import INFINITY, count_workers
from .weights import mass_of


@kernel
def mark_tiles(
    mask: tl.tensor, workers: tl.int64, logits: tl.tensor, row_stride: tl.int64, rows: tl.int64, columns: tl.int64,
    largests: tl.tensor, temperatures: tl.tensor, lowests: tl.tensor, last_ties: tl.tensor, min_weights: tl.tensor,
) -> None:  # fmt: skip
    """A worker takes every `workers`-th tile of a row."""
    for job in range(tl.program_id(0), rows * workers, tl.num_programs(0)):
        row = job // workers
        largest, temperature = tl.load(largests + row), tl.load(temperatures + row)
        lowest, last_tie, min_weight = tl.load(lowests + row), tl.load(last_ties + row), tl.load(min_weights + row)
        for start in range(job % workers * TILE, columns, workers * TILE):
            tile = load_tile(logits + row * row_stride + start, columns - start, -INFINITY, TILE)
            places = tl.arange(0, TILE).to(tl.float32)
            stays, _weights = weigh_kept(tile, places, last_tie - start, largest, temperature, lowest, min_weight)
            store_tile(mask + row * columns + start, columns - start, tl.where(stays, 1.0, 0.0))


@kernel
def weigh_tiles(
    shares: tl.tensor, workers: tl.int64, logits: tl.tensor, row_stride: tl.int64, rows: tl.int64, columns: tl.int64,
    largests: tl.tensor, temperatures: tl.tensor, lowests: tl.tensor, last_ties: tl.tensor, min_weights: tl.tensor,
) -> None:  # fmt: skip
    """A worker's share is the mass that stays in every `workers`-th tile of a row."""
    for job in range(tl.program_id(0), rows * workers, tl.num_programs(0)):
        row = job // workers
        largest, temperature = tl.load(largests + row), tl.load(temperatures + row)
        lowest, last_tie, min_weight = tl.load(lowests + row), tl.load(last_ties + row), tl.load(min_weights + row)
        share = tl.zeros((), tl.int64)
        for start in range(job % workers * TILE, columns, workers * TILE):
            tile = load_tile(logits + row * row_stride + start, columns - start, -INFINITY, TILE)
            if tl.max(tile, 0) >= lowest:
                places = tl.arange(0, TILE).to(tl.float32)
                _stays, weights = weigh_kept(tile, places, last_tie - start, largest, temperature, lowest, min_weight)
                share += mass_of(weights)
        tl.store(shares + job, share)


@kernel
def add_shares(masses: tl.tensor, marks: tl.tensor, shares: tl.tensor, workers: tl.int64, rows: tl.int64) -> None:
    """A bad row keeps its mark."""
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        total = tl.zeros((), tl.int64)
        for worker in range(workers):
            total += tl.load(shares + row * workers + worker)
        mark = tl.load(marks + row)
        tl.store(masses + row, tl.where(mark == UNIT_MASS, total, mark))


def _launch_on_tiles(function: object, out: Tensor, workers: int, logits: Tensor, cutoff: Cutoff) -> None:
    rows, columns = logits.shape
    fields = [each.contiguous() for each in cutoff.as_tensors()[:-1]]  # all but the mass
    launch.run(function, rows * workers, out, workers, logits, logits.stride(0), rows, columns, *fields)


def mark_kept(logits: Tensor, cutoff: Cutoff) -> Tensor:
    """`logits` has dense rows, and is not empty."""
    mask = logits.new_empty(logits.shape, dtype=torch.bool)
    _launch_on_tiles(mark_tiles, mask.view(torch.int8), count_workers(logits), logits, cutoff)
    return mask


def add_masses(logits: Tensor, cutoff: Cutoff) -> Cutoff:
    """Gives the result of `find_cutoffs` its masses, in two launches."""
    rows, workers = len(logits), count_workers(logits)
    shares = cutoff.mass.new_empty(rows * workers)
    _launch_on_tiles(weigh_tiles, shares, workers, logits, cutoff)
    masses = torch.empty_like(cutoff.mass)
    launch.run(add_shares, rows, masses, cutoff.mass, shares, workers, rows)
    return cutoff._replace(mass=masses)
