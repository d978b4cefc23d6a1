"""The truncated normal, by inverting its distribution function from the point of [a, b] that is nearest the mean.

With Q the normal's tail and `alpha` that point's distance in deviations, a value's own distance `d` from it has
`Q(alpha + d) = Q(alpha) * exp(-t)`. Solving for `d` itself keeps its digits in far tails and in narrow intervals.
"""

import decimal
import math
from decimal import Decimal

import torch
from torch import Tensor

from . import exact
from .bounds import check_finite, check_std, ends_within, float32

# With s = sqrt(-ln Q(z)) and w = 1 / s, z = sqrt(2) * s - R(w). This is R' in powers of w - CENTRE, highest first.
# It gives the density to 1 part in 10,000.
_SLOPE = """-0x1.4523cep+5 0x1.45d772p+5 0x1.59b9a4p+1 -0x1.5b07b4p+3 -0x1.e67c3ep-2 0x1.4306dap+1 -0x1.1f5352p+0
    0x1.976b74p-1 -0x1.92e02ep-1 0x1.80d4f4p-1"""
CENTRE = 0.625
SQRT2 = float.fromhex("0x1.6a09e6p+0")

_PI = Decimal("3.14159265358979323846264338327950288419716939937510")
_FARTHEST = 10**9  # deviations. Beyond, the shape is an exponential's whatever the distance
_NARROWEST = Decimal(2) ** -30  # of the tail's mass. Below, the shape is flat whatever the width
_UNREACHED = 20  # no 24-bit uniform gives a larger t


def _log_tail(z: Decimal) -> Decimal:
    """-ln Q(z) for z >= 0. Decimals come out the same everywhere, which the C library's erfc need not."""
    log_density = -z * z / 2 - (2 * _PI).ln() / 2
    if z < 5:
        term = total = z
        for k in range(3, 240, 2):
            term *= z * z / k
            total += term
        return -(Decimal("0.5") - log_density.exp() * total).ln()
    fraction = z
    for k in range(120, 0, -1):
        fraction = z + k / fraction
    return fraction.ln() - log_density


def _divided_difference(w0: Decimal) -> list[Decimal]:
    """`w0 * (R(w) - R(w0)) / (w - w0)`, in powers of w - CENTRE."""
    slope, total, quotient = [Decimal(float.fromhex(each)) for each in _SLOPE.split()], Decimal(0), []
    for power, coefficient in zip(range(len(slope), 0, -1), slope):
        total = total * (w0 - Decimal(CENTRE)) + coefficient / power
        quotient.append(total * w0)
    return quotient


def _constants(origin: Decimal, offside: Decimal, std: Decimal, widths: list[Decimal]) -> list[Decimal]:
    alpha = min(offside / std, Decimal(_FARTHEST))
    unit = alpha * std * std / offside if offside else std  # the length that counts as one deviation
    unit = min(unit, sum(widths) * max(alpha, Decimal(1)) / _NARROWEST)
    start = _log_tail(alpha)
    series = _divided_difference(1 / start.sqrt())
    beyond, scales = [], []
    for width in widths:
        t = min(_log_tail(alpha + width / unit) - start, Decimal(200))
        beyond.append((-t).exp())
        s, rest = (start + t).sqrt(), Decimal(0)
        for coefficient in series:
            rest = rest * (1 / s - Decimal(CENTRE)) + coefficient
        # Where a bound can be reached, the fit's small error is scaled away there, so that no values pile up on it.
        reach = t / (s + start.sqrt()) * (Decimal(SQRT2) + rest / s)
        scales.append(width / reach if 0 < t < _UNREACHED else unit)
    return [2 - sum(beyond), 1 - beyond[0], *beyond, start, start.sqrt(), origin, -scales[0], scales[1], *series]  # type: ignore[list-item]


def prepare(op: str, dtype: torch.dtype, mean: float, std: float, a: float, b: float) -> tuple[float, ...]:
    check_finite(op, dtype, mean=mean, std=std)
    check_std(op, std)
    least, greatest = ends_within(op, dtype, True, a=a, b=b)
    origin = min(max(mean, a), b)
    if std == 0 or a == b:
        least = greatest = min(max(float32(origin), least), greatest)
        mean, std, a, b, origin = 0, 1, -1, 1, 0  # any shape, as the clamp leaves one value
    with decimal.localcontext(decimal.Context(prec=60)):
        point, widths = Decimal(origin), [Decimal(origin) - Decimal(a), Decimal(b) - Decimal(origin)]
        constants = _constants(point, abs(point - Decimal(mean)), Decimal(std), widths)
    largest = torch.finfo(torch.float32).max
    return least, greatest, *(float32(math.copysign(min(abs(each), largest), each)) for each in map(float, constants))


def transform(m: Tensor, least: float, greatest: float, mass: float, left_mass: float, *constants: float) -> Tensor:
    beyond_left, beyond_right, start, start_root, origin, left_scale, right_scale, *series = constants
    u = m + 2.0**-24
    from_left = u * mass
    is_left, within = from_left < left_mass, (from_left - left_mass).abs_()
    # 1 - within, counted from the nearer bound so that the tail keeps its digits.
    f, exponent = exact.split(torch.where(is_left, from_left + beyond_left, (1 - u).mul_(mass).add_(beyond_right)))
    is_near = within < 0.25
    t = -exact.log(torch.where(is_near, -within, f), torch.where(is_near, 0.0, exponent))
    square = t + start
    w = exact.reciprocal_root(square, 3)
    sum_root = exact.reciprocal_root((square * w).add_(start_root), 3)
    distance = exact.polynomial(w - CENTRE, series).mul_(w).add_(SQRT2).mul_((t * sum_root).mul_(sum_root))
    return torch.where(is_left, distance * left_scale, distance * right_scale).add_(origin).clamp_(least, greatest)
