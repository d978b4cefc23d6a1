"""What words become. `m` is as in definition/distributions.py, and the constants are those of its `prepare`."""

import triton
import triton.language as tl

from ...definition import truncated_normal
from .exact import clamp, logarithm, reciprocal_root, root, sine_and_cosine, split_exponent
from .words import halves, pick, unzip

_CENTRE, _SQRT2 = tl.constexpr(truncated_normal.CENTRE), tl.constexpr(truncated_normal.SQRT2)


@triton.jit
def _unsigned_as_float(words: tl.tensor) -> tl.tensor:
    """Both halves convert exactly, so the sum rounds once, as the conversion that an A2 lacks would."""
    return ((words >> 16) & 0xFFFF).to(tl.float32) * 65536.0 + (words & 0xFFFF).to(tl.float32)


@triton.jit
def exponential(words: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """`scale` is -1 / rate."""
    return tl.log(tl.minimum(_unsigned_as_float(words) * 2.0**-32 + 2.0**-33, 1 - 2.0**-24)) * scale


@triton.jit
def uniform(m: tl.tensor, width: tl.tensor, low: tl.tensor, least: tl.tensor, greatest: tl.tensor) -> tl.tensor:
    return clamp(m * width + low, least, greatest)


@triton.jit
def normal(m: tl.tensor, mean: tl.tensor, std: tl.tensor) -> tl.tensor:
    even, odd = unzip(m)
    f, exponent = split_exponent(tl.maximum(even, 1e-7))
    radius = root(logarithm(f, exponent) * -2.0)
    sine, cosine = sine_and_cosine(odd)
    return tl.interleave(sine * radius, cosine * radius) * std + mean


@triton.jit
def trunc_normal(
    m: tl.tensor, least: tl.tensor, greatest: tl.tensor, mass: tl.tensor, left_mass: tl.tensor,
    beyond_left: tl.tensor, beyond_right: tl.tensor, start: tl.tensor, start_root: tl.tensor,
    origin: tl.tensor, left_scale: tl.tensor, right_scale: tl.tensor,
    s9: tl.tensor, s8: tl.tensor, s7: tl.tensor, s6: tl.tensor, s5: tl.tensor,
    s4: tl.tensor, s3: tl.tensor, s2: tl.tensor, s1: tl.tensor, s0: tl.tensor,
) -> tl.tensor:  # fmt: skip
    u = m + 2.0**-24
    from_left = u * mass
    is_left, within = from_left < left_mass, tl.abs(from_left - left_mass)
    f, exponent = split_exponent(tl.where(is_left, from_left + beyond_left, (1.0 - u) * mass + beyond_right))
    is_near = within < 0.25
    # Triton's `-x` is `0 - x`, which has no -0.
    t = logarithm(tl.where(is_near, within * -1.0, f), tl.where(is_near, 0.0, exponent)) * -1.0
    square = t + start
    w = reciprocal_root(square, 3)
    sum_root, x = reciprocal_root(square * w + start_root, 3), w - _CENTRE
    series = ((((((((x * s9 + s8) * x + s7) * x + s6) * x + s5) * x + s4) * x + s3) * x + s2) * x + s1) * x + s0
    distance = (series * w + _SQRT2) * (t * sum_root * sum_root)
    return clamp(tl.where(is_left, distance * left_scale, distance * right_scale) + origin, least, greatest)


@triton.jit
def dropout(m: tl.tensor, x: tl.tensor, p: tl.tensor, scale: tl.tensor) -> tl.tensor:
    return tl.where(m >= p, x * scale, 0.0)


@triton.jit
def _shifted(a0: tl.tensor, a1: tl.tensor, a2: tl.tensor, a3: tl.tensor, bits: tl.constexpr) -> tuple[tl.tensor, ...]:
    """floor(a / 2^bits), where limb i counts 2^(16 i) and may hold more than 16 bits."""
    return (
        (a0 >> bits) + ((a1 & (2**bits - 1)) << (16 - bits)),
        (a1 >> bits) + ((a2 & (2**bits - 1)) << (16 - bits)),
        (a2 >> bits) + ((a3 & (2**bits - 1)) << (16 - bits)),
        a3 >> bits,
    )


@triton.jit
def randint(
    w0: tl.tensor, w1: tl.tensor, w2: tl.tensor, w3: tl.tensor,
    count_bottom: tl.tensor, count_top: tl.tensor, low: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The two halves of each value, for a count of `count_top * 2^48 + count_bottom`.

    Horner's rule takes the fraction from its last digit, in steps of 12 and 11 bits, so no limb reaches 2^29.
    """
    n0, n1 = (count_bottom & 0xFFFF).to(tl.int32), ((count_bottom >> 16) & 0xFFFF).to(tl.int32)
    n2, n3 = (count_bottom >> 32).to(tl.int32), count_top.to(tl.int32)
    a0 = tl.zeros(w0.shape, tl.int32)
    a1, a2, a3 = a0, a0, a0
    for step in range(4):
        word = pick(tl.cast(step, tl.int32), w3, w2, w1, w0)
        d = word & 0xFFF
        a0, a1, a2, a3 = _shifted(a0 + d * n0, a1 + d * n1, a2 + d * n2, a3 + d * n3, 12)
        d = (word >> 12) & 0x7FF
        a0, a1, a2, a3 = _shifted(a0 + d * n0, a1 + d * n1, a2 + d * n2, a3 + d * n3, 11)
    bottom, top = halves(low)
    a0 += bottom & 0xFFFF
    a1 += ((bottom >> 16) & 0xFFFF) + (a0 >> 16)
    return (a0 & 0xFFFF) + (a1 << 16), (a1 >> 16) + a2 + (a3 << 16) + top
