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
from ...core.key import Key
from ...core.row_keys import RowKeys
from ...core.transfers import CPU
from ...definition import fine_noise
from ...definition.cutoff import Cutoff, with_mass
from ...definition.division import divide_moderate_
from ...definition.fine_noise import CELL, COARSE_BELOW, GROUP
from ...definition.sampler_settings import BASIC_SETTINGS, SETTINGS, Settings
from ...definition.tickets import is_good_row, is_large
from ..jobs import Job, Kind
from ..plain import RACES, PlainTorch, find_good_positions
from ..slabs import standard_floats
from . import cann
from .cutoff import find_cutoffs, weigh_kept
from .steps import Steps, find_steps

_STORED_STEPS = 2**17 + 1  # enough for any row of logits
_TRIANGLE = 256


class _Constants(NamedTuple):
    """Each would cost launches in every call. They are made in the proof, so outside any graph."""

    no_token: Tensor  # -1
    noise_steps: Tensor  # `fine_noise.steps_of` each group
    triangle: Tensor | None  # of ones, for running sums on an A2


@functools.cache
def _constants(device: torch.device) -> _Constants:
    triangle = torch.ones(_TRIANGLE, _TRIANGLE, dtype=torch.int64, device=CPU).tril()
    return _Constants(
        torch.tensor(-1, device=CPU).to(device),
        fine_noise.steps_of(torch.arange(_STORED_STEPS, device=CPU))[:, None].to(device),
        triangle.to(device) if cann.chip("sampling").arch == A2_ARCH else None,
    )


def _keep_tokens(tokens: Tensor, verdicts: Sequence[Tensor]) -> Tensor:
    """The tokens of the rows that all `verdicts` call good, and -1 for the others. No ticket is made on the way."""
    return torch.where(functools.reduce(torch.bitwise_and, verdicts), tokens, _constants(tokens.device).no_token)


def _are_valid(weights: Tensor) -> Tensor:
    return (weights >= 0).bitwise_and_(weights < math.inf).all(-1)


def _find_steps(op: str, logits: Tensor, settings: Settings) -> Steps | None:
    with standard_floats(CPU):
        return find_steps(op, settings, logits.shape[1], logits.device)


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
    cost = "it takes a launch for each row and up to 200 more"

    def serves(self, job: Job, device: torch.device) -> bool:
        return job.kind in (*RACES, Kind.KEPT)

    def draw_fine_rows(self, keys: Sequence[Key], shard: Shard, device: torch.device) -> Tensor:
        total = shard.total
        groups = math.ceil((total + 2) / GROUP)
        if shard.box.numel != total or groups > _STORED_STEPS:
            return super().draw_fine_rows(keys, shard, device)
        # Rows of whole groups, so that a place is worked out once for each group.
        rows = self.filler.noise_rows(keys, Shard.whole(groups * GROUP), device)
        place = fine_noise.places(rows[:, None, total : total + 2], _constants(device).noise_steps[:groups])
        noise = rows.view(-1, groups, GROUP)
        is_lowest = noise < 1.5 * CELL
        is_coarse = torch.lt(noise, COARSE_BELOW, out=torch.empty_like(noise))
        noise.addcmul_(is_coarse, place - 0.5, value=CELL)  # these products are exact
        return torch.where(is_lowest, place.mul_(1.5 * CELL), noise, out=is_coarse).flatten(1)[:, :total]

    def _find_winners(self, weights: Tensor, keys: RowKeys) -> Tensor:
        """The race, for weights whose quotients are moderate. It overwrites them."""
        device = weights.device
        noise = self.draw_fine_rows(self.split_keys(keys, device), Shard.whole(weights.shape[1]), device)
        return divide_moderate_(weights, noise).argmax(-1)

    def sample_probs(self, probs: Tensor, keys: RowKeys) -> Tensor:
        largest = probs.amax(-1, keepdim=True).float()
        verdicts = [_are_valid(probs), largest[:, 0] > 0, *find_good_positions(keys)]
        scale = torch.full_like(largest, 2.0**64).masked_fill_(is_large(largest), 2.0**-64)
        return _keep_tokens(self._find_winners(probs * scale, keys), verdicts)

    def sample_logits(self, logits: Tensor, keys: RowKeys, settings: Settings) -> Tensor:
        steps = _find_steps(keys.op, logits, settings)
        cutoff = self._search(keys.op, logits, settings, steps)
        tokens = cutoff.last_tie[:, 0] if steps is None else self._find_winners(weigh_kept(logits, cutoff, steps), keys)
        return _keep_tokens(tokens, [is_good_row(cutoff.mass[:, 0]), *find_good_positions(keys)])

    def find_cutoffs(self, op: str, logits: Tensor, settings: Settings, needs_mass: bool) -> Cutoff:
        steps = _find_steps(op, logits, settings)
        cutoff = self._search(op, logits, settings, steps)
        if needs_mass and steps is not None:  # a greedy row has its mass already
            return with_mass(cutoff, weigh_kept(logits, cutoff, steps).long())
        return cutoff

    def _search(self, op: str, logits: Tensor, settings: Settings, steps: Steps | None) -> Cutoff:
        """The cutoff without its mass. This route knows the basic settings, and leaves any other to the definition."""
        if steps is not None and not all(map(settings.is_neutral, SETTINGS[len(BASIC_SETTINGS) :])):
            return super().find_cutoffs(op, logits, settings, needs_mass=False)
        return find_cutoffs(logits, settings.move_to(op, logits.device), steps, _constants(logits.device).triangle)

    def top_tokens(self, probs: Tensor, key: Key, count: int) -> Tensor:
        shard = Shard.whole(probs.shape[key.is_per_row :].numel())
        noise = self.fine_noise(key, shard, probs.device).view(probs.shape)
        ranks = _ranks(probs.float(), noise)
        del noise
        if count == 1:
            tokens = ranks.argmax(-1, keepdim=True)
        else:
            tokens = ranks.sort(descending=True, stable=True).indices[..., :count]
        has_enough = (probs > 0).sum(-1, keepdim=True, dtype=torch.int32) >= count
        return _keep_tokens(tokens, [_are_valid(probs)[..., None], has_enough])
