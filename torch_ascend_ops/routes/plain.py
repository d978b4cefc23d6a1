"""The definition, run as torch ops on the tensors' own device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..core.box import Box, Shard
from ..core.key import Key, RowKeys
from ..core.transfers import CPU, upload
from ..definition import fill, fine_noise, line, philox, replacement, sampling
from ..definition.distributions import DISTRIBUTIONS, EXPONENTIAL, Draw
from ..definition.sampler_settings import Settings
from ..definition.sampling import Kept
from ..definition.stream import LINE, piece_limit
from ..definition.tickets import INVALID_TICKET
from .base import Chooser, Route
from .jobs import Job, Kind
from .slabs import standard_floats

_WITHOUT_FLOAT64 = ("npu", "mps", "xpu")  # on some or all of their models
_CPU_BATCH = 2**17  # elements
RACES = (Kind.PROBS, Kind.LOGITS, Kind.TOP_TOKENS, Kind.FINE_NOISE)  # the jobs that need exponential noise


def _in_batches(matrix: Tensor, compute: Callable[[slice], Any]) -> Any:
    """An accelerator takes all rows at once. A CPU takes a few at a time, which needs little memory."""
    if not matrix.is_cpu:
        return compute(slice(None))
    step = max(1, _CPU_BATCH // matrix.shape[1])
    with standard_floats(matrix.device, matrix.numel()):
        results = [compute(slice(first, first + step)) for first in range(0, len(matrix), step)]
    return torch.cat(results) if isinstance(results[0], Tensor) else Kept(*map(torch.cat, zip(*results)))


def _settings_of_rows(op: str, logits: Tensor, settings: Settings) -> Callable[[slice], list[Any]]:
    with standard_floats(logits.device, len(logits)):
        uploaded = settings.mapped(lambda setting, values: upload(op, setting.name, values, logits.device))
        per_row = uploaded.as_tensors(len(logits), logits.device)
    return lambda rows: [values if values is None else values[rows] for values in per_row]


def void_bad_rows(tickets: Tensor, keys: RowKeys, settings: Settings = Settings()) -> Tensor:  # noqa: B008
    """By the positions and settings that the host has not seen."""
    for good in (None if keys.positions.is_cpu else keys.good_rows(), settings.good_rows()):
        if good is not None:
            tickets = torch.where(good, tickets, INVALID_TICKET)
    return tickets


class PlainTorch(Route):
    """Its samplers take their noise from whichever route fills on the device."""

    name = "torch ops"
    syncs = "only for exponential noise, if its fill does"
    capturable = "unless it syncs"
    cost = "it takes many launches, and several times its input in scratch"
    takes_device_keys = True

    def __init__(self, route_for: Chooser) -> None:
        self._route_for = route_for

    def serves(self, job: Job, device: torch.device) -> bool:
        if job.distribution and job.distribution not in DISTRIBUTIONS:  # a float64 form, which no device has proved
            return device == CPU
        return job.distribution != EXPONENTIAL.name or device.type not in _WITHOUT_FLOAT64

    def fill_dense(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        with standard_floats(out.device, out.numel()):
            fill.fill(out, draw, key, shard)

    def fill_rows(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        if draw.order != LINE:
            super().fill_rows(out, draw, key, shard)
            return
        key = key._replace(seed_tensor=upload(key.op, "seed", key.tensors["seed"], out.device))
        shard = shard or Shard.whole(out[0].numel())
        with standard_floats(out.device, out.numel()):
            line.fill_rows(out.view(len(out), -1), draw, key, shard.box)

    def fold_in(self, seeds: Tensor, ids: Tensor) -> Tensor:
        return philox.fold_tensors(seeds, ids)

    def filler(self, op: str, device: torch.device) -> Route:
        return self._route_for(op, Job(Kind.FILL_WITH_DEVICE_KEY, EXPONENTIAL.name), device)

    def choose_helpers(self, op: str, job: Job, device: torch.device) -> None:
        if job.kind in RACES:
            self.filler(op, device)

    def coarse_noise(self, keys: Sequence[Key], shard: Shard, device: torch.device) -> tuple[Tensor, Tensor]:
        """For each key, the elements of `shard` and the two values that follow the whole fill."""
        filler, total = self.filler(keys[0].op, device), shard.total
        if not filler.takes_device_keys:
            keys = [key.move_to_host(device) for key in keys]
        if shard.box.numel == total and total + 2 <= piece_limit(torch.float32):
            both = filler.noise_rows(keys, Shard.whole(total + 2), device)
            return both[:, :total], both[:, total:]
        following, extra = fine_noise.after(total)
        return (
            filler.noise_rows(keys, shard, device),
            filler.noise_rows([key.advance(extra) for key in keys], following, device),
        )

    def fine_rows(self, keys: Sequence[Key], shard: Shard, device: torch.device) -> Tensor:
        noise, following = self.coarse_noise(keys, shard, device)
        return fine_noise.spread(noise, fine_noise.places(following, fine_noise.steps_for(shard.box, device)))

    def key_of_each_row(self, keys: RowKeys, device: torch.device) -> list[Key]:
        return (
            keys.move_to_device(device) if self.filler(keys.op, device).takes_device_keys else keys.move_to_host(device)
        ).each()

    def keys_of(self, key: Key, device: torch.device) -> list[Key]:
        return (key if self.filler(key.op, device).takes_device_keys else key.move_to_host(device)).each()

    def fine_noise(self, key: Key, shard: Shard, device: torch.device) -> Tensor:
        keys = self.keys_of(key, device)
        with standard_floats(device, len(keys) * shard.box.numel):
            return self.fine_rows(keys, shard, device).squeeze(0)

    def probs_tickets(self, probs: Tensor, keys: RowKeys, first_token: int, vocabulary: int) -> Tensor:
        shard, each = Shard(Box.run(first_token, probs.shape[1]), vocabulary), self.key_of_each_row(keys, probs.device)

        def tickets(rows: slice) -> Tensor:
            return sampling.race(probs[rows], self.fine_rows(each[rows], shard, probs.device), first_token)

        return void_bad_rows(_in_batches(probs, tickets), keys)

    def logits_tickets(self, logits: Tensor, keys: RowKeys, settings: Settings) -> Tensor:
        device, each = logits.device, self.key_of_each_row(keys, logits.device)
        settings_of = _settings_of_rows(keys.op, logits, settings)

        def tickets(rows: slice) -> Tensor:
            noise = self.fine_rows(each[rows], Shard.whole(logits.shape[1]), device)
            return sampling.logits_tickets(logits[rows], noise, *settings_of(rows))

        return void_bad_rows(_in_batches(logits, tickets), keys, settings)

    def kept_tokens(self, op: str, logits: Tensor, settings: Settings) -> Kept:
        settings_of, good = _settings_of_rows(op, logits, settings), settings.good_rows()
        kept = _in_batches(logits, lambda rows: sampling.kept_tokens(logits[rows], *settings_of(rows)))
        return kept if good is None else kept._replace(mass=torch.where(good, kept.mass, INVALID_TICKET))

    def top_tickets(self, probs: Tensor, key: Key, count: int) -> Tensor:
        shard = Shard.whole(probs.shape[key.is_per_row :].numel())
        noise = self.fine_noise(key, shard, probs.device).reshape(probs.shape)
        with standard_floats(probs.device, probs.numel()):
            return sampling.top_tickets(probs, noise, count)

    def replaced_tickets(self, probs: Tensor, draws: Tensor) -> Tensor:
        return _in_batches(probs, lambda rows: replacement.replaced_tickets(probs[rows], draws[rows]))

    def order(self, values: Tensor) -> Tensor:
        return values.argsort(dim=-1, stable=True)
