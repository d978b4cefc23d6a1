"""stateless_exponential_ and stateless_exponential."""

from typing import SupportsFloat

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...core.arguments import IntOrTensor, as_float, as_ints, check_tensor
from ...core.key import Key
from ...core.library import DispatchKeys, composite
from ...routes.shortcuts import in_front_of_exponential_op, is_plain_device_fill, try_exponential
from . import kernel as draw
from .arguments import Seed, Sizes, as_block, as_key, device_of

NAME = "exponential"
IN_PLACE, FUNCTIONAL = "stateless_exponential_", "stateless_exponential"

_KEY_AND_RATE = "Tensor seed, Tensor offset_tensor, SymInt offset=0, float lambd=1.0"


@composite(f"{IN_PLACE}(Tensor(a!) self, {_KEY_AND_RATE}) -> Tensor(a!)", in_front_of_exponential_op)
def _in_place(
    keys: DispatchKeys, x: Tensor, seed: Tensor, offset_tensor: Tensor, offset: int = 0, lambd: float = 1.0
) -> Tensor:
    if is_plain_device_fill(keys, x, seed, offset_tensor, offset):
        return draw.fill_on_device(x, NAME, [lambd], Key(IN_PLACE, seed, 0, offset_tensor, offset))
    return draw.fill_checked(keys, x, None, IN_PLACE, NAME, [lambd], None, [], seed, 0, offset_tensor, offset)


@composite(f"{FUNCTIONAL}(SymInt[] size, {_KEY_AND_RATE}, *, ScalarType? dtype=None) -> Tensor")
def _functional(
    keys: DispatchKeys,
    size: list[int],
    seed: Tensor,
    offset_tensor: Tensor,
    offset: int = 0,
    lambd: float = 1.0,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    out = draw.new_result(FUNCTIONAL, NAME, size, dtype, device_of(seed, offset_tensor), seed, offset_tensor)
    return draw.fill_checked(keys, out, None, FUNCTIONAL, NAME, [lambd], None, [], seed, 0, offset_tensor, offset)


def _fill(x: Tensor, key: Key, lambd: SupportsFloat, seed: Seed, whole: Sizes | None, start: Sizes | None) -> Tensor:
    source = draw.source_of(NAME, [as_float(key.op, "lambd", lambd)], [], key)
    return draw.fill(x, None, *source, *as_block(key.op, whole, start, seed, x.shape, splits=True))


def stateless_exponential_(
    x: Tensor,
    seed: Seed,
    offset: IntOrTensor = 0,
    lambd: SupportsFloat = 1.0,
    *,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """Fills `x` with exponential noise of rate `lambd` that depends only on `seed` and `offset`, and returns `x`.

    `seed` is one seed, or one for each row. Step `offset` by `offset_increment(x.numel())`.
    """
    if whole is None and start is None and not is_dynamo_compiling() and try_exponential(x, seed, offset, lambd):
        return x
    check_tensor(IN_PLACE, "x", x)
    return _fill(x, as_key(IN_PLACE, seed, offset, x.shape), lambd, seed, whole, start)


def stateless_exponential(
    size: Sizes,
    seed: Seed,
    offset: IntOrTensor = 0,
    lambd: SupportsFloat = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """`stateless_exponential_` on a new tensor. By default it is where a tensor seed or offset is."""
    shape = as_ints(FUNCTIONAL, "size", size)
    key, device = as_key(FUNCTIONAL, seed, offset, shape), device_of(seed, offset) if device is None else device
    x = draw.new_result(FUNCTIONAL, NAME, shape, dtype, device, key.seed_tensor, key.offset_tensor)
    if whole is None and start is None and not is_dynamo_compiling() and try_exponential(x, seed, offset, lambd):
        return x
    return _fill(x, key, lambd, seed, whole, start)
