"""What Philox's words become. csrc/cpu/distributions.h is the native counterpart, and docs/stream.md the text."""

import functools
import math
from collections.abc import Callable, Sequence
from enum import Enum
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _cpu
from ..core.arguments import signed
from ..errors import InvalidArgumentError
from . import exact, truncated_normal
from .bounds import check_finite, check_probability, check_std, ends_within, float32
from .stream import DTYPES

INTEGER_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


class Words(Enum):
    """Which words an element gets, and so what a `transform` is given."""

    GRID = "the word of each element, as int64, in the exponential's stream"
    LINE = "m, the low 23 bits of each word as a float32 in [0, 1), with the four of a block in the last dim"
    BLOCKS = "as LINE, but the four of a block make one value"
    OPERAND = "m of each element as in LINE, and then that element of another tensor"


class Distribution(NamedTuple):
    name: str
    dtypes: Sequence[torch.dtype]
    words: Words
    # prepare(op, dtype, *parameters) raises for bad ones, and gives the constants that every route's kernel takes.
    prepare: Callable[..., tuple[float, ...]]
    # transform(words, *constants) gives values that are then rounded once, to the dtype.
    transform: Callable[..., Tensor]
    # The parameters with which a device's routes are proved. The last must suit every dtype.
    examples: tuple[tuple[float, ...], ...]
    # How far a device may be off in float32, because it has a logarithm of its own.
    device_ulps: int = 0


class Draw(NamedTuple):
    distribution: Distribution
    parameters: tuple[float, ...]  # prepared
    operand: Tensor | None = None  # of the result's shape and device

    @staticmethod
    @functools.lru_cache(1024)
    def of(op: str, name: str, dtype: torch.dtype, *parameters: float) -> "Draw":
        with _cpu.StandardFloats():
            return Draw(DISTRIBUTIONS[name], DISTRIBUTIONS[name].prepare(op, dtype, *parameters))


def exponential_scale(lambd: float) -> float:
    """-1 / lambd, as float32 computes it: rounding a float64 quotient gives the same."""
    with _cpu.StandardFloats():
        return -float32(1 / float32(lambd))


def _prepare_exponential(op: str, dtype: torch.dtype, lambd: float) -> tuple[float, ...]:
    if not lambd > 2.0**-150:  # NaN fails too
        raise InvalidArgumentError(op, f"lambd must be positive, in float32 too (above 7.0e-46), got {lambd}")
    return (lambd,)


# The one u whose logarithm, rounded to float64, falls on a midpoint of float32 and then rounds the wrong way.
_DOUBLE_ROUNDED = float.fromhex("0x1.827a74p-7")
_HALF_STEP = torch.tensor(2.0**-33, dtype=torch.float32, device="cpu")


def _exponential(words: Tensor, lambd: float) -> Tensor:
    values = words.float()
    u = torch.add(_HALF_STEP, values, alpha=2.0**-32, out=values).clamp_(max=1 - 2.0**-24).double()
    return values.copy_(u.log().add_(u.eq_(_DOUBLE_ROUNDED), alpha=2.0**-40)).mul_(exponential_scale(lambd))


def _prepare_uniform(op: str, dtype: torch.dtype, low: float, high: float) -> tuple[float, ...]:
    least, greatest = ends_within(op, dtype, False, low=low, high=high)
    width = float32(float32(high) - float32(low))
    if math.isinf(width):
        raise InvalidArgumentError(op, f"high - low must be finite in float32, got {low} and {high}")
    return width, float32(low), least, greatest


def _uniform(m: Tensor, width: float, low: float, least: float, greatest: float) -> Tensor:
    return (m * width).add_(low).clamp_(least, greatest)


def _prepare_normal(op: str, dtype: torch.dtype, mean: float, std: float) -> tuple[float, ...]:
    check_finite(op, dtype, mean=mean, std=std)
    check_std(op, std)
    return float32(mean), float32(std)


def _normal(m: Tensor, mean: float, std: float) -> Tensor:
    radius = exact.root(exact.log(*exact.split(m[:, ::2].clamp(min=1e-7))).mul_(-2))
    pairs = torch.stack([each.mul_(radius) for each in exact.sine_and_cosine(m[:, 1::2])], -1)
    return pairs.reshape(m.shape).mul_(std).add_(mean)


