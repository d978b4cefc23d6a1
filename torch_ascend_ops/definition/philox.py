"""Philox4x32-10 (Salmon et al., SC 2011), for one counter in Python and for many in torch."""

from collections.abc import Sequence

import torch
from torch import Tensor

MASK = 0xFFFFFFFF
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_ROUNDS = 10


def philox(counter: Sequence[int], seed: int) -> tuple[int, int, int, int]:
    """The four 32-bit words for a counter of four."""
    c0, c1, c2, c3 = counter
    k0, k1 = seed, seed >> 32
    for _ in range(_ROUNDS):
        high0, low0 = divmod(c0 * _MULTIPLIERS[0], 2**32)
        high1, low1 = divmod(c2 * _MULTIPLIERS[1], 2**32)
        c0 = (high1 ^ c1 ^ k0) & MASK
        c2 = (high0 ^ c3 ^ k1) & MASK
        c1 = low1
        c3 = low0
        k0 += _KEY_STEPS[0]
        k1 += _KEY_STEPS[1]
    return c0, c1, c2, c3


def _halves(value: int | Tensor) -> tuple[int, int] | tuple[Tensor, Tensor]:
    if isinstance(value, int):
        return value & MASK, (value >> 32) & MASK
    # Not a shift: for each one torch_npu copies the 32 from the host, which a graph cannot safely replay.
    return value & MASK, value.clone(memory_format=torch.contiguous_format).view(torch.int32)[1::2].long() & MASK


def _scalar(value: int | Tensor, device: torch.device) -> int | Tensor:
    """A number in the form that the device's ops take quickest.

    A CPU op would convert a Python number on every call, and torch_npu's xor refuses a scalar tensor of the host.
    """
    return torch.tensor(value, device=device) if isinstance(value, int) and device.type == "cpu" else value


class _Word:
    """One word of many counters, each in an int64 so that its product fits."""

    def __init__(self, count: int, device: torch.device) -> None:
        self.wide = torch.empty(count, dtype=torch.int64, device=device)
        # Two views, an int32 apart: one xor of them brings high halves down to low ones, with no shift.
        self.low = self.wide.view(torch.int32)[:-1]
        self.high = self.wide.view(torch.int32)[1:]


class TensorPhilox:
    """`count` counters at a time, in buffers that each call reuses. Tensor arguments are 1-d int64."""

    def __init__(self, seed: int | Tensor, count: int, device: torch.device) -> None:
        k0, k1 = _halves(seed)
        self._keys = [
            (_scalar(k0 + i * _KEY_STEPS[0], device), _scalar(k1 + i * _KEY_STEPS[1], device)) for i in range(_ROUNDS)
        ]
        self._multipliers = [_scalar(each, device) for each in _MULTIPLIERS]
        self._mask = _scalar(MASK, device)
        self._words = [_Word(count, device) for _ in range(4)]

    def __call__(self, first_two: int | Tensor, third: int | Tensor, fourth: int) -> list[Tensor]:
        """The four words, valid until the next call. `first_two` holds counter word 0 in its low half."""
        for word, value in zip(self._words, (*_halves(first_two), third, fourth)):
            if isinstance(value, int):
                word.wide.fill_(value)
            else:
                word.wide.copy_(value)
        c0, c1, c2, c3 = self._words
        for keys in self._keys:
            for factor, multiplier, other, key in zip((c2, c0), self._multipliers[::-1], (c1, c3), keys):
                factor.wide.mul_(multiplier)  # wraps around, which keeps all 64 bits
                other.low.bitwise_xor_(factor.high)
                other.wide.bitwise_xor_(key).bitwise_and_(self._mask)
            c0, c1, c2, c3 = c1, c2, c3, c0
        return [c0.wide, c1.wide.bitwise_and_(self._mask), c2.wide, c3.wide.bitwise_and_(self._mask)]


def fold_int(seed: int, identifier: int) -> int:
    """`fold_in` of one id, from 0 to 2**64 - 1."""
    # The last counter word keeps this apart from the noise, whose counters end in 0.
    low, high, _, _ = philox((identifier & MASK, (identifier >> 32) & MASK, 0, 1), seed)
    return high * 2**32 + low


def fold_tensors(seeds: Tensor, ids: Tensor) -> Tensor:
    """`fold_int` for two tensors of one shape."""
    if seeds.numel() == 0:
        return seeds.new_empty(seeds.shape)
    low, high, _, _ = TensorPhilox(seeds.reshape(-1), seeds.numel(), seeds.device)(ids.reshape(-1), 0, 1)
    return (high * 2**32 + low).view(seeds.shape)
