"""Rows under any leading dims, such as [batch, time, vocabulary], as the plain rows that the ops take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..arguments import as_int, as_int64_tensor, as_traced, is_many
from ..definition.sampler_settings import SETTINGS, SamplerSetting
from ..errors import InvalidArgumentError
from . import rows
from .int64_tensor import int64_tensor


def flat_rows(op: str, name: str, tensor: Tensor) -> Tensor:
    if tensor.dim() == 0:
        raise InvalidArgumentError(op, f"{name} must have the vocabulary as its last dim, got a 0-d tensor")
    return tensor[None] if tensor.dim() == 1 else tensor.flatten(0, -2)


def _as_tensor(op: str, name: str, value: Any, convert: Callable[[Any], Tensor]) -> Tensor:
    if isinstance(value, Tensor):
        return value
    items = list(value)
    if not (items and all(is_many(item) for item in items)):
        return convert(items)
    parts = [_as_tensor(op, name, item, convert) for item in items]
    if any(part.shape != parts[0].shape for part in parts):
        raise InvalidArgumentError(op, f"the lists in {name} must be equally long, got {[len(part) for part in parts]}")
    return torch.stack(parts)


def _flat(op: str, name: str, value: Any, matrix: Tensor, convert: Callable[[Any], Tensor]) -> Any:
    """Missing dims are the last ones, so that [batch] means one value for each request."""
    value, leading = as_traced(value), matrix.shape[:-1] or (1,)
    if not is_many(value):
        return value
    values = _as_tensor(op, name, value, convert)
    shape = [*values.shape, *[1] * (len(leading) - values.dim())]
    fits = len(shape) == len(leading) and all(size in (1, wanted) for size, wanted in zip(shape, leading))
    if name == "positions" and values.dim() < len(leading):
        allowed = "one number, or have every leading dim, as positions[None] and positions[:, None] do"
    elif not fits or (name == "seeds" and shape[0] != leading[0]):
        allowed = "one value for each index of dim 0, or for each row"
    else:
        return values.reshape(shape).expand(leading).flatten()
    raise InvalidArgumentError(
        op, f"for rows of shape {list(matrix.shape)}, {name} must be {allowed}; got shape {list(values.shape)}"
    )


def flat_keys(op: str, matrix: Tensor, seeds: Any, positions: Any) -> tuple[Any, Any]:
    seeds = seeds if is_many(as_traced(seeds)) else rows.as_seeds(op, seeds)
    return (
        _flat(op, "seeds", seeds, matrix, lambda items: rows.as_seeds(op, items)),
        _flat(op, "positions", positions, matrix, lambda items: rows.as_positions(op, items, matrix)),
    )


def flat_settings(op: str, matrix: Tensor, *values: Any) -> list[Any]:
    def flat(setting: SamplerSetting, value: Any) -> Any:
        return _flat(op, setting.name, value, matrix, lambda items: rows.as_setting(op, setting, items, matrix))

    return [flat(setting, value) for setting, value in zip(SETTINGS, values)]


def flat_tokens(op: str, matrix: Tensor, tokens: Any) -> Tensor:
    def convert(items: Any) -> Tensor:
        return int64_tensor([as_int(op, "each of tokens", item) for item in items])

    tokens = as_traced(tokens)
    values = (
        _as_tensor(op, "tokens", tokens, convert)
        if is_many(tokens) or isinstance(tokens, Tensor)
        else convert([tokens])[0]
    )
    if values.shape != matrix.shape[:-1]:
        raise InvalidArgumentError(
            op, f"tokens must have shape {list(matrix.shape[:-1])}, one for each row, got shape {list(values.shape)}"
        )
    return as_int64_tensor(op, "tokens", values).flatten()