def _prepare_bernoulli(op: str, dtype: torch.dtype, p: float) -> tuple[float, ...]:
    check_probability(op, p)
    return (float32(p),)


def _prepare_dropout(op: str, dtype: torch.dtype, p: float) -> tuple[float, ...]:
    check_probability(op, p)
    return float32(p), float32(1 / (1 - p)) if p < 1 else 0.0


def _dropout(m: Tensor, x: Tensor, p: float, scale: float) -> Tensor:
    return torch.where(m >= p, x.to(torch.promote_types(x.dtype, torch.float32)) * scale, 0.0)


_DIGIT = 2**23


def _prepare_randint(op: str, dtype: torch.dtype, low: int, last: int) -> tuple[float, ...]:
    """The count of values in three digits of 23 bits, and `low` in two of 32, lowest first."""
    info, count = torch.iinfo(dtype), last - low + 1
    if count < 1:
        raise InvalidArgumentError(op, f"low must be below high, got {low} and {last + 1}")
    if low < info.min or last > info.max:
        allowed = f"from {info.min} to {info.max + 1} for {dtype}"
        raise InvalidArgumentError(op, f"low and high must be {allowed}, got {low} and {last + 1}")
    return *(float(count // _DIGIT**i % _DIGIT) for i in range(3)), float(low % 2**32), float((low >> 32) % 2**32)


def _randint(m: Tensor, *constants: float) -> Tensor:
    """low + floor(count * the 92-bit fraction whose digits are the four m), by long multiplication."""
    count, digits = list(map(int, constants[:3])), (m * _DIGIT).long().unbind(-1)[::-1]
    total = torch.zeros_like(digits[0])
    for place in range(5):
        total = total // _DIGIT + sum(digits[place - i] * count[i] for i in range(3) if 0 <= place - i < 4)
    # The last two terms wrap around, where the sum does not.
    return total + digits[3] * count[2] * _DIGIT + signed(int(constants[3]) + (int(constants[4]) << 32))


_TRUTH_DTYPES = (*DTYPES, torch.bool, *INTEGER_DTYPES)

EXPONENTIAL = Distribution("exponential", DTYPES, Words.GRID, _prepare_exponential, _exponential, ((1.0,), (0.7,)), 4)
UNIFORM = Distribution("uniform", DTYPES, Words.LINE, _prepare_uniform, _uniform, ((0.0, 1.0), (-0.3, 0.7)))
NORMAL = Distribution("normal", DTYPES, Words.LINE, _prepare_normal, _normal, ((0.0, 1.0), (0.5, 2.3)))
TRUNC_NORMAL = Distribution(
    "trunc_normal",
    DTYPES,
    Words.LINE,
    truncated_normal.prepare,
    truncated_normal.transform,
    ((0.0, 0.02, -2.0, 2.0), (0.1, 0.3, -1.0, 0.3)),
)
BERNOULLI = Distribution("bernoulli", _TRUTH_DTYPES, Words.LINE, _prepare_bernoulli, lambda m, p: m < p, ((0.3,),))
BERNOULLI_OF_TENSOR = Distribution(
    "bernoulli_of_tensor", _TRUTH_DTYPES, Words.OPERAND, lambda op, dtype: (), lambda m, p: m < p.float(), ((),)
)
DROPOUT = Distribution("dropout", (*DTYPES, torch.float64), Words.OPERAND, _prepare_dropout, _dropout, ((0.1,),))
RANDINT = Distribution(
    "randint", INTEGER_DTYPES, Words.BLOCKS, _prepare_randint, _randint, ((-(2**63), 2**62 + 12345), (3, 101))
)

DISTRIBUTIONS = {
    each.name: each
    for each in (EXPONENTIAL, UNIFORM, NORMAL, TRUNC_NORMAL, BERNOULLI, BERNOULLI_OF_TENSOR, DROPOUT, RANDINT)
}

NOISE = Draw(EXPONENTIAL, (1.0,))  # what the samplers race against
UNIT = Draw(UNIFORM, _prepare_uniform("", torch.float32, 0.0, 1.0))  # m itself
