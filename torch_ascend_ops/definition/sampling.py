"""Token sampling in torch ops. This is the definition: every route must give these tickets."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .division import divide_exponents_
from .tickets import INVALID_TICKET, LAST_TOKEN, NO_TICKET, is_large, scores_of, tickets_of

MASS_BITS = 38
HALVING_TEMPERATURE = 2.0**100
LOWEST_EXPONENT = -87.0
LOG2_E, LN2_HIGH, LN2_EXCESS = map(float.fromhex, ("0x1.715476p+0", "0x1.63p-1", "0x1.bd0106p-13"))
EXP_SERIES = (*map(float.fromhex, ("0x1.6d117cp-10", "0x1.120be2p-7", "0x1.555518p-5", "0x1.5554dcp-3")), 0.5, 1.0, 1.0)


def are_valid(weights: Tensor) -> Tensor:
    return ((weights >= 0) & (weights < math.inf)).all(-1)


def race(weights: Tensor, noise: Tensor, first_token: int = 0) -> Tensor:
    """The ticket of each row's first argmax of `weights / noise`."""
    weights = weights.float()
    large = is_large(weights.amax(-1, keepdim=True))
    scores = scores_of(weights, noise, large)
    columns = scores.argmax(-1, keepdim=True)
    tickets = tickets_of(scores.gather(-1, columns), large, columns + first_token).squeeze(-1)
    return torch.where(are_valid(weights), tickets, INVALID_TICKET)


def top_tickets(weights: Tensor, noise: Tensor, count: int) -> Tensor:
    """The `count` best tickets of each row, best first. The last says whether the row is good."""
    weights = weights.float()
    large, tokens = is_large(weights), torch.arange(weights.shape[-1], device=weights.device)
    # No two tickets are equal, so topk has no tie to break in a way of its own.
    best = tickets_of(scores_of(weights, noise, large), large, tokens).topk(count).values
    return torch.where(are_valid(weights)[..., None], best, INVALID_TICKET).contiguous()


def exp_exactly(exponents: Tensor) -> Tensor:
    """e**x for x <= 0, within 2 ulps, and 0 below -87.

    The last bit of torch.exp depends on the device and the instruction set. That of a float32 sum or product does not.
    """
    kept = exponents >= LOWEST_EXPONENT
    x = torch.where(kept, exponents, LOWEST_EXPONENT)
    n = (x * LOG2_E).add_(1.5 * 2**23).sub_(1.5 * 2**23)  # rounds to an integer
    rest = (x - n * LN2_HIGH).add_(n * LN2_EXCESS)
    series = (rest * EXP_SERIES[0]).add_(EXP_SERIES[1])
    for coefficient in EXP_SERIES[2:]:
        series.mul_(rest).add_(coefficient)
    power = n.add_(127).mul_(2**23).int().view(torch.float32)
    return torch.where(kept, series.mul_(power), 0.0)


def halving_for(temperature: Tensor) -> Tensor:
    """Halving is exact, and keeps logits' differences from overflowing where the temperature would bring them back."""
    return (temperature >= HALVING_TEMPERATURE).to(temperature.dtype) * -0.5 + 1  # `where` fails on a 310B


def lifting_for(temperature: Tensor) -> Tensor:
    """A factor for both sides of the division. It changes no quotient, and keeps those that matter from denormals.

    A 950 divides as if they were 0, and the repair of a quotient needs a remainder that does not underflow.
    """
    return (temperature < 2.0**-64).to(temperature.dtype) * 2.0**64 + 1  # the sum rounds to 2**64


def exponent_fractions(logits: Tensor, largest: Tensor, temperature: Tensor) -> tuple[Tensor, Tensor]:
    """The dividends and the divisors of `(logits - largest) / temperature`."""
    half, lift = halving_for(temperature), lifting_for(temperature)
    return (logits * half - largest * half) * lift, temperature * half * lift


def rough_exponents(logits: Tensor, largest: Tensor, temperature: Tensor) -> Tensor:
    """By the device's own division, which is differentiable but may be 1 ulp off."""
    dividends, divisors = exponent_fractions(logits, largest, temperature)
    return dividends / divisors


def _masses(weights: Tensor) -> Tensor:
    """Integers, which add up the same in any order."""
    return (weights * 2.0**MASS_BITS).long()


def _filtered(
    logits: Tensor, temperature: Tensor, top_k: Tensor | None, top_p: Tensor | None, min_p: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The weights of float32 logits, and the tokens that top-k, top-p and then min-p keep. Settings are [B, 1]."""
    largest = logits.amax(-1, keepdim=True)
    weights = exp_exactly(divide_exponents_(*exponent_fractions(logits, largest, temperature)))
    kept = logits > -math.inf
    if top_k is not None or top_p is not None:
        # Of equal logits the earlier ranks higher, as in argmax.
        ranked, order = logits.sort(dim=-1, descending=True, stable=True)
    if top_k is not None:
        columns = logits.shape[-1]
        kept &= logits >= ranked.gather(-1, torch.where((top_k > 0) & (top_k < columns), top_k, columns) - 1)
    if top_p is not None:
        masses = _masses(torch.where(kept, weights, 0.0)).gather(-1, order)
        running = masses.cumsum(-1)
        above, nucleus = running - masses, (top_p * running[:, -1:].float()).long()
        within = (above < nucleus) | (above == 0) | (top_p == 1)
        kept &= torch.empty_like(within).scatter_(-1, order, within)
    if min_p is not None:
        kept &= weights >= min_p
    return torch.where(kept, weights, 0.0), kept


def _as_columns(temperature: Tensor, filters: Sequence[Tensor | None]) -> list[Any]:
    """A greedy row is weighed at temperature 1."""
    return [
        each if each is None else each[:, None] for each in (torch.where(temperature == 0, 1.0, temperature), *filters)
    ]


def _unless_bad(logits: Tensor, results: Tensor) -> Tensor:
    results = torch.where(logits.amax(-1) > -math.inf, results, NO_TICKET)
    return torch.where((logits < math.inf).all(-1), results, INVALID_TICKET)


def logits_tickets(logits: Tensor, noise: Tensor, temperature: Tensor, *filters: Tensor | None) -> Tensor:
    logits = logits.float()
    drawn = race(_filtered(logits, *_as_columns(temperature, filters))[0], noise)
    return _unless_bad(logits, torch.where(temperature == 0, 2**31 + LAST_TOKEN - logits.argmax(-1), drawn))


class Kept(NamedTuple):
    """What the sampler leaves of each row. In a bad row only `mass` means anything."""

    mask: Tensor  # bool [B, V]
    mass: Tensor  # int64 [B]: that of the kept tokens, or NO_TICKET or INVALID_TICKET
    largest: Tensor  # float32 [B]: the largest logit


def kept_tokens(logits: Tensor, temperature: Tensor, *filters: Tensor | None) -> Kept:
    logits, greedy = logits.float(), temperature == 0
    weights, kept = _filtered(logits, *_as_columns(temperature, filters))
    is_first_largest = torch.arange(logits.shape[-1], device=logits.device) == logits.argmax(-1, keepdim=True)
    mass = torch.where(greedy, 2**MASS_BITS, _masses(weights).sum(-1))
    mask = torch.where(greedy[:, None], is_first_largest, kept).contiguous()
    return Kept(mask, _unless_bad(logits, mass), logits.amax(-1))
