"""The definition, run as torch ops on the tensors' own device."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from .. import _cpu
from ..definition import fill, fine_noise, philox, sampling
from ..definition.box import Box, Shard
from ..definition.distributions import EXPONENTIAL, Draw
from ..definition.sampler_settings import Settings
from ..definition.stream import piece_limit
from ..definition.tickets import INVALID_TICKET
from ..key import Key, RowKeys
from ..transfers import upload
from .base import FILLS, Chooser, Job, Kind, Route

_WITHOUT_FLOAT64 = ("npu", "mps", "xpu")  # on some or all of their models
_CPU_BATCH = 2**17  # elements


def standard_floats(device: torch.device) -> AbstractContextManager[object]:
    """torch's CPU ops follow each thread's floating-point mode."""
    return _cpu.StandardFloats() if device.type == "cpu" else nullcontext()


def _in_batches(matrix: Tensor, tickets: Callable[[slice], Tensor]) -> Tensor:
    """An accelerator takes all rows at once. A CPU takes a few at a time, which needs little memory."""
    if not matrix.is_cpu:
        return tickets(slice(None))
    step = max(1, _CPU_BATCH // matrix.shape[1])
    with standard_floats(matrix.device):
        return torch.cat([tickets(slice(first, first + step)) for first in range(0, len(matrix), step)])


def void_bad_rows(tickets: Tensor, keys: RowKeys, settings: Settings = Settings()) -> Tensor:  # noqa: B008
    """By the positions and settings that the host has not seen."""
    for good in (None if keys.positions.is_cpu else keys.good_rows(), settings.good_rows()):
        if good is not None:
            tickets = torch.where(good, tickets, INVALID_TICKET)
    return tickets


class PlainTorch(Route):
    """Its samplers take their noise from whichever route fills on the device."""

    name = "torch ops"
    syncs = "as the fill does"
    capturable = "as the fill is"
    cost = "it takes many launches, and several times its input in scratch"
    takes_device_keys = True

    def __init__(self, route_for: Chooser) -> None:
        self._route_for = route_for

    def serves(self, job: Job, device: torch.device) -> bool:
        return job.kind not in FILLS or device.type not in _WITHOUT_FLOAT64

    def fill_dense(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        with standard_floats(out.device):
            fill.fill(out, draw, key, shard)

    def fold_in(self, seeds: Tensor, ids: Tensor) -> Tensor:
        return philox.fold_tensors(seeds, ids)

    def filler(self, op: str, device: torch.device) -> Route:
        return self._route_for(op, Job(Kind.FILL_WITH_DEVICE_KEY, EXPONENTIAL.name), device)

    def choose_helpers(self, op: str, job: Job, device: torch.device) -> None:
        if job.kind not in (*FILLS, Kind.FOLD_IN):
            self.filler(op, device)

    def coarse_noise(self, keys: Sequence[Key], shard: Shard, device: torch.device) -> tuple[Tensor, Tensor]:
        """For each key, the elements of `shard` and the two values that follow the whole fill."""
        filler, total = self.filler(keys[0].op, device), shard.total
        if not filler.takes_device_keys:
            keys = [key.on_host(device) for key in keys]
        if shard.box.numel == total and total + 2 <= piece_limit(torch.float32):
            both = filler.noise_rows(keys, Shard.whole(total + 2), device)
            return both[:, :total], both[:, total:]
        following, extra = fine_noise.after(total)
        return (
            filler.noise_rows(keys, shard, device),
            filler.noise_rows([key.advanced(extra) for key in keys], following, device),
        )

    def fine_rows(self, keys: Sequence[Key], shard: Shard, device: torch.device) -> Tensor:
        noise, following = self.coarse_noise(keys, shard, device)
        return fine_noise.spread(noise, fine_noise.places(following, fine_noise.steps_for(shard.box, device)))

    def key_of_each_row(self, keys: RowKeys, device: torch.device) -> list[Key]:
        return (
            keys.on_device(device) if self.filler(keys.op, device).takes_device_keys else keys.on_host(device)
        ).each()

    def fine_noise(self, key: Key, shard: Shard, device: torch.device) -> Tensor:
        with standard_floats(device):
            return self.fine_rows([key], shard, device)[0]

    def probs_tickets(self, probs: Tensor, keys: RowKeys, first_token: int, vocabulary: int) -> Tensor:
        shard, each = Shard(Box.run(first_token, probs.shape[1]), vocabulary), self.key_of_each_row(keys, probs.device)

        def tickets(rows: slice) -> Tensor:
            return sampling.race(probs[rows], self.fine_rows(each[rows], shard, probs.device), first_token)

        return void_bad_rows(_in_batches(probs, tickets), keys)

    def logits_tickets(self, logits: Tensor, keys: RowKeys, settings: Settings) -> Tensor:
        device, each = logits.device, self.key_of_each_row(keys, logits.device)
        with standard_floats(logits.device):
            uploaded = settings.mapped(lambda setting, values: upload(keys.op, setting.name, values, device))
            per_row = uploaded.as_tensors(len(logits), device)

        def tickets(rows: slice) -> Tensor:
            noise = self.fine_rows(each[rows], Shard.whole(logits.shape[1]), device)
            ours: list[Any] = [values if values is None else values[rows] for values in per_row]
            return sampling.logits_tickets(logits[rows], noise, *ours)

        return void_bad_rows(_in_batches(logits, tickets), keys, settings)

    def top_tickets(self, probs: Tensor, key: Key, count: int) -> Tensor:
        noise = self.fine_noise(key, Shard.whole(probs.numel()), probs.device).view(probs.shape)
        with standard_floats(probs.device):
            return sampling.top_tickets(probs, noise, count)
