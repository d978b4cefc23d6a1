"""definition/cutoff.py in few of torch_npu's ops, none of which runs on the AI CPU.

Finding a cutoff takes only the largest values, so it does not matter how `topk` and `sort` order equal ones.
"""

import torch
from torch import Tensor

from ...definition.cutoff import LOWEST_FINITE, Cutoff, apply_greed, mark_high_ranks, start_cutoff
from ...definition.division import divide_exponents_
from ...definition.sampler_settings import Settings
from ...definition.sampling import EXP_SERIES, LN2_EXCESS, LN2_HIGH, LOG2_E, LOWEST_EXPONENT, MASS_BITS
from .steps import Steps

_LARGEST_TOPK = 1024  # for more, the whole row is sorted


def _exponents(logits: Tensor, largest: Tensor, steps: Steps) -> Tensor:
    logits = logits.float()
    rest = logits - largest if steps.half is None else (logits * steps.half).sub_(largest * steps.half)
    if steps.factor is not None:
        rest.mul_(steps.factor)
    return rest if steps.divisor is None else divide_exponents_(rest, steps.divisor)


def _weigh(logits: Tensor, largest: Tensor, steps: Steps) -> Tensor:
    """`exp_exactly`, times 2**MASS_BITS. It stops at its lowest value, which has no mass and cannot win."""
    rest = _exponents(logits, largest, steps)
    n = (rest.clamp_(min=LOWEST_EXPONENT) * LOG2_E).round_()
    # A chip may fuse the product with `alpha` into the sum, so it is only used where that product is exact.
    series = n * LN2_EXCESS
    rest.add_(n, alpha=-LN2_HIGH).add_(series)
    torch.mul(rest, EXP_SERIES[0], out=series).add_(EXP_SERIES[1])
    for coefficient in EXP_SERIES[2:]:
        series.mul_(rest).add_(coefficient)
    del rest
    return series.mul_(torch.rsub(n, (127.0 + MASS_BITS) * 2**23, alpha=-(2.0**23)).int().view(torch.float32))


def _running_masses(weights: Tensor, triangle: Tensor | None, vocabulary: int) -> Tensor:
    """`weights.long().cumsum(-1)`. An A2 would run that on its AI CPU, and so brings a `triangle` of ones."""
    count = weights.shape[1]
    if triangle is None:
        return weights.cumsum(-1, dtype=torch.int64)
    if count <= len(triangle) and 2 * count**2 <= vocabulary:  # then the product is no larger than the logits
        return (weights.long()[:, None] * triangle[:count, :count]).sum(-1)
    # A few bits of each mass at a time, whose sums fit int32.
    bits = 31 - count.bit_length()
    running = None
    for shift in reversed(range(0, MASS_BITS, bits)):
        digits = (weights * 2.0**-shift).int()
        if shift:
            weights = weights.add(digits, alpha=-(2.0**shift))
        digits = digits.cumsum(-1, dtype=torch.int32)
        running = digits.long() if running is None else running.mul_(2**bits).add_(digits)
        del digits
    assert running is not None
    return running


def _apply_top_p(cutoff: Cutoff, logits: Tensor, ranked: Tensor, steps: Steps, triangle: Tensor | None) -> Cutoff:
    assert steps.top_p is not None
    weights = _weigh(ranked, cutoff.largest, steps)
    running = _running_masses(weights, triangle, logits.shape[1])
    total = running[:, -1:]
    if steps.most_kept is not None:
        # Top-k keeps every token that ties with its last, and they may be more or fewer than `ranked` shows.
        surplus = (logits >= ranked[:, -1:]).sum(-1, keepdim=True, dtype=torch.int32).sub_(ranked.shape[1])
        total = weights[:, -1:].long().mul_(surplus).add_(total)
    nucleus = (total * steps.top_p).long()
    last_rank = (running < nucleus)[:, :-1].sum(-1, keepdim=True)
    lowest = ranked.gather(1, last_rank)
    tie_mass = weights.gather(1, last_rank).long()
    first_tie_rank = (ranked > lowest).sum(-1, keepdim=True)
    # The n-th tie has the first one's running mass before it, and n - 2 of its own.
    room = nucleus.sub_(running.gather(1, first_tie_rank)).add_(tie_mass).add_(tie_mass)
    del weights, running
    ties_so_far = (logits == lowest).cumsum(-1, dtype=torch.int32)
    last_tie = (ties_so_far * tie_mass < room).sum(-1, keepdim=True, dtype=torch.int32).long().sub_(1)
    return cutoff._replace(lowest=lowest.float().clamp(min=LOWEST_FINITE), last_tie=last_tie)


def _rank(logits: Tensor, steps: Steps) -> Tensor:
    """The largest logits in falling order. Those below a row's k-th are raised to it."""
    count = steps.most_kept or logits.shape[1]
    if count <= min(_LARGEST_TOPK, logits.shape[1] // 4):
        ranked = logits.topk(count).values
    else:
        ranked = logits.sort(descending=True).values[:, :count]
    return ranked if steps.last_rank is None else torch.maximum(ranked, ranked.gather(1, steps.last_rank))


def find_cutoffs(logits: Tensor, settings: Settings, steps: Steps | None, triangle: Tensor | None) -> Cutoff:
    """Without the mass. The settings are on the device, and without `steps` every row is greedy."""
    if steps is None:
        largest, first = logits.max(-1, keepdim=True)
        return start_cutoff(logits, largest.float(), settings, only_token=first)
    cutoff = start_cutoff(logits, logits.amax(-1, keepdim=True).float(), settings)
    if steps.top_p is not None:
        cutoff = _apply_top_p(cutoff, logits, _rank(logits, steps), steps, triangle)
    elif steps.most_kept is not None:
        cutoff = cutoff._replace(lowest=_rank(logits, steps)[:, -1:].float().clamp(min=LOWEST_FINITE))
    return cutoff if steps.is_greedy is None else apply_greed(steps.is_greedy, cutoff, logits)


def weigh_kept(logits: Tensor, cutoff: Cutoff, steps: Steps) -> Tensor:
    """The weights of the tokens that stay, times 2**MASS_BITS. A bad row gets any weights."""
    logits = logits.float()
    weights = _weigh(logits, cutoff.largest, steps)
    if steps.needs_ranks or steps.is_greedy is not None:
        weights.mul_(mark_high_ranks(logits, cutoff))
    if cutoff.min_weight is not None:
        weights.mul_(weights >= cutoff.min_weight * 2.0**MASS_BITS)
    return weights
