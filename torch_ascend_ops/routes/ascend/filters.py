"""From a sampler's settings to the steps that its rows need. What the host can see, it works out itself."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...core.transfers import CPU, refuse_stale, upload
from ...definition.division import has_exact_inverse
from ...definition.sampler_settings import SETTINGS, Settings
from ...definition.sampling import MASS_BITS, halving_for, lifting_for


class Filters(NamedTuple):
    """Tensors are [rows, 1] or [1, 1], on the device. None is a step that no row needs."""

    greedy: Tensor | None
    # An exponent is (x * half - max * half) * factor / divisor.
    half: Tensor | None
    factor: Tensor | None
    divisor: Tensor | None
    most_kept: int | None  # the largest top-k, or the vocabulary if the host cannot tell
    last_place: Tensor | None  # top-k less one, where rows differ
    top_p: Tensor | None  # at least 2**-MASS_BITS, which keeps one token; above 1 for a row that has no limit
    min_p: Tensor | None


def _all_are(values: Tensor, value: float) -> bool:
    """As far as the host can see."""
    return values.is_cpu and bool((values == value).all())


def filters_of(op: str, settings: Settings, vocabulary: int, device: torch.device) -> Filters | None:
    """None if every row is greedy."""
    for setting, values in settings.tensors():
        if values.is_cpu:
            refuse_stale(op, device, setting.name)
    temperature, top_k, top_p, min_p = (
        value[:, None] if isinstance(value, Tensor) else torch.tensor([[value]], dtype=setting.dtype, device=CPU)
        for setting, value in zip(SETTINGS, settings)
    )
    if _all_are(temperature, 0):
        return None

    def placed(values: Tensor, neutral: float) -> Tensor | None:
        if _all_are(values, neutral):
            return None
        if values.is_cpu and len(values) == 1:  # a graph can capture this
            return torch.full((1, 1), values.item(), dtype=values.dtype, device=device)
        return upload(op, "a setting", values, device)

    greedy = temperature == 0
    if temperature.is_cpu:  # a greedy row must not make the others pay for a sort
        top_k = torch.where(greedy, 1, top_k) if top_k.is_cpu and len(top_k) > 1 and (top_k > 0).any() else top_k
        top_p = torch.where(greedy, 1.0, top_p) if top_p.is_cpu and len(top_p) > 1 else top_p
    temperature = temperature.masked_fill(greedy, 1)
    half, lift = halving_for(temperature), lifting_for(temperature)
    if temperature.is_cpu and all(map(has_exact_inverse, temperature.unique().tolist())):
        factor = 1 / (temperature * half)  # a product needs no repair
        divisor = torch.ones_like(factor)
    else:
        factor = lift
        divisor = temperature * half * lift
    last_place = torch.where((top_k > 0) & (top_k < vocabulary), top_k, vocabulary) - 1
    most_kept = int(last_place.max()) + 1 if last_place.is_cpu else vocabulary
    last_places = placed(last_place, most_kept - 1)
    return Filters(
        placed(greedy, False),
        placed(half, 1),
        placed(factor, 1),
        placed(divisor, 1),
        None if last_places is None and most_kept == vocabulary else most_kept,
        last_places,
        placed(top_p.clamp(min=2.0**-MASS_BITS).masked_fill(top_p == 1, 1.5), 1.5),
        placed(min_p, 0),
    )
