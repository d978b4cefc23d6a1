"""The native CPU kernel."""

import functools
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
from ..definition.distributions import BERNOULLI_OF_TENSOR, EXPONENTIAL, FLOAT64_FORMS, NOISE, Draw
from ..definition.sampler_settings import SETTINGS, Settings
from ..definition.sampling import Kept
from ..definition.stream import DTYPES, WordOrder, pieces
from ..errors import InvalidArgumentError
from .base import BoundFill, Route
from .jobs import Job
from .plain import PlainTorch
from .slabs import SLAB, standard_floats

DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}
DTYPE_CODES |= {torch.bool: 3, torch.uint8: 3, torch.int8: 3, torch.int16: 4, torch.int32: 5, torch.int64: 6}
DTYPE_CODES[torch.float64] = 7

_cpu.set_parallel_for(_torch.c_function("torch_parallel_for"))
_cpu.set_openmp(
    _torch.c_function("GOMP_parallel"),
    _torch.c_function("omp_get_thread_num"),
    _torch.c_function("omp_get_num_threads"),
    _torch.c_function("omp_set_num_threads"),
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
    with standard_floats(logits.device, len(logits)):
        held = [each if each is None else each.contiguous() for each in settings.as_tensors(len(logits), logits.device)]
    pairs = zip(held, SETTINGS)
    return held, [0 if each is None else _address(op, each, [setting.dtype], len(logits)) for each, setting in pairs]


@functools.lru_cache(256)
def _bind_kernel(
    name: str, parameters: tuple[float, ...], order: WordOrder, dtype: torch.dtype, numel: int, shard: Shard | None
) -> BoundFill:
    """For contiguous tensors of `numel` elements, whose storage the ops have checked."""

    @functools.cache
    def kernel_for(rows: int) -> _cpu.Fill:
        box, total = shard or Shard.whole(numel // rows)
        assert rows * box.numel == numel, "the kernel would write outside the tensor"
        ours = list(pieces(total, dtype, box.first, box.end, order))
        return _cpu.Fill(DTYPE_CODES[dtype], _cpu.DISTRIBUTIONS.index(name), parameters, order.lanes, box, ours)

    def fill(out: Tensor, operand: Tensor | None, key: Key) -> None:
        operand_at = 0 if operand is None else operand.data_ptr()
        seeds = key.seed_tensor
        if seeds is None:
            kernel_for(1).run(out.data_ptr(), operand_at, key.seed, key.offset)
        else:
            rows = seeds.numel()
            kernel_for(rows).run_rows(out.data_ptr(), operand_at, seeds.data_ptr(), seeds.stride(0), rows, key.offset)

    return fill


class NativeCpu(PlainTorch):
    name = "the C++ kernel"
    syncs, capturable = "never", "yes"
    takes_device_keys = False

    def serves(self, job: Job, device: torch.device) -> bool:
        return job.distribution != FLOAT64_FORMS[EXPONENTIAL.name].name  # the others can be made from uniform values

    def filler(self, op: str, device: torch.device) -> Route:
        return self

    def has_kernel_for(self, draw: Draw) -> bool:
        if draw.distribution.name not in _cpu.DISTRIBUTIONS:
            return False
        operand = draw.operand
        dtypes = [torch.float32] if draw.distribution is BERNOULLI_OF_TENSOR else DTYPES
        return operand is None or (operand.dtype in dtypes and operand.is_contiguous() and not operand.is_neg())

    def bind_fill(self, out: Tensor, draw: Draw, shard: Shard | None) -> BoundFill:
        if out.numel() == 0 or not out.is_contiguous():
            return super().bind_fill(out, draw, shard)
        if self.has_kernel_for(draw):
            return _bind_kernel(draw.distribution.name, draw.parameters, draw.order, out.dtype, out.numel(), shard)
        operand = draw.operand
        if operand is None or operand.dtype == torch.float64 or out.dtype == torch.float64 or out.numel() > SLAB:
            return super().bind_fill(out, draw, shard)
        # A dense copy of a small operand costs less than making the draw with torch's ops.
        fill = _bind_kernel(draw.distribution.name, draw.parameters, draw.order, out.dtype, out.numel(), shard)
        dtype = torch.float32 if draw.distribution is BERNOULLI_OF_TENSOR else out.dtype
        return lambda out, operand, key: fill(out, torch.empty_like(out, dtype=dtype).copy_(operand), key)  # type: ignore[arg-type]

    def fill_contiguous(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        fill = _bind_kernel(draw.distribution.name, draw.parameters, draw.order, out.dtype, out.numel(), shard)
        fill(out, draw.operand, key)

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
            with standard_floats(device, len(rows)):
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
