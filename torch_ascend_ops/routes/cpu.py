"""The native CPU kernel."""

from collections.abc import Collection

import torch
from torch import Tensor

from .. import _cpu
from ..core import _torch
from ..core.arguments import shown
from ..core.box import Shard
from ..core.key import Key, RowKeys
from ..core.memory import check_storage
from ..definition import fine_noise
from ..definition.distributions import DISTRIBUTIONS, NOISE, Draw, Words
from ..definition.sampler_settings import SETTINGS, Settings
from ..definition.sampling import Kept
from ..definition.stream import DTYPES, Piece, pieces
from ..errors import InvalidArgumentError
from .base import Route
from .jobs import FILLS, Job
from .plain import PlainTorch
from .slabs import standard_floats

DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
DTYPE_CODES |= {torch.bool: 3, torch.uint8: 3, torch.int8: 3, torch.int16: 4, torch.int32: 5, torch.int64: 6}

_cpu.set_parallel_for(_torch.c_function("torch_parallel_for"))
_cpu.set_openmp(
    _torch.c_function("GOMP_parallel"),
    _torch.c_function("omp_get_thread_num"),
    _torch.c_function("omp_get_num_threads"),
    torch.get_num_threads,
)


def _address(op: str, tensor: Tensor, dtypes: Collection[torch.dtype], numel: int) -> int:
    """The one way from a tensor to a raw pointer. The ops' own checks come first, with better messages."""
    if not tensor.is_cpu or tensor.dtype not in dtypes or tensor.numel() != numel or tensor.is_neg():
        raise InvalidArgumentError(op, f"the kernel takes {numel} elements of {list(dtypes)}, got {shown(tensor)}")
    check_storage(op, "a tensor", tensor)
    return tensor.data_ptr()


def _matrix(op: str, rows: Tensor) -> tuple[int, int, torch.Size, tuple[int, ...]]:
    return _address(op, rows, DTYPES, rows.numel()), DTYPE_CODES[rows.dtype], rows.shape, rows.stride()


def _settings(op: str, logits: Tensor, settings: Settings) -> tuple[list[Tensor | None], list[int]]:
    """The tensors, for the caller to hold, and their addresses."""
    with standard_floats(logits.device):
        held = [each if each is None else each.contiguous() for each in settings.as_tensors(len(logits), logits.device)]
    pairs = zip(held, SETTINGS)
    return held, [0 if each is None else _address(op, each, [setting.dtype], len(logits)) for each, setting in pairs]


