"""The truncated normal, by inverting its distribution function from the point of [a, b] that is nearest the mean.

With Q the normal's tail and `alpha` that point's distance in deviations, a value's own distance `d` from it has
`Q(alpha + d) = Q(alpha) * exp(-t)`. Solving for `d` itself keeps its digits in far tails and in narrow intervals.
"""

import decimal
import math
from decimal import Decimal
from typing import NamedTuple

import torch
from torch import Tensor

from . import exact
from .bounds import as_computed, check_finite, check_std, ends_within

# With s = sqrt(-ln Q(z)) and w = 1 / s, z = sqrt(2) * s - R(w). This is R' in powers of w - CENTRE, highest first.
# It gives the density to 1 part in 10,000.
_SLOPE = """-0x1.4523cep+5 0x1.45d772p+5 0x1.59b9a4p+1 -0x1.5b07b4p+3 -0x1.e67c3ep-2 0x1.4306dap+1 -0x1.1f5352p+0
    0x1.976b74p-1 -0x1.92e02ep-1 0x1.80d4f4p-1"""
CENTRE = 0.625
SQRT2 = float.fromhex("0x1.6a09e6p+0")

_PI = Decimal("3.14159265358979323846264338327950288419716939937510")
_FARTHEST = 10**9  # deviations. Beyond, the shape is an exponential's whatever the distance
_NARROWEST = Decimal(2) ** -30  # of the tail's mass. Below, the shape is flat whatever the width


class _Shape(NamedTuple):
    """What `transform` needs of the interval. Masses are in units of Q(alpha)."""

    mass: Decimal  # of the whole interval
    left_mass: Decimal  # of its part to the left of the origin
    beyond_left: Decimal  # of the tail outside each bound
    beyond_right: Decimal
    start: Decimal  # -ln Q(alpha)
    start_root: Decimal
    origin: Decimal  # the point of [a, b] that is nearest the mean
    left_scale: Decimal  # from a distance in deviations to a difference in value
    right_scale: Decimal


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
    slope = exact.parse_floats(_SLOPE)
    total = Decimal(0)
    quotient = []
    for power, coefficient in zip(range(len(slope), 0, -1), slope):
        total = total * (w0 - Decimal(CENTRE)) + Decimal(coefficient) / power
        quotient.append(total * w0)
    return quotient


def _constants(mean: Decimal, std: Decimal, a: Decimal, b: Decimal, largest_t: int) -> list[Decimal]:
    """The fields of a `_Shape`, and then the series. No fraction gives a `t` above `largest_t`."""
    origin = min(max(mean, a), b)
    offside = abs(origin - mean)
    widths = [origin - a, b - origin]
    alpha = min(offside / std, Decimal(_FARTHEST))
    unit = alpha * std * std / offside if offside else std  # the length that counts as one deviation
    unit = min(unit, sum(widths) * max(alpha, Decimal(1)) / _NARROWEST)
    start = _log_tail(alpha)
    series = _divided_difference(1 / start.sqrt())

    def measure_side(width: Decimal) -> tuple[Decimal, Decimal]:
        """The mass beyond the bound that is `width` from the origin, and that side's scale."""
        t = min(_log_tail(alpha + width / unit) - start, Decimal(200))
        s = (start + t).sqrt()
        fitted = Decimal(0)
        for coefficient in series:
            fitted = fitted * (1 / s - Decimal(CENTRE)) + coefficient
        # Where a bound can be reached, the fit's small error is scaled away there, so that no values pile up on it.
        reach = t / (s + start.sqrt()) * (Decimal(SQRT2) + fitted / s)
        return (-t).exp(), width / reach if 0 < t < largest_t else unit

    beyond_left, left_scale = measure_side(widths[0])
    beyond_right, right_scale = measure_side(widths[1])
    shape = _Shape(
        mass=2 - (beyond_left + beyond_right),
        left_mass=1 - beyond_left,
        beyond_left=beyond_left,
        beyond_right=beyond_right,
        start=start,
        start_root=start.sqrt(),
        origin=origin,
        left_scale=-left_scale,
        right_scale=right_scale,
    )
    return [*shape, *series]


def prepare(op: str, dtype: torch.dtype, mean: float, std: float, a: float, b: float) -> tuple[float, ...]:
    check_finite(op, dtype, mean=mean, std=std)
    check_std(op, std)
    # An open side ends where the dtype does.
    a = max(a, torch.finfo(dtype).min)
    b = min(b, torch.finfo(dtype).max)
    least, greatest = ends_within(op, dtype, True, a=a, b=b)
    if std == 0 or a == b:
        nearest = as_computed(min(max(mean, a), b), dtype)
        least = greatest = min(max(nearest, least), greatest)
        mean, std, a, b = 0, 1, -1, 1  # any shape, as the clamp leaves one value
    with decimal.localcontext(decimal.Context(prec=60)):
        largest_t = 40 if dtype == torch.float64 else 20
        constants = _constants(Decimal(mean), Decimal(std), Decimal(a), Decimal(b), largest_t)
    largest = torch.finfo(torch.promote_types(dtype, torch.float32)).max
    finite = (math.copysign(min(abs(each), largest), each) for each in map(float, constants))
    return least, greatest, *(as_computed(each, dtype) for each in finite)


def transform(
    fraction: Tensor, least: float, greatest: float, mass: float, left_mass: float, *constants: float
) -> Tensor:
    beyond_left, beyond_right, start, start_root, origin, left_scale, right_scale, *series = constants
    half_step = 2.0**-54 if fraction.dtype == torch.float64 else 2.0**-24  # to the middle of the fraction's cell
    from_left = (fraction + half_step).mul_(mass)
    from_right = (1 - fraction).sub_(half_step).mul_(mass)
    is_left = from_left < left_mass
    within = (from_left - left_mass).abs_()  # the mass between the origin and the value

    # t = -ln(1 - within). Far out, 1 - within is counted from the nearer bound, so that the tail keeps its digits.
    f, exponent = exact.split(torch.where(is_left, from_left + beyond_left, from_right.add_(beyond_right)))
    is_near = within < 0.25
    t = -exact.log(torch.where(is_near, -within, f), torch.where(is_near, 0.0, exponent))

    # The distance is (s - start_root) * (sqrt(2) + w * series), and s - start_root is t / (s + start_root).
    s_squared = t + start
    w = exact.reciprocal_root(s_squared, 3)
    sum_root = exact.reciprocal_root((s_squared * w).add_(start_root), 3)
    distance = exact.polynomial(w - CENTRE, series).mul_(w).add_(SQRT2).mul_((t * sum_root).mul_(sum_root))
    return torch.where(is_left, distance * left_scale, distance * right_scale).add_(origin).clamp_(least, greatest)
