"""IEEE's float32 quotients, on a device whose own may be 1 ulp off, as those of Ascend's vector units are.

The remainder of the device's quotient can be worked out exactly, and it shows whether a neighbouring float is nearer.
Every product here is exact, so a chip may fuse it into a sum. A CPU just divides.
"""

import math

import torch
from torch import Tensor

HIGH_HALF = -(2**12)  # masks a float32 down to 12 significant bits, so that a product of two halves is exact
_LIFT = 2.0**56  # takes a denormal quotient to where its remainder cannot underflow


def divides_exactly(tensor: Tensor) -> bool:
    """Whether torch's own division is trusted on the tensor's device."""
    return tensor.is_cpu


def _bits(floats: Tensor) -> Tensor:
    return floats.view(torch.int32)


def _floats(bits: Tensor) -> Tensor:
    return bits.view(torch.float32)


def _subtract_products_(dividends: Tensor, quotients: Tensor, divisors: Tensor) -> Tensor:
    """Turns `dividends` into the remainders `dividends - quotients * divisors`, from the largest part down."""
    high_divisors = _floats(_bits(divisors) & HIGH_HALF)
    low_divisors = divisors - high_divisors
    part = _floats(_bits(quotients) & HIGH_HALF)
    dividends.addcmul_(part, high_divisors, value=-1).addcmul_(part, low_divisors, value=-1)
    torch.sub(quotients, part, out=part)
    return dividends.addcmul_(part, high_divisors, value=-1).addcmul_(part, low_divisors, value=-1)


def _find_neighbours(quotients: Tensor, remainders: Tensor) -> Tensor:
    """The float next to each quotient, on the side of the true one."""
    return _floats(_bits(remainders).clamp(-1, 1).add_(_bits(quotients)))


def _choose_nearer_(remainders: Tensor, quotients: Tensor, neighbours: Tensor, divisors: Tensor) -> Tensor:
    """Overwrites `remainders`. An infinite quotient has the remainder NaN, and so it stays."""
    gaps = (neighbours - quotients).abs_()
    is_past_midpoint = remainders.abs_().addcmul_(gaps, divisors, value=-0.5) > 0
    return torch.where(is_past_midpoint, neighbours, quotients, out=gaps)


def divide_moderate_(dividends: Tensor, divisors: Tensor) -> Tensor:
    """Returns `dividends / divisors` and spoils `dividends`, which are at least 0. Divisors are positive and normal.

    The result is IEEE's where the dividend is 0 or infinite, and where it is at least 2^-100 and the quotient lies
    between 2^-100 and 2^127. Elsewhere it is only close.
    """
    if divides_exactly(dividends):
        return dividends.div_(divisors)
    quotients = dividends / divisors
    remainders = _subtract_products_(dividends, quotients, divisors)
    return _choose_nearer_(remainders, quotients, _find_neighbours(quotients, remainders), divisors)


def divide_exponents_(dividends: Tensor, divisors: Tensor) -> Tensor:
    """As `divide_moderate_`, for the dividends and divisors of `exponent_fractions`. Its dividends are at most 0.

    The result is IEEE's, overflow included, unless the dividend or the quotient is below 2^-98 in size. Such an
    exponent has the weight 1, whatever its last bit.
    """
    if divides_exactly(dividends):
        return dividends.div_(divisors)
    return divide_moderate_(dividends.mul_(-0.25), divisors).mul_(-4)


def divide(dividends: Tensor, divisors: Tensor) -> Tensor:
    """IEEE's `dividends / divisors`, for any dividends and for positive, finite divisors that broadcast to them.

    Powers of two bring both into the range of `divide_moderate_`. That also serves a 950, whose division takes
    denormals for 0.
    """
    if divides_exactly(dividends):
        return dividends / divisors
    scaled = dividends.abs()
    quotient_scales = torch.full_like(scaled, 2.0**-8).masked_fill_(scaled < divisors, _LIFT)
    divisor_scales = torch.ones_like(divisors).masked_fill_(divisors < 2.0**-64, 2.0**64)
    divisor_scales.masked_fill_(divisors >= 2.0**64, 2.0**-64)
    scaled.mul_(quotient_scales * divisor_scales)
    divisors = divisors * divisor_scales

    # A denormal quotient has fewer than 24 bits, so it and its neighbour are taken from below the lift.
    lowered = (scaled / divisors).mul_(1 / _LIFT)
    quotients = lowered * _LIFT
    remainders = _subtract_products_(scaled, quotients, divisors)
    neighbours = _find_neighbours(lowered, remainders).mul_(_LIFT)
    # Only such a quotient can tie. One more ulp of remainder makes an odd one give way to its even neighbour.
    _bits(remainders).add_(_bits(lowered).bitwise_and_(1))
    del lowered
    magnitudes = _choose_nearer_(remainders, quotients, neighbours, divisors)
    del quotients, neighbours

    magnitudes.mul_(invert_power_of_two(quotient_scales))
    return _floats(_bits(magnitudes).bitwise_or_(_bits(dividends) & -(2**31)))


def has_exact_inverse(divisor: float) -> bool:
    """Whether a product with the float32 `1 / divisor` gives IEEE's quotients."""
    return math.frexp(divisor)[0] == 0.5 and 2.0**-126 <= divisor <= 2.0**126


def invert_power_of_two(powers: Tensor) -> Tensor:
    """1 / `powers`, from 2^-126 to 2^126, with no division."""
    return _floats(0x7F000000 - _bits(powers))
