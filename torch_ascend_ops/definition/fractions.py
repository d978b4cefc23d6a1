"""An element's random fraction in [0, 1), which has three digits of 23 bits.

The first digit is `m`, the low 23 bits of the element's word. Most draws need no more. Each later digit is the `m`
of the same element under the seed xored with a constant, so any route that can draw `m` can draw them all.
"""

from collections.abc import Callable, Sequence

from torch import Tensor

from ..core.key import Key

DIGIT = 2**23
DIGIT_SEEDS = (0, 0x243F6A8885A308D3, 0x13198A2E03707344)  # the first digits of pi's fraction

# `digits(place)` gives that digit of each element as a float32 in [0, 1). It is drawn only when it is asked for.
Digits = Callable[[int], Tensor]


def digit_of(words: Tensor) -> Tensor:
    return (words & DIGIT - 1).float().mul_(1 / DIGIT)


def key_for_digit(key: Key, place: int) -> Key:
    if place == 0:
        return key
    if key.seed_tensor is None:
        return key._replace(seed=key.seed ^ DIGIT_SEEDS[place])
    return key._replace(seed_tensor=key.seed_tensor ^ DIGIT_SEEDS[place])


def in_float64(digits: Digits) -> Tensor:
    """The fraction's first 53 bits."""
    last_bits = (digits(2) * 2**7).floor_()
    return digits(0).double().add_(digits(1), alpha=2.0**-23).add_(last_bits, alpha=2.0**-53)


def split_into_digits(p: float) -> tuple[float, ...]:
    """A probability's three digits, as fractions. Rounding the last one up keeps `is_below` exact."""
    numerator, denominator = p.as_integer_ratio()
    scaled = -(-numerator * DIGIT**3 // denominator)
    return scaled // DIGIT**2 / DIGIT, scaled // DIGIT % DIGIT / DIGIT, scaled % DIGIT / DIGIT


def is_below(digits: Digits, p: Tensor | float, later_digits: Sequence[float] = (0.0, 0.0)) -> Tensor:
    """Whether each fraction is below a probability: a tensor, or a number's first digit and its later ones."""
    gap = p - digits(0)
    # The first digit decides for all but one element in 2^22, and a CPU can look whether there is such a one.
    if gap.is_cpu and gap.abs().min().item() >= 1 / DIGIT:
        return gap > 0
    for place, digit_of_p in enumerate(later_digits, 1):
        gap.mul_(DIGIT).add_(digit_of_p).sub_(digits(place))  # exact wherever the sign is still open
    return gap > 0
