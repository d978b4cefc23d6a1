"""What Philox's words become. csrc/cpu/distributions.h is the native counterpart."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import InvalidArgumentError
from .stream import DTYPES


class Distribution(NamedTuple):
    name: str
    dtypes: Collection[torch.dtype]
    # check(op, dtype, *parameters) raises for bad parameters.
    check: Callable[..., None]
    # transform(count, device, *parameters) gives a function from `count` int64 words to values.
    transform: Callable[..., Callable[[Tensor], Tensor]]
    # The parameters with which a device's routes are proved, and `doctor` checks them.
    examples: tuple[tuple[float, ...], ...]
    # How far a device may be off in float32, because it has a logarithm of its own.
    device_ulps: int = 0


class Draw(NamedTuple):
    distribution: Distribution
    parameters: tuple[float, ...]


def exponential_scale(lambd: float) -> float:
    """-1 / lambd, as float32 computes it."""
    return (-1 / torch.tensor(lambd, dtype=torch.float32, device="cpu")).item()


def _check_rate(op: str, dtype: torch.dtype, lambd: float) -> None:
    if not lambd > 2.0**-150:  # NaN fails too
        raise InvalidArgumentError(op, f"lambd must be positive, in float32 too (above 7.0e-46), got {lambd}")


class _Exponential:
    """It works in buffers that each call reuses."""

    # The one u whose logarithm, rounded to float64, falls on a midpoint of float32 and then rounds the wrong way.
    _DOUBLE_ROUNDED = float.fromhex("0x1.827a74p-7")

    def __init__(self, count: int, device: torch.device, lambd: float) -> None:
        constants = [exponential_scale(lambd), 2.0**-33]
        self._scale, self._half_step = torch.tensor(constants, dtype=torch.float32, device="cpu")
        self._values = torch.empty(count, dtype=torch.float32, device=device)
        self._u, self._log = torch.empty(2, count, dtype=torch.float64, device=device)

    def __call__(self, words: Tensor) -> Tensor:
        values = self._values.copy_(words)
        torch.add(self._half_step, values, alpha=2.0**-32, out=values).clamp_(max=1 - 2.0**-24)
        u = self._u.copy_(values)
        log = torch.log(u, out=self._log).add_(u.eq_(self._DOUBLE_ROUNDED), alpha=2.0**-40)
        return values.copy_(log).mul_(self._scale)


EXPONENTIAL = Distribution("exponential", DTYPES, _check_rate, _Exponential, ((1.0,), (0.7,)), device_ulps=4)

DISTRIBUTIONS = {each.name: each for each in (EXPONENTIAL,)}

NOISE = Draw(EXPONENTIAL, (1.0,))  # what the samplers race against
