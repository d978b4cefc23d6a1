"""Which words: Philox4x32-10, and the word orders. See docs/stream.md."""

import triton
import triton.language as tl

from ...definition import stream

# The grid of the samplers' noise.
LANES = tl.constexpr(stream.LANES)
ROUND = tl.constexpr(stream.ROUND)


@triton.jit
def _high_product(word: tl.tensor, factor: tl.constexpr) -> tl.tensor:
    """The high half of the unsigned product, from 16-bit limbs: an A2 has no wide multiply for vectors."""
    low, high = word & 0xFFFF, (word >> 16) & 0xFFFF
    middle = high * (factor & 0xFFFF) + (((low * (factor & 0xFFFF)) >> 16) & 0xFFFF)
    carry = ((low * (factor >> 16) + (middle & 0xFFFF)) >> 16) & 0xFFFF
    return high * (factor >> 16) + ((middle >> 16) & 0xFFFF) + carry


@triton.jit
def halves(value: tl.tensor) -> tuple[tl.tensor, ...]:
    return value.to(tl.int32), (value >> 32).to(tl.int32)


@triton.jit
def _round(
    c0: tl.tensor, c1: tl.tensor, c2: tl.tensor, c3: tl.tensor, k0: tl.tensor, k1: tl.tensor
) -> tuple[tl.tensor, ...]:
    return (
        _high_product(c2, 0xCD9E8D57) ^ (c1 ^ k0),
        c2 * (0xCD9E8D57 - 2**32),
        _high_product(c0, 0xD2511F53) ^ (c3 ^ k1),
        c0 * (0xD2511F53 - 2**32),
        k0 + (0x9E3779B9 - 2**32),
        k1 + (0xBB67AE85 - 2**32),
    )


@triton.jit
def philox(
    c0: tl.tensor, c1: tl.tensor, c2: tl.tensor, c3: tl.tensor, k0: tl.tensor, k1: tl.tensor
) -> tuple[tl.tensor, ...]:
    """Each argument is an int32 scalar or vector. Scalars cost no vector work until a round mixes them in."""
    for _ in tl.static_range(2):
        c0, c1, c2, c3, k0, k1 = _round(c0, c1, c2, c3, k0, k1)
    c1 += tl.zeros(c0.shape, tl.int32)
    for _ in range(8):  # unrolled, a kernel takes the older compiler more than a minute
        c0, c1, c2, c3, k0, k1 = _round(c0, c1, c2, c3, k0, k1)
    return c0, c1, c2, c3


@triton.jit
def first_block_of(offset: tl.tensor) -> tl.tensor:
    """The host may not have seen this offset. As CANN does, read it as unsigned and round it up."""
    return ((offset + 3) >> 2) & (2**62 - 1)


@triton.jit
def pick(row: tl.tensor, w0: tl.tensor, w1: tl.tensor, w2: tl.tensor, w3: tl.tensor) -> tl.tensor:
    """Word `row mod 4`, by arithmetic, so that `row` may be a scalar or a vector."""
    odd = row & 1
    lower, upper = w0 + (w1 - w0) * odd, w2 + (w3 - w2) * odd
    return lower + (upper - lower) * ((row >> 1) & 1)


@triton.jit
def block_words(seed: tl.tensor, block: tl.tensor, lanes: tl.tensor) -> tuple[tl.tensor, ...]:
    """The words of `lanes` in all four rows of a round."""
    c0, c1 = halves(block)
    k0, k1 = halves(seed)
    return philox(c0, c1, lanes, tl.zeros((), tl.int32), k0, k1)


@triton.jit
def words_in_row(seed: tl.tensor, first_block: tl.tensor, start: tl.tensor, places: tl.tensor) -> tl.tensor:
    """The words of elements `start + places`, which lie in one row of the samplers' grid."""
    w0, w1, w2, w3 = block_words(seed, first_block + start // ROUND, (start % LANES).to(tl.int32) + places)
    return pick((start // LANES).to(tl.int32), w0, w1, w2, w3)


@triton.jit
def divide(numbers: tl.tensor, divisor: tl.tensor) -> tuple[tl.tensor, ...]:
    """Quotients below 2^20 and their remainders, for numbers of at least 0. An A2 divides only floats in vectors."""
    quotients = (numbers.to(tl.float32) / divisor.to(tl.float32)).to(tl.int32)
    rests = numbers - quotients * divisor
    error = (rests >> 31) - ((divisor - 1 - rests) >> 31)
    return quotients + error, rests - error * divisor


@triton.jit
def words_at(seed: tl.tensor, first_block: tl.tensor, elements: tl.tensor, lane_count: tl.constexpr) -> tl.tensor:
    """The words of any elements of a piece, in a grid of `lane_count` lanes."""
    rows, lanes = divide(elements, tl.full((), lane_count, tl.int32))
    low, high = halves(first_block)
    k0, k1 = halves(seed)
    c0 = low + (rows >> 2)
    carry = ((low & ~c0) >> 31) & 1
    w0, w1, w2, w3 = philox(c0, high + carry, lanes, tl.zeros((), tl.int32), k0, k1)
    return pick(rows, w0, w1, w2, w3)


@triton.jit
def line_words(seed: tl.tensor, first_block: tl.tensor, blocks: tl.tensor) -> tuple[tl.tensor, ...]:
    """The words of blocks `first_block + blocks`, in the word order `line`."""
    low, high = halves(first_block)
    k0, k1 = halves(seed)
    c0, zero = low + blocks, tl.zeros((), tl.int32)
    return philox(c0, high + (((low & ~c0) >> 31) & 1), zero, zero, k0, k1)


@triton.jit
def unzip(values: tl.tensor) -> tuple[tl.tensor, ...]:
    """Those at even places, and those at odd ones."""
    return tl.split(tl.reshape(values, (values.shape[0] // 2, 2)))
