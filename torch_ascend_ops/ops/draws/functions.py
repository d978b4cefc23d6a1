"""The public fills but the exponential: uniform, normal, truncated normal, Bernoulli and integers."""

from collections.abc import Sequence
from typing import Any, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

from ...core.arguments import as_int, as_integer, as_traced, is_many, shown
from ...core.library import to_device
from ...core.transfers import upload
from ...definition.distributions import BERNOULLI, BERNOULLI_OF_TENSOR, NORMAL, RANDINT, TRUNC_NORMAL, UNIFORM
from ...errors import InvalidArgumentError
from ..contract import check_memory
from .arguments import Seed, Sizes
from .family import Family
from .kernel import check_probabilities

_UNIFORM = Family(UNIFORM, low=0.0, high=1.0)


def stateless_uniform_(
    x: Tensor,
    seed: Seed,
    low: SupportsFloat = 0.0,
    high: SupportsFloat = 1.0,
    *,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """Fills `x` with uniform values in [low, high), and returns it. `seed` is one seed, or one for each row."""
    return _UNIFORM.fill(x, seed, [low, high], whole, start)


def stateless_uniform(
    size: Sizes,
    seed: Seed,
    low: SupportsFloat = 0.0,
    high: SupportsFloat = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """`stateless_uniform_` on a new tensor."""
    return _UNIFORM.new(size, seed, [low, high], dtype, device, whole, start)


_NORMAL = Family(NORMAL, mean=0.0, std=1.0)


def stateless_normal_(
    x: Tensor,
    seed: Seed,
    mean: SupportsFloat = 0.0,
    std: SupportsFloat = 1.0,
    *,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """Fills `x` with normal values, and returns it. `seed` is one seed, or one for each row."""
    return _NORMAL.fill(x, seed, [mean, std], whole, start)


def stateless_normal(
    size: Sizes,
    seed: Seed,
    mean: SupportsFloat = 0.0,
    std: SupportsFloat = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """`stateless_normal_` on a new tensor."""
    return _NORMAL.new(size, seed, [mean, std], dtype, device, whole, start)


_TRUNC_NORMAL = Family(TRUNC_NORMAL, mean=0.0, std=1.0, a=-2.0, b=2.0)


def stateless_trunc_normal_(
    x: Tensor,
    seed: Seed,
    mean: SupportsFloat = 0.0,
    std: SupportsFloat = 1.0,
    a: SupportsFloat = -2.0,
    b: SupportsFloat = 2.0,
    *,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """Fills `x` with normal values that lie in [a, b], and returns it. The bounds are values, not deviations."""
    return _TRUNC_NORMAL.fill(x, seed, [mean, std, a, b], whole, start)


def stateless_trunc_normal(
    size: Sizes,
    seed: Seed,
    mean: SupportsFloat = 0.0,
    std: SupportsFloat = 1.0,
    a: SupportsFloat = -2.0,
    b: SupportsFloat = 2.0,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """`stateless_trunc_normal_` on a new tensor."""
    return _TRUNC_NORMAL.new(size, seed, [mean, std, a, b], dtype, device, whole, start)


class _OfTensor(Family):
    schema_type, overload = "Tensor", ".Tensor"

    def convert(self, op: str, x: Tensor, parameters: Sequence[Any]) -> tuple[Tensor, list[float], list[int]]:
        (p,) = parameters
        p = p.detach() if isinstance(p, Tensor) else torch.as_tensor(p, dtype=torch.float32, device="cpu")
        fits = p.dim() <= x.dim() and all(size in (1, wanted) for size, wanted in zip(p.shape[::-1], x.shape[::-1]))
        if not fits or p.is_complex() or not (p.is_cpu or p.device == x.device):
            allowed = f"real, on the CPU or on {x.device}, and broadcast to shape {list(x.shape)}"
            raise InvalidArgumentError(op, f"p must be {allowed}, got {shown(p)} on {p.device}")
        p = p if p.is_floating_point() else p.float()
        return (p if p.device == x.device else _PROBABILITIES_ON(op, p, x.device)).expand(x.shape), [], []


def _probabilities_on(op: str, p: Tensor, device: torch.device) -> Tensor:
    check_memory(op, "p", p)
    check_probabilities(op, p)
    return upload(op, "p", p, device)


_PROBABILITIES_ON = to_device(
    "_probabilities_on(str op, Tensor p, Device device) -> Tensor",
    _probabilities_on,
    lambda op, p, device: p.new_empty(p.shape, device=device),
)


_OF_NUMBER, _OF_TENSOR = Family(BERNOULLI, p=0.5), _OfTensor(BERNOULLI_OF_TENSOR, "bernoulli", p=None)


def _family(p: Any) -> Family:
    return _OF_TENSOR if isinstance(as_traced(p), Tensor) or is_many(p) else _OF_NUMBER


def stateless_bernoulli_(
    x: Tensor, seed: Seed, p: SupportsFloat | Tensor = 0.5, *, whole: Sizes | None = None, start: Sizes | None = None
) -> Tensor:
    """Fills `x` with 1 at the probability `p`, a number or a tensor that broadcasts, and else 0. Returns `x`."""
    return _family(p).fill(x, seed, [p], whole, start)


def stateless_bernoulli(
    size: Sizes,
    seed: Seed,
    p: SupportsFloat | Tensor = 0.5,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """`stateless_bernoulli_` on a new tensor."""
    return _family(p).new(size, seed, [p], dtype, device, whole, start)


class _Integers(Family):
    schema_type = "SymInt"

    def convert(self, op: str, x: Tensor, parameters: Sequence[Any]) -> tuple[None, list[float], list[int]]:
        """The last value goes in place of `high`, which may be 2**63."""
        low, high = parameters
        return None, [], [as_int(op, "low", low), as_int(op, "high - 1", as_integer(op, "high", high) - 1)]


_RANDINT = _Integers(RANDINT, low=None, high=None)


def stateless_randint_(
    x: Tensor,
    seed: Seed,
    low: SupportsIndex,
    high: SupportsIndex,
    *,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """Fills `x` with integers from `low` to `high - 1`, and returns it. They do not depend on its dtype."""
    return _RANDINT.fill(x, seed, [low, high], whole, start)


def stateless_randint(
    size: Sizes,
    seed: Seed,
    low: SupportsIndex,
    high: SupportsIndex,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """`stateless_randint_` on a new tensor."""
    return _RANDINT.new(size, seed, [low, high], dtype, device, whole, start)
