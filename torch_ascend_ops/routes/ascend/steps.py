"""From a sampler's settings to the steps that its rows need. What the host can see, it works out itself."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...core.transfers import CPU, refuse_stale, upload
from ...definition.division import has_exact_inverse
from ...definition.sampler_settings import BASIC_SETTINGS, Settings
from ...definition.sampling import MASS_BITS, halving_for, lifting_for

_NO_TOP_P = 1.5  # keeps every token, however the total mass rounds


class Steps(NamedTuple):
    """Tensors are [rows, 1] or [1, 1], on the device. None is a step that no row needs."""

    is_greedy: Tensor | None
    # An exponent is (x * half - max * half) * factor / divisor.
    half: Tensor | None
    factor: Tensor | None
    divisor: Tensor | None
    most_kept: int | None  # the largest top-k, or the vocabulary if the host cannot tell
    last_rank: Tensor | None  # top-k less one, where rows differ
    top_p: Tensor | None  # at least 2**-MASS_BITS, which keeps one token; _NO_TOP_P for a row that has no limit

    @property
    def needs_ranks(self) -> bool:
        return self.most_kept is not None or self.top_p is not None


def _all_are(values: Tensor, value: float) -> bool:
    """As far as the host can see."""
    return values.is_cpu and bool((values == value).all())


def _factor_and_divisor(temperature: Tensor, half: Tensor) -> tuple[Tensor, Tensor]:
    if temperature.is_cpu and all(map(has_exact_inverse, temperature.unique().tolist())):
        return 1 / (temperature * half), torch.ones_like(half)  # a product needs no repair
    lift = lifting_for(temperature)
    return lift, temperature * half * lift


def find_steps(op: str, settings: Settings, vocabulary: int, device: torch.device) -> Steps | None:
    """None if every row is greedy."""
    for setting, values in settings.tensors():
        if values.is_cpu:
            refuse_stale(op, device, setting.name)
    temperature, top_k, top_p, _min_p = (
        value[:, None] if isinstance(value, Tensor) else torch.tensor([[value]], dtype=setting.dtype, device=CPU)
        for setting, value in zip(BASIC_SETTINGS, settings)
    )
    if _all_are(temperature, 0):
        return None

    def place(values: Tensor, neutral: float) -> Tensor | None:
        """On the device, unless all are neutral."""
        if _all_are(values, neutral):
            return None
        if values.is_cpu and len(values) == 1:  # a graph can capture this
            return torch.full((1, 1), values.item(), dtype=values.dtype, device=device)
        return upload(op, "a setting", values, device)

    is_greedy = temperature == 0
    # A greedy row must not make the others pay for a sort.
    if temperature.is_cpu and top_k.is_cpu and len(top_k) > 1 and (top_k > 0).any():
        top_k = torch.where(is_greedy, 1, top_k)
    if temperature.is_cpu and top_p.is_cpu and len(top_p) > 1:
        top_p = torch.where(is_greedy, 1.0, top_p)

    temperature = temperature.masked_fill(is_greedy, 1)
    half = halving_for(temperature)
    factor, divisor = _factor_and_divisor(temperature, half)
    last_rank = torch.where((top_k > 0) & (top_k < vocabulary), top_k, vocabulary) - 1
    most_kept = int(last_rank.max()) + 1 if last_rank.is_cpu else vocabulary
    last_ranks = place(last_rank, most_kept - 1)
    return Steps(
        is_greedy=place(is_greedy, False),
        half=place(half, 1),
        factor=place(factor, 1),
        divisor=place(divisor, 1),
        most_kept=None if last_ranks is None and most_kept == vocabulary else most_kept,
        last_rank=last_ranks,
        top_p=place(top_p.clamp(min=2.0**-MASS_BITS).masked_fill(top_p == 1, _NO_TOP_P), _NO_TOP_P),
    )
