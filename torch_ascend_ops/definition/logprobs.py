"""The values of filter_logits and token_logprobs, from a row's cutoff. Both are NaN in a bad row."""

import math

import torch
from torch import Tensor

from .cutoff import Cutoff
from .division import divide, divide_exponents_, divides_exactly, has_exact_inverse
from .sampling import HALVING_TEMPERATURE, MASS_BITS, exponent_fractions
from .tickets import is_good_row

_SLAB = 2**24  # elements. A device's repair takes five times as many in scratch, and a trainer's logits can be far more


def find_total_weights(mass: Tensor) -> Tensor:
    """The float32 sum of the weights that stay, or NaN."""
    return torch.where(is_good_row(mass), mass.float() * 2.0**-MASS_BITS, math.nan)


def _find_inverse(temperature: float | Tensor) -> float | None:
    """A factor that does just what dividing by the temperature does, if the host knows one. It needs no repair."""
    if isinstance(temperature, Tensor):
        return None
    divisor = temperature or 1.0  # a greedy row stays as it is
    return 1 / divisor if has_exact_inverse(divisor) else None


def divide_rows_(dividends: Tensor, divisors: Tensor) -> Tensor:
    """IEEE's quotients of [B, V] by [B, 1], in bounded scratch. It may overwrite `dividends`."""
    if divides_exactly(dividends) or dividends.numel() <= _SLAB:
        return divide(dividends, divisors)
    step = max(1, _SLAB // dividends.shape[1])
    for first in range(0, len(dividends), step):
        rows = slice(first, first + step)
        dividends[rows] = divide(dividends[rows], divisors[rows])
    return dividends


def scale_kept(logits: Tensor, kept: Tensor, cutoff: Cutoff, temperature: float | Tensor) -> Tensor:
    """`logits / temperature` where `kept`, and -inf elsewhere."""
    divisors = cutoff.find_divisors()
    totals = find_total_weights(cutoff.mass)
    # A row whose quotients would overflow is moved first, which leaves its softmax as it is.
    # They overflow from exactly 2^128, so it takes no division to tell.
    shift = torch.where(cutoff.largest.abs() * 2.0**-64 < divisors * 2.0**64, 0.0, cutoff.largest)
    moved = logits.float() - (shift + totals * 0)
    inverse = _find_inverse(temperature)
    quotients = divide_rows_(moved, divisors) if inverse is None else moved.mul_(inverse)
    return torch.where(kept, quotients, totals * -math.inf).contiguous()


def find_logprobs(token_logits: Tensor, kept: Tensor, cutoff: Cutoff, temperature: float | Tensor) -> Tensor:
    """For one token of each row. The arguments are [B, 1], and the result is [B]."""
    inverse = _find_inverse(temperature)
    if inverse is not None and inverse > 1 / HALVING_TEMPERATURE:
        exponents = (token_logits.float() - cutoff.largest) * inverse
    else:
        exponents = divide_exponents_(*exponent_fractions(token_logits.float(), cutoff.largest, cutoff.find_divisors()))
    return torch.where(kept, exponents, -math.inf)[:, 0] - find_total_weights(cutoff.mass[:, 0]).log()
