"""Philox4x32-10 (Salmon et al., SC 2011), on Python ints and int64 tensors alike."""

from typing import Any

import torch

MASK = 0xFFFFFFFF
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)

# An int, or an int64 tensor. Where a counter word is an int, its share of the early rounds costs nothing.
Word = Any


def _high(value: Word) -> Word:
    """The high 32 bits, with their sign."""
    if isinstance(value, int) or value.device.type != "npu":
        return value >> 32
    # torch_npu would copy the 32 from the host for each shift, which a graph cannot safely replay.
    return value.contiguous()[..., None].view(torch.int32)[..., 1].long()


def halves(value: Word) -> tuple[Word, Word]:
    """The low and the high 32 bits."""
    return value & MASK, _high(value) & MASK


def _half_round(factor: Word, multiplier: int, other: Word, key: Word) -> tuple[Word, Word]:
    product = factor * multiplier  # a tensor wraps around, which keeps all 64 bits
    mixed = _high(product) ^ other
    mixed ^= key
    mixed &= MASK
    # A tensor's low half is masked after its next use. An int must fit int64 before that.
    return mixed, product & MASK if isinstance(product, int) else product


def philox(counter: tuple[Word, Word, Word, Word], seed: Word) -> tuple[Word, Word, Word, Word]:
    """The four 32-bit words for `counter`. A tensor `seed` must broadcast to the counter's shape."""
    c0, c1, c2, c3 = counter
    k0, k1 = halves(seed)
    for _ in range(10):
        (c0, c1), (c2, c3) = (
            _half_round(c2, _MULTIPLIERS[1], c1, k0),
            _half_round(c0, _MULTIPLIERS[0], c3, k1),
        )
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return c0, c1 & MASK, c2, c3 & MASK


def fold(seed: Word, identifier: Word) -> Word:
    """A new seed. The last counter word keeps it apart from the noise, whose counters end in 0."""
    low, high, _, _ = philox((*halves(identifier), 0, 1), seed)
    return high * 2**32 + low
