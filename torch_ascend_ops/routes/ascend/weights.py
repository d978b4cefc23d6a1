"""The filters of `definition.sampling`, in few of torch_npu's ops, none of which runs on the AI CPU.

The tokens that top-k and top-p keep are those above one logit, the cut, and the first few that equal it. Finding the
cut takes only the largest values, so it does not matter how `topk` and `sort` order equal ones.
"""

import torch
from torch import Tensor

from ...definition.division import divide_exponents_
from ...definition.sampling import EXP_SERIES, LN2_EXCESS, LN2_HIGH, LOG2_E, LOWEST_EXPONENT, MASS_BITS, exp_exactly
from .filters import Filters

_LARGEST_TOPK = 1024  # above this, scattering the weights costs more than working them all out


def _exponents(logits: Tensor, top: Tensor, filters: Filters) -> Tensor:
    logits, top = logits.float(), top.float()
    rest = logits - top if filters.half is None else (logits * filters.half).sub_(top * filters.half)
    if filters.factor is not None:
        rest.mul_(filters.factor)
    return rest if filters.divisor is None else divide_exponents_(rest, filters.divisor)


def _weigh(logits: Tensor, top: Tensor, filters: Filters) -> Tensor:
    """`exp_exactly`, times 2**MASS_BITS. It stops at its lowest value, which has no mass and cannot win."""
    rest = _exponents(logits, top, filters)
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


def _nucleus(
    logits: Tensor, ranked: Tensor, weights: Tensor, filters: Filters, triangle: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The cut and its weight, which of `ranked` lie above it, and which of `logits` equal it and are kept."""
    assert filters.top_p is not None
    running = _running_masses(weights, triangle, logits.shape[1])
    total = running[:, -1:]
    if filters.most_kept is not None:
        # Top-k keeps every token that ties with its last, and they may be more or fewer than `ranked` shows.
        surplus = (logits >= ranked[:, -1:]).sum(-1, keepdim=True, dtype=torch.int32).sub_(ranked.shape[1])
        total = weights[:, -1:].long().mul_(surplus).add_(total)
    nucleus = (total * filters.top_p).long()
    last = (running < nucleus)[:, :-1].sum(-1, keepdim=True)
    cut, weight = ranked.gather(1, last), weights.gather(1, last)
    above, mass = ranked > cut, weight.long()
    # The n-th token at the cut has the first one's running mass before it, and n - 2 of its own.
    room = nucleus.sub_(running.gather(1, above.sum(-1, keepdim=True))).add_(mass).add_(mass)
    del running
    at_cut = logits == cut
    return cut, weight, above, at_cut.bitwise_and_(at_cut.cumsum(-1, dtype=torch.int32) * mass < room)


def _ranked(logits: Tensor, filters: Filters) -> tuple[Tensor, Tensor | None]:
    """The largest logits, of which none is below its row's k-th. If they are few, their tokens too."""
    count, tokens = filters.most_kept or logits.shape[1], None
    if count <= min(_LARGEST_TOPK, logits.shape[1] // 4):
        ranked, tokens = logits.topk(count)
    else:
        ranked = logits.sort(descending=True).values[:, :count]
    if filters.last_place is not None:
        ranked = torch.maximum(ranked, ranked.gather(1, filters.last_place))
    return ranked, tokens


def _weights_above_cut(logits: Tensor, filters: Filters, triangle: Tensor | None) -> tuple[Tensor, Tensor]:
    if filters.most_kept is None and filters.top_p is None:
        top = logits.amax(-1, keepdim=True)
        return _weigh(logits, top, filters), top
    ranked, tokens = _ranked(logits, filters)
    top = ranked[:, :1]
    if filters.top_p is None and tokens is None:
        return _weigh(logits, top, filters).mul_(logits >= ranked[:, -1:]), top
    weights = _weigh(ranked, top, filters)
    if filters.top_p is None:
        cut, weight = ranked[:, -1:], weights[:, -1:]
        above, at_cut = ranked > cut, logits == cut
    else:
        cut, weight, above, at_cut = _nucleus(logits, ranked, weights, filters, triangle)
    if tokens is None:
        del weights
        return _weigh(logits, top, filters).mul_(at_cut.bitwise_or_(logits > cut)), top
    # Scattered, because an A2 gathers from a large tensor on its AI CPU.
    spread = weights.new_zeros(logits.shape).scatter_(1, tokens, weights * above)
    return torch.where(at_cut, weight, spread), top


def kept_weights(logits: Tensor, filters: Filters, triangle: Tensor | None) -> tuple[Tensor, Tensor]:
    """The weights, times 2**MASS_BITS, and the largest logit of each row. A bad row gets any weights."""
    weights, top = _weights_above_cut(logits, filters, triangle)
    return weights if filters.min_p is None else weights.mul_(weights >= filters.min_p * 2.0**MASS_BITS), top


def kept_mask(logits: Tensor, top: Tensor, filters: Filters, triangle: Tensor | None) -> tuple[Tensor, Tensor]:
    """The kept tokens, and every token's weight, which here does fall to 0. A greedy row is filtered as any other."""
    mask = logits >= torch.finfo(logits.dtype).min  # an A2 compares with -inf on its AI CPU
    if filters.top_p is not None:
        ranked = _ranked(logits, filters)[0]
        cut, _, _, at_cut = _nucleus(logits, ranked, _weigh(ranked, top, filters), filters, triangle)
        mask &= at_cut.bitwise_or_(logits > cut)
        del ranked
    elif filters.most_kept is not None:
        mask &= logits >= _ranked(logits, filters)[0][:, -1:]
    weights = exp_exactly(_exponents(logits, top, filters))
    return mask if filters.min_p is None else mask.bitwise_and_(weights >= filters.min_p), weights
