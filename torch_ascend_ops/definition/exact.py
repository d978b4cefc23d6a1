"""Elementary functions as fixed sequences of float32 sums and products, which every machine rounds alike.

There is no division and no square root: the last bits of those are not known for every chip.
"""

from collections.abc import Sequence

import torch
from torch import Tensor


def _floats(text: str) -> tuple[float, ...]:
    return tuple(map(float.fromhex, text.split()))


# Minimax fits, highest power first.
LOG_SERIES = _floats(  # (ln(1 + f) - f) / f^2
    "0x1.6fccc8p-4 -0x1.277688p-3 0x1.30d188p-3 -0x1.52fb1p-3 0x1.98da1ap-3 -0x1.0006c6p-2 0x1.5556e8p-2 -0x1.fffff4p-2"
)
SINE_SERIES = _floats("-0x1.2cf5fp-8 0x1.465a3ep-4 -0x1.4abba8p-1 0x1.921fb4p+0")  # sin(a pi / 2) / a, in a^2
COSINE_SERIES = _floats("0x1.d9f7ccp-11 -0x1.55c664p-6 0x1.03c1dep-2 -0x1.3bd3ccp+0 0x1p+0")  # cos(a pi / 2), in a^2
LN2 = float.fromhex("0x1.62e43p-1")
SQRT_HALF_BITS = 0x3F3504F3
RSQRT_GUESS_BITS = 0x5F375A80


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    total = (x * coefficients[0]).add_(coefficients[1])
    for coefficient in coefficients[2:]:
        total.mul_(x).add_(coefficient)
    return total


def split(x: Tensor) -> tuple[Tensor, Tensor]:
    """A positive normal number as `(1 + f) * 2^exponent`, with 1 + f in [sqrt(1/2), sqrt(2))."""
    bits = x.view(torch.int32)
    exponent = (bits - SQRT_HALF_BITS) & -(2**23)
    return (bits - exponent).view(torch.float32) - 1, exponent.float() * 2.0**-23


def log(f: Tensor, exponent: Tensor) -> Tensor:
    return polynomial(f, LOG_SERIES).mul_(f * f).add_(f).add_(exponent * LN2)


def reciprocal_root(x: Tensor, steps: int) -> Tensor:
    """By Newton's method. Two steps are within 5e-6, and three within float32's own rounding."""
    y, half = (x.view(torch.int32).float() * -0.5).add_(float(RSQRT_GUESS_BITS)).int().view(torch.float32), x * -0.5
    for _ in range(steps):
        y = (half * y).mul_(y).add_(1.5).mul_(y)
    return y


def root(x: Tensor) -> Tensor:
    y = reciprocal_root(x, 2)
    rough = x * y
    return (x - rough * rough).mul_(y * 0.5).add_(rough)


def sine_and_cosine(turns: Tensor) -> tuple[Tensor, Tensor]:
    """Of `2 pi turns`, for a multiple of 2^-23 in [0, 1)."""
    quarter = (turns * 4 + 0.5).floor_()
    rest = turns * 4 - quarter
    square = rest * rest
    sine, cosine = polynomial(square, SINE_SERIES).mul_(rest), polynomial(square, COSINE_SERIES)
    is_odd = (quarter == 1) | (quarter == 3)
    sine, cosine = torch.where(is_odd, cosine, sine), torch.where(is_odd, sine, cosine)
    return (
        torch.where((quarter == 2) | (quarter == 3), -sine, sine),
        torch.where((quarter == 1) | (quarter == 2), -cosine, cosine),
    )
