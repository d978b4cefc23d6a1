"""stateless_bernoulli_ and stateless_bernoulli."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

import torch
from torch import Tensor

from ..arguments import as_traced, is_many, shown
from ..definition.distributions import BERNOULLI, BERNOULLI_OF_TENSOR
from ..errors import InvalidArgumentError
from ..library import to_device
from ..transfers import upload
from .contract import check_memory
from .draw import check_probabilities
from .family import Family
from .seeds import Seed, Sizes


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


_OF_NUMBER.register(stateless_bernoulli_, lambda x: lambda: x.bernoulli_(0.3), 0.3)
_OF_TENSOR.register(stateless_bernoulli_, lambda x: lambda: x.bernoulli_(x.new_full((), 0.3)), [0.3])
