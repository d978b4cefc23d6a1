"""stateless_exponential_ and stateless_exponential. They follow CANN's operator, so they alone take an offset."""

from collections.abc import Sequence
from typing import Any, SupportsFloat

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...core.arguments import IntOrTensor, as_float
from ...core.key import Key
from ...core.library import DispatchKeys, composite
from ...definition.distributions import EXPONENTIAL
from ...routes.shortcuts import in_front_of_exponential_op, try_exponential
from ..contract import check_operand
from ..plans import Plan, Plans
from . import kernel
from .arguments import Device, Seed, Sizes, Source, as_key, source_of
from .family import Family
from .results import new_result, plan_result

_KEY_AND_RATE = "Tensor seed, Tensor offset_tensor, SymInt offset=0, float lambd=1.0"


class _Exponential(Family):
    def dtypes(self) -> Sequence[torch.dtype]:
        return EXPONENTIAL.dtypes  # without float64, which CANN's operator refuses

    def as_source(self, x: Tensor, key: Key, numbers: Sequence[Any]) -> Source:
        check_operand(key.op, "self", x, EXPONENTIAL.dtypes)
        return super().as_source(x, key, numbers)

    def register_ops(self) -> None:
        """The ops are below, because their schemas are CANN's."""


_FAMILY = _Exponential(EXPONENTIAL, lambd=1.0)
IN_PLACE = _FAMILY.in_place_op


def source_for_op(x: Tensor, key: Key, lambd: float) -> Source:
    """For an op, whose arguments need no conversion."""
    check_operand(key.op, "self", x, EXPONENTIAL.dtypes)
    return Source(key.op, EXPONENTIAL.name, [lambd], None, [], *key.fields())


@composite(f"{IN_PLACE}(Tensor(a!) self, {_KEY_AND_RATE}) -> Tensor(a!)", in_front_of_exponential_op)
def _in_place(
    dispatch_keys: DispatchKeys, x: Tensor, seed: Tensor, offset_tensor: Tensor, offset: int = 0, lambd: float = 1.0
) -> Tensor:
    key = Key(IN_PLACE, seed, 0, offset_tensor, offset)
    return kernel.fill_checked(dispatch_keys, x, None, source_for_op(x, key, lambd))


def _plan_result(seed: Tensor, offset: Tensor, size: list[int], dtype: torch.dtype | None, default_dtype: Any) -> Plan:
    empty = plan_result(_FAMILY.new_op, EXPONENTIAL.dtypes, size, dtype, None, seed, offset)
    return lambda seed, offset: empty()


_NEW_RESULTS = Plans(_plan_result)


@composite(f"{_FAMILY.new_op}(SymInt[] size, {_KEY_AND_RATE}, *, ScalarType? dtype=None) -> Tensor")
def _new(
    dispatch_keys: DispatchKeys,
    size: list[int],
    seed: Tensor,
    offset_tensor: Tensor,
    offset: int = 0,
    lambd: float = 1.0,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    x = _NEW_RESULTS.try_run((seed, offset_tensor), (size, dtype, torch.get_default_dtype()))
    if x is None:
        x = new_result(_FAMILY.new_op, EXPONENTIAL.dtypes, size, dtype, None, seed, offset_tensor)
    key = Key(_FAMILY.new_op, seed, 0, offset_tensor, offset)
    return kernel.fill_checked(dispatch_keys, x, None, source_for_op(x, key, lambd))


def fill_wide_exponential(x: Tensor, seed: Seed, lambd: float) -> Tensor:
    """The float64 form, which only `use_portable_random` offers."""
    key = as_key(IN_PLACE, seed, 0, x.shape)
    return kernel.fill(x, None, source_of(EXPONENTIAL.name, key, reals=[as_float(IN_PLACE, "lambd", lambd)]))


def stateless_exponential_(
    x: Tensor,
    seed: Seed,
    offset: IntOrTensor = 0,
    lambd: SupportsFloat = 1.0,
    *,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """Fills `x` with exponential noise that depends only on `seed` and `offset`.

    Args:
        x: A float32, float16 or bfloat16 tensor of 0 to 8 dims, or a DTensor.
        seed: One 64-bit integer, or one for each index of dim 0. Ints, or an int64 tensor.
        offset: Where in the seed's stream to start: a multiple of 4, as an int or an int64 tensor of one element.
            Step it by `offset_increment(x.numel())`.
        lambd: The rate, so the mean is `1 / lambd`.
        whole: If `x` is a block of a larger tensor, that tensor's shape.
        start: The index in `whole` at which the block starts, one for each dim. By default, zeros.

    Returns:
        `x`.

    Example:
        >>> ao.stateless_exponential_(torch.empty(3), seed=42)
        tensor([0.4895, 4.5993, 0.9203])
    """
    if whole is None and start is None and not is_dynamo_compiling() and try_exponential(x, seed, offset, lambd):
        return x
    return _FAMILY.fill(x, seed, (lambd,), (whole, start), offset)


def stateless_exponential(
    size: Sizes,
    seed: Seed,
    offset: IntOrTensor = 0,
    lambd: SupportsFloat = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: Device | None = None,
    whole: Sizes | None = None,
    start: Sizes | None = None,
) -> Tensor:
    """A new tensor of exponential noise that depends only on `seed` and `offset`.

    Args:
        size: The result's shape, of 0 to 8 dims.
        seed: One 64-bit integer, or one for each index of dim 0. Ints, or an int64 tensor.
        offset: Where in the seed's stream to start: a multiple of 4, as an int or an int64 tensor of one element.
        lambd: The rate, so the mean is `1 / lambd`.
        dtype: float32, float16 or bfloat16. By default, torch's default dtype.
        device: By default that of a tensor seed or offset, or else torch's default device.
        whole: If the result is a block of a larger tensor, that tensor's shape.
        start: The index in `whole` at which the block starts, one for each dim. By default, zeros.

    Returns:
        A contiguous tensor of shape `size`.

    Example:
        >>> ao.stateless_exponential(3, seed=42)
        tensor([0.4895, 4.5993, 0.9203])
    """
    return _FAMILY.new(size, seed, (lambd,), (whole, start), dtype, device, offset)
