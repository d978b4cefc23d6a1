"""Arguments that have one value for each row: their conversion from what users type, and their limits."""

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..arguments import INT64_MAX, as_bits, as_float, as_int, as_int64_tensor, as_traced, is_many, shown
from ..constants import int64_tensor
from ..errors import InvalidArgumentError
from ..stream import offset_increment


class Limit(NamedTuple):
    name: str
    allowed: str
    holds: Callable[[Any], Any]  # for a number, or for each element of a tensor


TEMPERATURE = Limit("temperature", "finite and at least 0", lambda value: (value >= 0) & (value < math.inf))
TOP_K = Limit("top_k", "at least 1, or 0 or None for no limit", lambda value: value >= 0)
TOP_P = Limit("top_p", "in (0, 1]", lambda value: (value > 0) & (value <= 1))


def position_limit(vocabulary: int) -> Limit:
    last = INT64_MAX // offset_increment(vocabulary)
    return Limit("positions", f"from 0 to {last}", lambda value: (value >= 0) & (value <= last))


def check_limits(op: str, limited: Iterable[tuple[Limit, Tensor | None]]) -> Tensor | None:
    """Raises for a bad value on the host. For the values on a device, returns which rows are good."""
    good = None
    for limit, values in limited:
        if values is None:
            continue
        if not values.is_cpu:
            good = limit.holds(values) if good is None else good & limit.holds(values)
            continue
        for row, value in enumerate(values.tolist()):
            if not limit.holds(value):
                raise InvalidArgumentError(op, f"{limit.name} must be {limit.allowed}, got {value} in row {row}")
    return good


def check_one_a_row(op: str, name: str, values: Tensor | None, rows: Tensor) -> None:
    if values is None:
        return
    if values.shape != rows.shape[:1]:
        raise InvalidArgumentError(
            op, f"{name} must have one value for each of the {rows.shape[0]} rows, got shape {list(values.shape)}"
        )
    if not values.is_cpu and values.device != rows.device:
        raise InvalidArgumentError(op, f"{name} must be on the CPU or on {rows.device}, got {values.device}")


def _check_number(op: str, limit: Limit, number: float) -> None:
    if not limit.holds(number):
        raise InvalidArgumentError(op, f"{limit.name} must be {limit.allowed}, got {number}")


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


def as_top_k(op: str, top_k: Any, rows: Tensor) -> Tensor | None:
    top_k = as_traced(top_k)
    if isinstance(top_k, Tensor):
        return _spread(as_int64_tensor(op, "top_k", top_k), rows)
    if is_many(top_k):
        return int64_tensor([0 if each is None else as_int(op, "each of top_k", each) for each in top_k])
    number = 0 if top_k is None else as_int(op, "top_k", top_k)
    _check_number(op, TOP_K, number)
    return torch.full(rows.shape[:1], number, dtype=torch.int64, device=rows.device) if number else None


def as_floats(op: str, limit: Limit, values: Any, rows: Tensor) -> Tensor:
    """For temperature and top_p, where None means 1."""
    values = as_traced(values)
    if isinstance(values, Tensor):
        if values.is_complex():
            raise InvalidArgumentError(op, f"{limit.name} must be real, got {shown(values)}")
        return _spread(values.detach().float(), rows)
    if is_many(values):
        numbers = [1.0 if each is None else as_float(op, f"each of {limit.name}", each) for each in values]
        return torch.tensor(numbers, dtype=torch.float32, device="cpu")
    number = 1.0 if values is None else as_float(op, limit.name, values)
    _check_number(op, limit, number)
    # A product, because torch.full would compile anew for each value.
    return torch.ones(rows.shape[:1], dtype=torch.float32, device=rows.device) * number