class NativeCpu(PlainTorch):
    name = "the C++ kernel"
    syncs, capturable = "never", "yes"
    takes_device_keys = False

    def serves(self, job: Job, device: torch.device) -> bool:
        is_native = job.kind not in FILLS or job.distribution in _cpu.DISTRIBUTIONS
        return is_native or DISTRIBUTIONS[job.distribution].words is Words.OPERAND  # made from uniform values

    def filler(self, op: str, device: torch.device) -> Route:
        return self

    def fuses(self, draw: Draw, operand: Tensor) -> bool:
        is_plain = operand.is_cpu and operand.is_contiguous() and not operand.is_neg()
        return draw.distribution.name in _cpu.DISTRIBUTIONS and operand.dtype in DTYPES and is_plain

    def fill_dense(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        # A copy, because `out` may hold the seeds.
        seeds = None if key.seed_tensor is None else key.seed_tensor.clone(memory_format=torch.contiguous_format)
        rows = 1 if seeds is None else len(seeds)
        box, total = shard or Shard.whole(out.numel() // rows)
        address = _address(key.op, out, DTYPE_CODES, rows * box.numel)
        operand = 0 if draw.operand is None else _address(key.op, draw.operand, [out.dtype], out.numel())
        what = address, DTYPE_CODES[out.dtype], _cpu.DISTRIBUTIONS.index(draw.distribution.name), draw.parameters
        splits = draw.distribution.words is Words.GRID
        for piece in pieces(total, out.dtype, box.first, box.end) if splits else [Piece(0, total, 0)]:
            kernels, offset = _cpu.current_kernels(), key.offset + piece.offset
            if seeds is None:
                kernels.fill(*what, key.seed, offset, box, piece.begin, piece.end, operand)
            else:
                seeds_at = _address(key.op, seeds, [torch.int64], rows)
                kernels.fill_rows(*what, seeds_at, rows, offset, box, piece.begin, piece.end, operand)

    fill_rows = fill_dense

    def fold_in(self, seeds: Tensor, ids: Tensor) -> Tensor:
        tensors = seeds.contiguous(), ids.contiguous(), seeds.new_empty(seeds.shape)
        seeds_at, ids_at, out_at = (_address("fold_in", each, [torch.int64], seeds.numel()) for each in tensors)
        _cpu.fold_in(seeds_at, ids_at, seeds.numel(), out_at)
        return tensors[-1]

    def fine_noise(self, key: Key, shard: Shard, device: torch.device) -> Tensor:
        """One value in 4,096 is coarse, and a CPU can look for those."""
        key, (after, extra) = key.move_to_host(device), fine_noise.after(shard.total)
        count = 1 if key.seed_tensor is None else len(key.seed_tensor)
        noise, following = (torch.empty(count, n, dtype=torch.float32, device=device) for n in (shard.box.numel, 2))
        self.fill(noise, NOISE, key, shard)
        self.fill(following, NOISE, key.advance(extra), after)
        rows, columns = (noise < fine_noise.COARSE_BELOW).nonzero(as_tuple=True)
        if len(rows):
            with standard_floats(device):
                steps = fine_noise.steps_of(shard.box.global_index(columns) // fine_noise.GROUP)
                places = fine_noise.places(following[rows], steps[:, None])[:, 0]
                noise[rows, columns] = fine_noise.spread(noise[rows, columns], places)
        return noise.squeeze(0)

    def probs_tickets(self, probs: Tensor, keys: RowKeys, first_token: int, vocabulary: int) -> Tensor:
        held = keys.seeds.contiguous(), keys.positions.contiguous()
        seeds, positions = (_address(keys.op, each, [torch.int64], len(probs)) for each in held)
        best = None
        for piece in pieces(vocabulary, torch.float32, first_token, first_token + probs.shape[1]):
            first = max(piece.begin, first_token)
            columns = _matrix(keys.op, probs[:, first - first_token : piece.end - first_token])
            tickets = torch.empty_like(held[0])
            place = piece.offset, first - piece.begin, first, vocabulary
            _cpu.current_kernels().sample_probs(columns, seeds, positions, keys.increment, *place, tickets.data_ptr())
            best = tickets if best is None else torch.maximum(best, tickets)
        assert best is not None
        return best

    def top_tickets(self, probs: Tensor, key: Key, count: int) -> Tensor:
        key, rows = key.move_to_host(probs.device), torch.atleast_2d(probs)
        seeds = (
            rows.new_full([1], key.seed, dtype=torch.int64) if key.seed_tensor is None else key.seed_tensor.contiguous()
        )
        address = _address(key.op, seeds, [torch.int64], len(rows) if key.is_per_row else 1)
        total = rows.shape[key.is_per_row :].numel()
        noise = address, key.is_per_row, key.offset, list(pieces(total, torch.float32, 0, total))
        tickets = probs.new_empty((*probs.shape[:-1], count), dtype=torch.int64)
        _cpu.current_kernels().top_tickets(_matrix(key.op, rows), *noise, count, tickets.data_ptr())
        return tickets

    def logits_tickets(self, logits: Tensor, keys: RowKeys, settings: Settings) -> Tensor:
        held = keys.seeds.contiguous(), keys.positions.contiguous()
        seeds, positions = (_address(keys.op, each, [torch.int64], len(logits)) for each in held)
        _held, addresses = _settings(keys.op, logits, settings)
        tickets = torch.empty_like(held[0])
        _cpu.current_kernels().sample_logits(
            _matrix(keys.op, logits), seeds, positions, keys.increment, addresses, tickets.data_ptr()
        )
        return tickets

    def kept_tokens(self, op: str, logits: Tensor, settings: Settings) -> Kept:
        _held, addresses = _settings(op, logits, settings)
        per_row = (logits.new_empty(len(logits), dtype=dtype) for dtype in (torch.int64, torch.float32))
        kept = Kept(logits.new_empty(logits.shape, dtype=torch.bool), *per_row)
        _cpu.current_kernels().kept_tokens(_matrix(op, logits), addresses, *(each.data_ptr() for each in kept))
        return kept
