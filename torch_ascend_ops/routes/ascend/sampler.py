"""The samplers on an A2, an A3 or a 950 without Triton: torch_npu's own ops, on the noise of CANN's fill.

It gives the definition's tokens in about half the launches. Like the definition it needs `argmax` to take the first of
equal values, which CANN's source promises and the proof checks.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.box import Shard
from ...core.chips import A2_ARCH
from ...core.key import Key, RowKeys
from ...core.transfers import CPU
from ...definition import fine_noise
from ...definition.division import divide_moderate_
from ...definition.fine_noise import CELL, COARSE_BELOW, GROUP
from ...definition.sampler_settings import Settings
from ...definition.sampling import MASS_BITS, Kept
from ...definition.tickets import INVALID_TICKET, is_large
from ..jobs import Job, Kind
from ..plain import RACES, PlainTorch
from ..slabs import standard_floats
from . import cann
from .filters import filters_of
from .weights import kept_mask, kept_weights

_STORED_STEPS = 2**17 + 1  # enough for any row of logits
_TRIANGLE = 256


class _Constants(NamedTuple):
    """Each would cost launches in every call. They are made in the proof, so outside any graph."""

    no_token: Tensor
    steps: Tensor
    triangle: Tensor | None


@functools.cache
def _constants(device: torch.device) -> _Constants:
    triangle = torch.ones(_TRIANGLE, _TRIANGLE, dtype=torch.int64, device=CPU).tril()
    return _Constants(
        torch.tensor(-1, device=CPU).to(device),
        fine_noise.steps_of(torch.arange(_STORED_STEPS, device=CPU))[:, None].to(device),
        triangle.to(device) if cann.chip("sampling").arch == A2_ARCH else None,
    )


def _unless_bad(tokens: Tensor, good: Tensor, keys: RowKeys, settings: Settings = Settings()) -> Tensor:  # noqa: B008
    """-1 also for the positions and settings that the host has not seen."""
    if not keys.positions.is_cpu:
        good &= keys.positions.clamp(0, keys.last_position) == keys.positions
    if (good_settings := settings.good_rows()) is not None:
        good &= good_settings
    return torch.where(good, tokens, _constants(tokens.device).no_token)


def _are_valid(weights: Tensor) -> Tensor:
    return (weights >= 0).bitwise_and_(weights < math.inf).all(-1)


def _have_a_token(logits: Tensor, top: Tensor) -> Tensor:
    """Some difference is NaN if a logit is, or if the largest is infinite, whatever `max` makes of a NaN."""
    return (logits - top <= 0).all(-1)


def _ranks(weights: Tensor, noise: Tensor) -> Tensor:
    """Floats in the order of the definition's tickets. An A2 would sort those on its AI CPU.

    The quotients span more than the positive floats, so those below 1 are mirrored onto the negative ones.
    """
    is_small = weights < noise
    # Noise lies between 2^-47 and 23, so these factors make every quotient a moderate one.
    scaled = torch.full_like(noise, 2.0**-50).masked_fill_(is_small, 2.0**64).mul_(weights)
    scores = divide_moderate_(scaled, noise).clamp_(min=2.0**-100)  # only a weight of 0 is so low
    mirrored = torch.rsub(scores.view(torch.int32), -1).view(torch.float32)
    return torch.where(is_small, mirrored, scores)


class NpuSampler(PlainTorch):
    name = "torch_npu's ops"
    cost = "it takes a launch for each row and up to 150 more"

    def serves(self, job: Job, device: torch.device) -> bool:
        return job.kind in (*RACES, Kind.KEPT)

    def fine_rows(self, keys: Sequence[Key], shard: Shard, device: torch.device) -> Tensor:
        total, groups = shard.total, math.ceil((shard.total + 2) / GROUP)
        if shard.box.numel != total or groups > _STORED_STEPS:
            return super().fine_rows(keys, shard, device)
        # Rows of whole groups, so that a place is worked out once for each group.
        rows = self.filler(keys[0].op, device).noise_rows(keys, Shard.whole(groups * GROUP), device)
        place = fine_noise.places(rows[:, None, total : total + 2], _constants(device).steps[:groups])
        noise = rows.view(-1, groups, GROUP)
        is_lowest, is_coarse = noise < 1.5 * CELL, torch.lt(noise, COARSE_BELOW, out=torch.empty_like(noise))
        noise.addcmul_(is_coarse, place - 0.5, value=CELL)  # these products are exact
        return torch.where(is_lowest, place.mul_(1.5 * CELL), noise, out=is_coarse).flatten(1)[:, :total]

    def _winners(self, weights: Tensor, keys: RowKeys) -> Tensor:
        """It overwrites `weights`."""
        noise = self.fine_rows(
            self.key_of_each_row(keys, weights.device), Shard.whole(weights.shape[1]), weights.device
        )
        return divide_moderate_(weights, noise).argmax(-1)

    def sample_probs(self, probs: Tensor, keys: RowKeys) -> Tensor:
        top = probs.amax(-1, keepdim=True).float()
        good = _are_valid(probs).bitwise_and_(top[:, 0] > 0)
        scale = torch.full_like(top, 2.0**64).masked_fill_(is_large(top), 2.0**-64)
        return _unless_bad(self._winners(probs * scale, keys), good, keys)

    def sample_logits(self, logits: Tensor, keys: RowKeys, settings: Settings) -> Tensor:
        with standard_floats(CPU):
            filters = filters_of(keys.op, settings, logits.shape[1], logits.device)
        if filters is None:
            top, tokens = logits.max(-1)
            return _unless_bad(tokens, _have_a_token(logits, top[:, None]), keys, settings)
        weights, top = kept_weights(logits, filters, _constants(logits.device).triangle)
        good, tokens = _have_a_token(logits, top), self._winners(weights, keys)
        if filters.greedy is not None:
            tokens = torch.where(filters.greedy[:, 0], logits.argmax(-1), tokens)
        return _unless_bad(tokens, good, keys, settings)

    def kept_tokens(self, op: str, logits: Tensor, settings: Settings) -> Kept:
        with standard_floats(CPU):
            filters = filters_of(op, settings, logits.shape[1], logits.device)
        top, first = logits.max(-1, keepdim=True)
        if filters is None or filters.greedy is not None:
            is_first = torch.arange(logits.shape[1], device=logits.device) == first
        if filters is None:
            mask, mass = is_first, torch.full_like(first[:, 0], 2**MASS_BITS)
        else:
            mask, weights = kept_mask(logits, top, filters, _constants(logits.device).triangle)
            if filters.greedy is not None:  # `where` of bools runs on the AI CPU
                mask.bitwise_and_(~filters.greedy).bitwise_or_(is_first.bitwise_and_(filters.greedy))
            mass = weights.mul_(mask).mul_(2.0**MASS_BITS).long().sum(-1)
        good = (logits < math.inf).all(-1)
        if (good_settings := settings.good_rows()) is not None:
            good &= good_settings
        mass.mul_(top[:, 0] >= torch.finfo(top.dtype).min)  # NO_TICKET is 0
        return Kept(mask.contiguous(), torch.where(good, mass, INVALID_TICKET), top[:, 0].float())

    def top_tokens(self, probs: Tensor, key: Key, count: int) -> Tensor:
        shard = Shard.whole(probs.shape[key.is_per_row :].numel())
        noise = self.fine_noise(key, shard, probs.device).view(probs.shape)
        ranks = _ranks(probs.float(), noise)
        del noise
        if count == 1:
            tokens = ranks.argmax(-1, keepdim=True)
        else:
            tokens = ranks.sort(descending=True, stable=True).indices[..., :count]
        good = _are_valid(probs).bitwise_and_((probs > 0).sum(-1, dtype=torch.int32) >= count)
        return torch.where(good[..., None], tokens, _constants(probs.device).no_token)
