"""Each row's cutoff, in two launches: survey its parts, and then search them. See definition/cutoff.py."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...definition.cutoff import Cutoff
from ...definition.sampler_settings import SETTINGS, Settings
from . import launch
from .launch import per_row
from .search import search_rows
from .survey import FACTS, PART, SHORTLIST, survey
from .weights import weights_of

_FEWEST_SHORTLISTED = 20_000  # in a shorter row of 16-bit logits, the scratch would outgrow the row


@triton.jit
def weigh_kept(
    logits: tl.tensor, places: tl.tensor, last_place: tl.tensor,
    largest: tl.tensor, temperature: tl.tensor, lowest: tl.tensor, min_weight: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Which logits stay, and their weights. `places` are floats, and `last_place` is the last tie's place."""
    weights = weights_of(logits, largest, tl.where(temperature > 0, temperature, 1.0))
    is_early = places <= last_place.to(tl.int32).to(tl.float32)
    stays = ((logits > lowest) | ((logits == lowest) & is_early)) & (weights >= min_weight)
    return stays, tl.where(stays, weights, 0.0)


def _may_need_ranks(settings: Settings) -> bool:
    """Whether top-k or top-p may apply to some row."""
    if not isinstance(settings.temperature, Tensor) and settings.temperature == 0:
        return False
    top_k, top_p = settings.top_k, settings.top_p
    return isinstance(top_k, Tensor) or isinstance(top_p, Tensor) or top_k > 0 or top_p < 1


def find_cutoffs(logits: Tensor, settings: Settings) -> Cutoff:
    """Without the mass. `logits` has dense rows and is not empty, and the settings are on its device."""
    rows, columns = logits.shape
    parts = rows * -(-columns // PART.value)
    has_shortlists = columns >= _FEWEST_SHORTLISTED and _may_need_ranks(settings)
    facts = logits.new_empty(parts * FACTS.value, dtype=torch.float32)
    shortlists = facts.new_empty(parts * 2 * SHORTLIST.value if has_shortlists else 1)
    cutoff = Cutoff.empty(logits)

    setting_arguments: list[Tensor | float] = []
    for setting, value in zip(SETTINGS, settings):
        if setting.dtype.is_floating_point:
            setting_arguments += per_row(value, unread=facts)
        else:
            setting_arguments += per_row(value if isinstance(value, Tensor) else int(value), unread=cutoff.mass)
    matrix = logits, logits.stride(0), rows, columns
    launch.run(survey, parts, facts, shortlists, int(has_shortlists), *matrix)
    launch.run(search_rows, rows, *cutoff, facts, shortlists, *matrix, *setting_arguments)  # type: ignore[arg-type]
    return cutoff
