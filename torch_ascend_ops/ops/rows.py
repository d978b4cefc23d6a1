"""Arguments that have one value for each row: their conversion from what users type, and their checks."""

from collections.abc import Iterable
from typing import Any, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

from .. import _cpu
from ..arguments import (
    as_bits,
    as_float,
    as_int,
    as_int64_tensor,
    as_traced,
    floats_tensor,
    is_many,
    is_symbolic,
    shown,
)
from ..definition.sampler_settings import SETTINGS, SamplerSetting
from ..errors import InvalidArgumentError
from ..transfers import CPU
from .int64_tensor import int64_tensor

Ints = SupportsIndex | Iterable[SupportsIndex | None] | Tensor
Floats = SupportsFloat | Iterable[SupportsFloat | None] | Tensor

# In the order of SETTINGS. A number counts only where its tensor is None, and the settings beyond them are neutral.
SETTINGS_SCHEMA = "float[] numbers, Tensor?[] tensors"


def check_one_a_row(op: str, name: str, values: Tensor, dtype: torch.dtype, rows: Tensor) -> None:
    if values.shape != rows.shape[:1]:
        raise InvalidArgumentError(
            op, f"{name} must have one value for each of the {rows.shape[0]} rows, got shape {list(values.shape)}"
        )
    if values.dtype != dtype or values.layout is not torch.strided:
        raise InvalidArgumentError(op, f"in a graph, {name} must be a dense {dtype} tensor, got {shown(values)}")
    if not values.is_cpu and values.device != rows.device:
        raise InvalidArgumentError(op, f"{name} must be on the CPU or on {rows.device}, got {values.device}")


def _spread(values: Tensor, rows: Tensor) -> Tensor:
    return values.expand(rows.shape[:1]) if values.dim() == 0 else values


def as_seeds(op: str, seeds: Any) -> Tensor:
    """One seed is not spread over the rows, because they would all get the same noise."""
    seeds = as_traced(seeds)
    if isinstance(seeds, Tensor):
        return torch.atleast_1d(as_int64_tensor(op, "seeds", seeds))
    return int64_tensor([as_bits(op, "each of seeds", seed) for seed in (seeds if is_many(seeds) else [seeds])])


def as_positions(op: str, positions: Any, rows: Tensor) -> Tensor:
    positions = as_traced(positions)
    if isinstance(positions, Tensor):
        return _spread(as_int64_tensor(op, "positions", positions), rows)
    if is_many(positions):
        return int64_tensor([as_int(op, "each of positions", each) for each in positions])
    return torch.full(rows.shape[:1], as_int(op, "positions", positions), dtype=torch.int64, device="cpu")


def _as_number(op: str, setting: SamplerSetting, name: str, value: Any) -> Any:
    if value is None:
        return setting.neutral
    return as_float(op, name, value) if setting.dtype.is_floating_point else as_int(op, name, value)


def _tensor_of(numbers: list[Any], dtype: torch.dtype, device: torch.device) -> Tensor:
    if not dtype.is_floating_point:
        return int64_tensor(numbers, device)
    if torch.compiler.is_compiling():
        return floats_tensor(numbers, dtype, device)
    with _cpu.StandardFloats():
        return floats_tensor(numbers, dtype, device)


def as_setting(op: str, setting: SamplerSetting, value: Any, rows: Tensor) -> Any:
    """One number, or a tensor with a value for each row."""
    value = as_traced(value)
    if isinstance(value, Tensor):
        if not setting.dtype.is_floating_point:
            return _spread(as_int64_tensor(op, setting.name, value), rows)
        if value.is_complex():
            raise InvalidArgumentError(op, f"{setting.name} must be real, got {shown(value)}")
        return _spread(value.detach().float(), rows)
    if is_many(value):
        return _tensor_of(
            [_as_number(op, setting, f"each of {setting.name}", each) for each in value], setting.dtype, CPU
        )
    number = _as_number(op, setting, setting.name, value)
    setting.check_number(op, number)
    # A list of floats in a schema would compile anew for each value.
    return _spread(_tensor_of([number], setting.dtype, rows.device)[0], rows) if is_symbolic(number) else number


def as_settings(op: str, rows: Tensor, *values: Any) -> tuple[list[float], list[Tensor | None]]:
    """In the terms of SETTINGS_SCHEMA."""
    converted = [as_setting(op, setting, value, rows) for setting, value in zip(SETTINGS, values)]
    return (
        [0.0 if isinstance(each, Tensor) else float(each) for each in converted],
        [each if isinstance(each, Tensor) else None for each in converted],
    )
