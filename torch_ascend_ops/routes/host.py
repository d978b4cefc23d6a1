"""The last resort of a device: the CPU computes, and the result is copied."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..core.box import Shard
from ..core.key import Key, RowKeys
from ..core.transfers import CPU, refuse_capture
from ..definition.distributions import Draw
from ..definition.sampler_settings import Settings
from ..definition.sampling import Kept
from ..definition.tickets import INVALID_TICKET, tokens_of, top_tokens_of
from .base import Chooser, Route
from .jobs import Job, Kind
from .slabs import fill_by_copies, fill_from_digits


def _on_cpu(settings: Settings, good: Tensor) -> tuple[Tensor, Settings]:
    """The rows that are still good, and settings that are neutral in the others."""
    settings = settings.mapped(lambda setting, values: values.cpu())
    for setting, values in settings.tensors():
        good = good & setting.holds(values)
    return good, settings.mapped(lambda setting, values: torch.where(good, values, setting.neutral))


class Host(Route):
    """It asks the device for nothing but copies."""

    name = "the host"
    syncs = "always"
    capturable = "no"
    cost = "each call syncs and copies its data, and no graph can capture it"

    def __init__(self, route_for: Chooser) -> None:
        self._route_for = route_for

    def _cpu(self, op: str, job: Job, device: torch.device) -> Route:
        refuse_capture(op, device, "this route computes on the host, and the copy would sync")
        return self._route_for(op, job, CPU)

    def serves(self, job: Job, device: torch.device) -> bool:
        return True

    def fill(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        key = key.move_to_host(out.device)
        cpu = self._cpu(key.op, Job.of_fill(out, draw, key, shard), out.device)
        if out.numel():
            fill_in_slabs = fill_by_copies if draw.operand is None and cpu.has_kernel_for(draw) else fill_from_digits
            fill_in_slabs(out, draw, key, shard, CPU, cpu.fill_contiguous)

    def noise_rows(self, keys: Sequence[Key], shard: Shard, device: torch.device) -> Tensor:
        cpu = self._cpu(keys[0].op, Job(Kind.FINE_NOISE), device)
        return cpu.noise_rows([key.move_to_host(device) for key in keys], shard, CPU).to(device)

    def fold_in(self, seeds: Tensor, ids: Tensor) -> Tensor:
        return self._cpu("fold_in", Job(Kind.FOLD_IN), seeds.device).fold_in(seeds.cpu(), ids.cpu()).to(seeds.device)

    def fine_noise(self, key: Key, shard: Shard, device: torch.device) -> Tensor:
        return (
            self._cpu(key.op, Job(Kind.FINE_NOISE), device).fine_noise(key.move_to_host(device), shard, CPU).to(device)
        )

    def _probs_tickets(self, probs: Tensor, keys: RowKeys, first_token: int, vocabulary: int) -> Tensor:
        cpu, keys = self._cpu(keys.op, Job(Kind.PROBS), probs.device), keys.move_to_host(probs.device)
        tickets = cpu.probs_tickets(probs.cpu(), keys, first_token, vocabulary)
        return torch.where(keys.good_rows(), tickets, INVALID_TICKET)

    def probs_tickets(self, probs: Tensor, keys: RowKeys, first_token: int, vocabulary: int) -> Tensor:
        return self._probs_tickets(probs, keys, first_token, vocabulary).to(probs.device)

    def sample_probs(self, probs: Tensor, keys: RowKeys) -> Tensor:
        return tokens_of(self._probs_tickets(probs, keys, 0, probs.shape[1])).to(probs.device)

    def tokens_of_probs(self, op: str, tickets: Tensor, first_row: int = 0) -> Tensor:
        return tokens_of(tickets.cpu()).to(tickets.device)

    def sample_logits(self, logits: Tensor, keys: RowKeys, settings: Settings) -> Tensor:
        cpu, keys = self._cpu(keys.op, Job(Kind.LOGITS), logits.device), keys.move_to_host(logits.device)
        good, harmless = _on_cpu(settings, keys.good_rows())
        return torch.where(good, tokens_of(cpu.logits_tickets(logits.cpu(), keys, harmless)), -1).to(logits.device)

    def kept_tokens(self, op: str, logits: Tensor, settings: Settings) -> Kept:
        cpu = self._cpu(op, Job(Kind.KEPT), logits.device)
        good, harmless = _on_cpu(settings, torch.ones(len(logits), dtype=torch.bool, device=CPU))
        mask, mass, largest = cpu.kept_tokens(op, logits.cpu(), harmless)
        return Kept(*(each.to(logits.device) for each in (mask, torch.where(good, mass, INVALID_TICKET), largest)))

    def top_tokens(self, probs: Tensor, key: Key, count: int) -> Tensor:
        cpu = self._cpu(key.op, Job(Kind.TOP_TOKENS), probs.device)
        return top_tokens_of(cpu.top_tickets(probs.cpu(), key.move_to_host(probs.device), count)).to(probs.device)

    def replaced_tokens(self, op: str, probs: Tensor, draws: Tensor) -> Tensor:
        cpu = self._cpu(op, Job(Kind.WITH_REPLACEMENT), probs.device)
        return tokens_of(cpu.replaced_tickets(probs.cpu(), draws.cpu())).to(probs.device)

    def order(self, values: Tensor) -> Tensor:
        return self._cpu("stateless_randperm", Job(Kind.ORDER), values.device).order(values.cpu()).to(values.device)
