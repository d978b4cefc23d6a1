"""From what users type to what the samplers' ops take: one value for each row. torch.compile traces all of this."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

from ... import _cpu
from ...core.arguments import (
    as_bits,
    as_float,
    as_int,
    as_int64_tensor,
    as_traced,
    check_tensor,
    floats_tensor,
    is_many,
    is_symbolic,
    shown,
)
from ...core.int64_tensor import int64_tensor
from ...core.transfers import CPU
from ...definition.sampler_settings import SETTINGS, TEMPERATURE, SamplerSetting
from ...errors import InvalidArgumentError
from ..contract import has_derivative

Ints = SupportsIndex | Iterable[SupportsIndex | None] | Tensor
Floats = SupportsFloat | Iterable[SupportsFloat | None] | Tensor

KEYS_SCHEMA = "Tensor seeds, Tensor positions"
# In the order of SETTINGS. A number counts only where its tensor is None, and the settings beyond them are neutral.
SETTINGS_SCHEMA = "float[] numbers, Tensor?[] tensors"


class Rows(NamedTuple):
    """A call whose leading dims have been flattened."""

    matrix: Tensor  # [B, V]
    integers: list[Tensor]  # each [B]: the seeds and the positions, or the tokens, or nothing
    numbers: list[float]  # these two are SETTINGS_SCHEMA
    tensors: list[Tensor | None]


def _spread(values: Tensor, rows: Tensor) -> Tensor:
    """A 0-d tensor stands for every row."""
    return values.expand(rows.shape[:1]) if values.dim() == 0 else values


def as_seeds(op: str, seeds: Any) -> Tensor:
    """One seed is not spread over the rows, because they would all get the same noise."""
    seeds = as_traced(seeds)
    if isinstance(seeds, Tensor):
        return torch.atleast_1d(as_int64_tensor(op, "seeds", seeds))
    return int64_tensor([as_bits(op, "each of seeds", seed) for seed in (seeds if is_many(seeds) else [seeds])])


def _as_positions(op: str, positions: Any, rows: Tensor) -> Tensor:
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


def _as_flag(op: str, setting: SamplerSetting, value: Any) -> bool:
    if isinstance(value, Tensor) or is_many(value) or value not in (None, False, True):
        raise InvalidArgumentError(op, f"{setting.name} must be {setting.allowed}, for all rows; got {shown(value)}")
    return bool(setting.neutral if value is None else value)


def as_setting(op: str, setting: SamplerSetting, value: Any, rows: Tensor) -> Any:
    """One number, or a tensor with a value for each row."""
    if setting.dtype is torch.bool:
        return _as_flag(op, setting, value)
    value = as_traced(value)
    if isinstance(value, Tensor):
        if not setting.dtype.is_floating_point:
            return _spread(as_int64_tensor(op, setting.name, value), rows)
        if value.is_complex():
            raise InvalidArgumentError(op, f"{setting.name} must be real, got {shown(value)}")
        return _spread(value.detach().float(), rows)
    if is_many(value):
        numbers = [_as_number(op, setting, f"each of {setting.name}", each) for each in value]
        return _tensor_of(numbers, setting.dtype, CPU)
    number = _as_number(op, setting, setting.name, value)
    setting.check_number(op, number)
    # A list of floats in a schema would compile anew for each value.
    return _spread(_tensor_of([number], setting.dtype, rows.device)[0], rows) if is_symbolic(number) else number


def _as_schema_settings(op: str, rows: Tensor, typed: Sequence[Any]) -> tuple[list[float], list[Tensor | None]]:
    """For SETTINGS_SCHEMA. Neutral ones at the end are left out, so that an older release can run the graph."""
    values = [as_setting(op, setting, value, rows) for setting, value in zip(SETTINGS, typed)]
    while len(values) > 1 and not isinstance(values[-1], Tensor) and values[-1] == SETTINGS[len(values) - 1].neutral:
        values.pop()
    numbers = [0.0 if isinstance(value, Tensor) else float(value) for value in values]
    return numbers, [value if isinstance(value, Tensor) else None for value in values]


def _flatten_matrix(op: str, name: str, tensor: Tensor) -> Tensor:
    check_tensor(op, name, tensor)
    if tensor.dim() == 0:
        raise InvalidArgumentError(op, f"{name} must have the vocabulary as its last dim, got a 0-d tensor")
    if tensor.dim() == 2:  # in inference mode, even this `flatten` would gather a DTensor
        return tensor
    return tensor[None] if tensor.dim() == 1 else tensor.flatten(0, -2)


def _stack_lists(op: str, name: str, value: Any, convert: Callable[[Any], Tensor]) -> Tensor:
    """A tensor from nested lists. `convert` takes each innermost one."""
    if isinstance(value, Tensor):
        return value
    items = list(value)
    if not (items and all(is_many(item) for item in items)):
        return convert(items)
    parts = [_stack_lists(op, name, item, convert) for item in items]
    if any(part.shape != parts[0].shape for part in parts):
        raise InvalidArgumentError(op, f"the lists in {name} must be equally long, got {[len(part) for part in parts]}")
    return torch.stack(parts)


def leading_dims(matrix: Tensor) -> Sequence[int]:
    """A single row counts as a batch of one."""
    return matrix.shape[:-1] or (1,)


def pad_shape(values: Tensor, leading: Sequence[int]) -> list[int]:
    """The dims that `values` lacks are the last ones, so that [batch] means one value for each request."""
    return [*values.shape, *[1] * (len(leading) - values.dim())]


def _align_dims(op: str, name: str, value: Any, matrix: Tensor, convert: Callable[[Any], Tensor]) -> Any:
    """One number as it is, or a tensor that broadcasts to the leading dims of `matrix`."""
    value = as_traced(value)
    if not is_many(value):
        return value
    leading = leading_dims(matrix)
    values = _stack_lists(op, name, value, convert)
    shape = pad_shape(values, leading)
    fits = len(shape) == len(leading) and all(size in (1, wanted) for size, wanted in zip(shape, leading))
    if name == "positions" and values.dim() < len(leading):
        allowed = "one number, or have every leading dim, as positions[None] does"
    elif not fits or (name == "seeds" and shape[0] != leading[0]):
        allowed = "one value for each index of dim 0, or for each row"
    else:
        return values.reshape(shape)
    raise InvalidArgumentError(
        op, f"for rows of shape {list(matrix.shape)}, {name} must be {allowed}; got shape {list(values.shape)}"
    )


def _flatten_aligned(value: Any, matrix: Tensor) -> Any:
    return value.expand(leading_dims(matrix)).flatten() if is_many(value) else value


def _check_rows_have_their_own_noise(op: str, matrix: Tensor, seeds: Tensor, positions: Any) -> None:
    """Along a dim on which both are broadcast, every row would get the same noise."""
    for dim in range(1, matrix.dim() - 1):
        positions_vary = is_many(positions) and positions.shape[dim] != 1
        if matrix.shape[dim] > 1 and seeds.shape[dim] == 1 and not positions_vary:
            got = f"shape {list(positions.shape)}" if is_many(positions) else "one number"
            raise InvalidArgumentError(
                op,
                f"for rows of shape {list(matrix.shape)}, seeds or positions must vary along dim {dim}, or its rows "
                f"would share their noise; got seeds of shape {list(seeds.shape)} and positions of {got}. Give each "
                "row a position, as torch.arange(T)[None] does, or a seed, as fold_in(seeds[:, None], torch.arange(T))",
            )


def _flatten_keys(op: str, matrix: Tensor, seeds: Any, positions: Any, needs_noise: bool) -> tuple[Any, Any]:
    seeds = seeds if is_many(as_traced(seeds)) else as_seeds(op, seeds)
    seeds = _align_dims(op, "seeds", seeds, matrix, lambda items: as_seeds(op, items))
    positions = _align_dims(op, "positions", positions, matrix, lambda items: _as_positions(op, items, matrix))
    if needs_noise:
        _check_rows_have_their_own_noise(op, matrix, seeds, positions)
    return _flatten_aligned(seeds, matrix), _flatten_aligned(positions, matrix)


def _flatten_settings(op: str, matrix: Tensor, typed: Sequence[Any]) -> list[Any]:
    def flatten(setting: SamplerSetting, value: Any) -> Any:
        if setting.dtype is torch.bool:
            return value
        aligned = _align_dims(op, setting.name, value, matrix, lambda items: as_setting(op, setting, items, matrix))
        return _flatten_aligned(aligned, matrix)

    return [flatten(setting, value) for setting, value in zip(SETTINGS, typed)]


def _flatten_tokens(op: str, matrix: Tensor, tokens: Any) -> Tensor:
    def convert(items: Any) -> Tensor:
        return int64_tensor([as_int(op, "each of tokens", item) for item in items])

    tokens = as_traced(tokens)
    if is_many(tokens) or isinstance(tokens, Tensor):
        values = _stack_lists(op, "tokens", tokens, convert)
    else:
        values = convert([tokens])[0]
    if values.shape != matrix.shape[:-1]:
        raise InvalidArgumentError(
            op, f"tokens must have shape {list(matrix.shape[:-1])}, one for each row, got shape {list(values.shape)}"
        )
    return as_int64_tensor(op, "tokens", values).flatten()


def _refuse_gradients(op: str, typed: Sequence[Any]) -> None:
    for setting, value in zip(SETTINGS, typed):
        if isinstance(value, Tensor) and has_derivative(value):
            advice = "divide the logits by it instead" if setting.name == TEMPERATURE.name else "detach it"
            problem = f"{setting.name} must need no gradient, as it would get none; got {shown(value)} that needs one"
            raise InvalidArgumentError(op, f"{problem}: {advice}")


def as_sampled_rows(op: str, name: str, matrix: Tensor, keys: Sequence[Any], settings: Sequence[Any]) -> Rows:
    """For a function that draws tokens. `keys` are its seeds and positions, and errors call `matrix` by `name`."""
    flat = _flatten_matrix(op, name, matrix)
    seeds, positions = keys
    if matrix.dim() != 2:
        is_greedy = len(settings) > 0 and isinstance(settings[0], (int, float)) and settings[0] == 0
        seeds, positions = _flatten_keys(op, matrix, seeds, positions, needs_noise=not is_greedy)
        settings = _flatten_settings(op, matrix, settings)
    integers = [as_seeds(op, seeds), _as_positions(op, positions, flat)]
    return Rows(flat, integers, *_as_schema_settings(op, flat, settings))


def as_scored_rows(op: str, logits: Tensor, tokens: Sequence[Any], settings: Sequence[Any]) -> Rows:
    """For a function that is differentiable in its logits, but not in its settings. `tokens` has one item, or none."""
    flat = _flatten_matrix(op, "logits", logits)
    _refuse_gradients(op, settings)
    if logits.dim() != 2:
        settings = _flatten_settings(op, logits, settings)
    numbers, tensors = _as_schema_settings(op, flat, settings)
    return Rows(flat, [_flatten_tokens(op, logits, each) for each in tokens], numbers, tensors)
