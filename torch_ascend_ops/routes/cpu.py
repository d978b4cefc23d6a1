"""The native CPU kernel."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor

from .. import _cpu, _torch
from ..arguments import shown
from ..definition import fine_noise
from ..definition.box import Shard
from ..definition.distributions import Draw
from ..definition.sampler_settings import SETTINGS, Settings
from ..definition.stream import pieces
from ..errors import InvalidArgumentError
from ..key import Key, RowKeys
from ..memory import check_storage
from .base import FILLS, Job, Route
from .plain import PlainTorch

DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}

_cpu.set_parallel_for(_torch.c_function("torch_parallel_for"))


def _address(op: str, tensor: Tensor, dtypes: Collection[torch.dtype], numel: int) -> int:
    """The one way from a tensor to a raw pointer. The ops' own checks come first, with better messages."""
    if not tensor.is_cpu or tensor.dtype not in dtypes or tensor.numel() != numel or tensor.is_neg():
        raise InvalidArgumentError(op, f"the kernel takes {numel} elements of {list(dtypes)}, got {shown(tensor)}")
    check_storage(op, "a tensor", tensor)
    return tensor.data_ptr()


def _matrix(op: str, rows: Tensor) -> tuple[int, int, torch.Size, tuple[int, ...]]:
    return _address(op, rows, DTYPE_CODES, rows.numel()), DTYPE_CODES[rows.dtype], rows.shape, rows.stride()


class NativeCpu(PlainTorch):
    name = "the C++ kernel"
    syncs, capturable = "never", "yes"
    takes_device_keys = False

    def serves(self, job: Job, device: torch.device) -> bool:
        return job.kind not in FILLS or job.distribution in _cpu.DISTRIBUTIONS

    def filler(self, op: str, device: torch.device) -> Route:
        return self

    def fill_dense(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        box, total = shard or Shard.whole(out.numel())
        address, dtype = _address(key.op, out, DTYPE_CODES, box.numel), DTYPE_CODES[out.dtype]
        index = _cpu.DISTRIBUTIONS.index(draw.distribution.name)
        for piece in pieces(total, out.dtype, box.first, box.end):
            offset = key.offset + piece.offset
            _cpu.current_kernels().fill(
                address, dtype, index, draw.parameters, key.seed, offset, box, piece.begin, piece.end
            )

    def fold_in(self, seeds: Tensor, ids: Tensor) -> Tensor:
        tensors = seeds.contiguous(), ids.contiguous(), seeds.new_empty(seeds.shape)
        seeds_at, ids_at, out_at = (_address("fold_in", each, [torch.int64], seeds.numel()) for each in tensors)
        _cpu.fold_in(seeds_at, ids_at, seeds.numel(), out_at)
        return tensors[-1]

    def fine_rows(self, keys: Sequence[Key], shard: Shard, device: torch.device) -> Tensor:
        """One value in 4,096 is coarse, and a CPU can look for those."""
        noise, following = self.coarse_noise(keys, shard, device)
        rows, columns = (noise < fine_noise.COARSE_BELOW).nonzero(as_tuple=True)
        if len(rows):
            steps = fine_noise.steps_of(shard.box.global_index(columns) // fine_noise.GROUP)
            places = fine_noise.places(following[rows], steps[:, None])[:, 0]
            noise[rows, columns] = fine_noise.spread(noise[rows, columns], places)
        return noise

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

    def logits_tickets(self, logits: Tensor, keys: RowKeys, settings: Settings) -> Tensor:
        with _cpu.StandardFloats():
            per_row = keys.seeds, keys.positions, *settings.as_tensors(len(logits), logits.device)
        held = [each if each is None else each.contiguous() for each in per_row]
        dtypes = torch.int64, torch.int64, *(setting.dtype for setting in SETTINGS)
        seeds, positions, temperature, top_k, top_p = (
            0 if each is None else _address(keys.op, each, [dtype], len(logits)) for each, dtype in zip(held, dtypes)
        )
        tickets = logits.new_empty(len(logits), dtype=torch.int64)
        _cpu.current_kernels().sample_logits(
            _matrix(keys.op, logits), seeds, positions, keys.increment, temperature, top_k, top_p, tickets.data_ptr()
        )
        return tickets
