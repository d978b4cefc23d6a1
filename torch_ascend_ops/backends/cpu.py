"""The native CPU kernel. Its arguments have been checked, and are on the CPU."""

import ctypes

import torch
from torch import Tensor

from .. import _cpu
from ..box import Shard
from ..stream import offset_increment, piece_limit, pieces

DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
_ALWAYS_ONE_PIECE = min(map(piece_limit, DTYPE_CODES))

kernels = _cpu.supported_kernels()[0]

# Looked up through torch's own module, because libtorch's symbols are not global.
_parallel_for = ctypes.CDLL(torch._C.__file__).torch_parallel_for
_cpu.set_parallel_for(ctypes.cast(_parallel_for, ctypes.c_void_p).value or 0)


def fill(out: Tensor, seed: int, offset: int, lambd: float, shard: Shard | None) -> None:
    """`out` is contiguous."""
    dtype, numel = out.dtype, out.numel()
    if shard is None and numel <= _ALWAYS_ONE_PIECE:
        kernels.fill(out.data_ptr(), DTYPE_CODES[dtype], seed, offset, lambd, numel)
        return
    box, total = shard or Shard.whole(numel)
    for piece in pieces(total, dtype, box.first, box.end):
        kernels.fill_box(
            out.data_ptr(), DTYPE_CODES[dtype], seed, offset + piece.offset, lambd, box, piece.begin, piece.end
        )


def fold_in(seeds: Tensor, ids: Tensor) -> Tensor:
    """The two have one shape."""
    seeds, ids = seeds.contiguous(), ids.contiguous()
    out = seeds.new_empty(seeds.shape)
    _cpu.fold_in(seeds.data_ptr(), ids.data_ptr(), out.numel(), out.data_ptr())
    return out


def _matrix(rows: Tensor) -> tuple[int, int, torch.Size, tuple[int, ...]]:
    return rows.data_ptr(), DTYPE_CODES[rows.dtype], rows.shape, rows.stride()


def probs_tickets(probs: Tensor, seeds: Tensor, positions: Tensor, first_token: int, vocabulary: int) -> Tensor:
    seeds, positions = seeds.contiguous(), positions.contiguous()
    best = None
    for piece in pieces(vocabulary, torch.float32, first_token, first_token + probs.shape[1]):
        first = max(piece.begin, first_token)
        columns = _matrix(probs[:, first - first_token : piece.end - first_token])
        tickets = torch.empty_like(seeds)
        kernels.sample_probs(
            columns,
            seeds.data_ptr(),
            positions.data_ptr(),
            offset_increment(vocabulary),
            piece.offset,
            first - piece.begin,
            first,
            tickets.data_ptr(),
        )
        best = tickets if best is None else torch.maximum(best, tickets)
    assert best is not None
    return best


def logits_tickets(
    logits: Tensor, seeds: Tensor, positions: Tensor, temperature: Tensor, top_k: Tensor | None, top_p: Tensor | None
) -> Tensor:
    seeds, positions = seeds.contiguous(), positions.contiguous()
    settings = [None if each is None else each.contiguous() for each in (temperature, top_k, top_p)]
    temperature_at, top_k_at, top_p_at = (0 if each is None else each.data_ptr() for each in settings)
    tickets = torch.empty_like(seeds)
    kernels.sample_logits(
        _matrix(logits),
        seeds.data_ptr(),
        positions.data_ptr(),
        offset_increment(logits.shape[1]),
        temperature_at,
        top_k_at,
        top_p_at,
        tickets.data_ptr(),
    )
    return tickets
