"""The samplers' arguments: from what users type to one value for each row, and their checks."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

from ... import _cpu, checks
from ...core.arguments import (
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
from ...core.int64_tensor import int64_tensor
from ...core.key import RowKeys
from ...core.library import Kernel, batch_first, kernel
from ...core.transfers import CPU, refuse_capture
from ...definition.sampler_settings import SETTINGS, SamplerSetting, Settings
from ...definition.stream import DTYPES, offset_increment
from ...errors import InvalidArgumentError
from ..contract import check_memory, check_operand, has_derivative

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


def check_settings(op: str, logits: Tensor, settings: Settings) -> None:
    for setting, values in settings.tensors():
        check_one_a_row(op, setting.name, values, setting.dtype, logits)


def see_settings(op: str, settings: Settings) -> None:
    """For a kernel, after `check_settings`."""
    for setting, values in settings.tensors():
        check_memory(op, setting.name, values)
    settings.check(op)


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


def _with_leading_dims(op: str, name: str, value: Any, matrix: Tensor, convert: Callable[[Any], Tensor]) -> Any:
    """One number as it is, or a tensor that broadcasts to the leading dims of `matrix`.

    Missing dims are the last ones, so that [batch] means one value for each request.
    """
    value = as_traced(value)
    if not is_many(value):
        return value
    leading = matrix.shape[:-1] or (1,)
    values = _as_tensor(op, name, value, convert)
    shape = [*values.shape, *[1] * (len(leading) - values.dim())]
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


def _one_for_each_row(value: Any, matrix: Tensor) -> Any:
    return value.expand(matrix.shape[:-1] or (1,)).flatten() if is_many(value) else value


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


def flat_keys(op: str, matrix: Tensor, seeds: Any, positions: Any, needs_noise: bool = True) -> tuple[Any, Any]:
    seeds = seeds if is_many(as_traced(seeds)) else as_seeds(op, seeds)
    seeds = _with_leading_dims(op, "seeds", seeds, matrix, lambda items: as_seeds(op, items))
    positions = _with_leading_dims(op, "positions", positions, matrix, lambda items: as_positions(op, items, matrix))
    if needs_noise:
        _check_rows_have_their_own_noise(op, matrix, seeds, positions)
    return _one_for_each_row(seeds, matrix), _one_for_each_row(positions, matrix)


def refuse_gradients(op: str, *values: Any) -> None:
    """For a function that is differentiable in its logits, but not in its settings."""
    for setting, value in zip(SETTINGS, values):
        if isinstance(value, Tensor) and has_derivative(value):
            advice = "divide the logits by it instead" if setting.name == "temperature" else "detach it"
            problem = f"{setting.name} must need no gradient, as it would get none; got {shown(value)} that needs one"
            raise InvalidArgumentError(op, f"{problem}: {advice}")


def flat_settings(op: str, matrix: Tensor, *values: Any) -> list[Any]:
    def flat(setting: SamplerSetting, value: Any) -> Any:
        values = _with_leading_dims(
            op, setting.name, value, matrix, lambda items: as_setting(op, setting, items, matrix)
        )
        return _one_for_each_row(values, matrix)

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


KEYS_SCHEMA = "Tensor seeds, Tensor positions"


def check_vocabulary(op: str, name: str, matrix: Tensor, limit: int) -> None:
    check_operand(op, name, matrix, DTYPES)
    if not 1 <= matrix.shape[-1] <= limit:
        problem = "nothing to choose" if matrix.shape[-1] == 0 else "too many tokens"
        raise InvalidArgumentError(op, f"{name} has {problem}: a row must have 1 to {limit}, got {matrix.shape[-1]}")


def check_matrix(op: str, name: str, matrix: Tensor, limit: int) -> None:
    if matrix.dim() != 2:
        checks.check_rank(matrix, 2, 2, op=op, name=f"{name}, which is [batch, vocabulary],")
    check_vocabulary(op, name, matrix, limit)


def check_rows(op: str, name: str, matrix: Tensor, limit: int, seeds: Tensor, positions: Tensor) -> None:
    check_matrix(op, name, matrix, limit)
    check_one_a_row(op, "seeds", seeds, torch.int64, matrix)
    check_one_a_row(op, "positions", positions, torch.int64, matrix)


def seen_keys(op: str, seeds: Tensor, positions: Tensor, vocabulary: int) -> RowKeys:
    """For a kernel, after `check_rows`."""
    check_memory(op, "seeds", seeds)
    check_memory(op, "positions", positions)
    keys = RowKeys(op, seeds, positions, offset_increment(vocabulary))
    keys.check_positions()
    return keys


def one_a_row(matrix: Tensor, *arguments: Any) -> Tensor:
    return matrix.new_empty(matrix.shape[:1], dtype=torch.int64)


def batch_by_rows(sampler: Kernel) -> None:
    """Under vmap, a batch of batches is one longer batch."""

    @sampler.vmap
    def rule(info: Any, in_dims: Sequence[Any], *arguments: Any) -> tuple[Any, Any]:
        def merged(value: Any, dim: Any) -> Any:
            if isinstance(value, list):
                return [merged(*pair) for pair in zip(value, dim)]
            return batch_first(value, dim, info.batch_size).flatten(0, 1) if isinstance(value, Tensor) else value

        results = sampler.op(*map(merged, arguments, in_dims))
        sizes = batch_first(arguments[0], in_dims[0], info.batch_size).shape[:2]
        if isinstance(results, Tensor):
            return results.unflatten(0, sizes), 0
        return tuple(result.unflatten(0, sizes) for result in results), (0,) * len(results)


@kernel("_checked_tokens(str op, Tensor tokens) -> Tensor", lambda op, tokens: torch.empty_like(tokens))
def _checked_tokens(op: str, tokens: Tensor) -> Tensor:
    refuse_capture(op, tokens.device, "it looks for bad rows, which would sync. Use sample_from_logits")
    for row, token in enumerate(tokens.tolist()):
        if token < 0:
            raise InvalidArgumentError(
                op,
                f"row {row} has a NaN or +inf, no finite logit, or a setting out of range; logits must be finite "
                "or -inf, and at least one finite",
            )
    return tokens.clone()


checked_tokens = _checked_tokens.op  # raises for the -1 that a device gives a bad row
