"""Token sampling in torch ops. This is the definition: every route must give these tickets."""

import math

import torch
from torch import Tensor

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
    """A factor for both sides of the division. It changes no weight, but a 950 divides as if denormals were 0."""
    return torch.where(temperature < 2.0**-100, 2.0**64, torch.ones_like(temperature))


def kept_weights(logits: Tensor, temperature: Tensor, top_k: Tensor | None, top_p: Tensor | None) -> Tensor:
    """The weights of float32 logits, with 0 for the tokens that top-k and then top-p remove. Settings are [B, 1]."""
    half, lift = halving_for(temperature), lifting_for(temperature)
    differences = logits * half - logits.amax(-1, keepdim=True) * half
    weights = exp_exactly(differences.mul_(lift).div_(temperature * half * lift))
    if top_k is None and top_p is None:
        return weights
    # Of equal logits the earlier ranks higher, as in argmax.
    ranked, order = logits.sort(dim=-1, descending=True, stable=True)
    if top_k is not None:
        columns = logits.shape[-1]
        kth = ranked.gather(-1, torch.where((top_k > 0) & (top_k < columns), top_k, columns) - 1)
        weights = torch.where(logits >= kth, weights, 0.0)
    if top_p is not None:
        # Integer masses add up the same in any order.
        masses = (weights * 2.0**MASS_BITS).long().gather(-1, order)
        running = masses.cumsum(-1)
        above, nucleus = running - masses, (top_p * running[:, -1:].float()).long()
        kept = (above < nucleus) | (above == 0) | (top_p == 1)
        weights = torch.where(torch.empty_like(kept).scatter_(-1, order, kept), weights, 0.0)
    return weights


def logits_tickets(
    logits: Tensor, noise: Tensor, temperature: Tensor, top_k: Tensor | None, top_p: Tensor | None
) -> Tensor:
    logits, greedy = logits.float(), temperature == 0
    top_k, top_p = (None if each is None else each[:, None] for each in (top_k, top_p))
    drawn = race(kept_weights(logits, torch.where(greedy, 1.0, temperature)[:, None], top_k, top_p), noise)
    tickets = torch.where(greedy, 2**31 + LAST_TOKEN - logits.argmax(-1), drawn)
    tickets = torch.where(logits.amax(-1) > -math.inf, tickets, NO_TICKET)
    return torch.where((logits < math.inf).all(-1), tickets, INVALID_TICKET)
