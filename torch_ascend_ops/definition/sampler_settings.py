"""The samplers' settings. Each is one number for all rows, or a tensor with one for each, all the way down."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..errors import InvalidArgumentError


class SamplerSetting(NamedTuple):
    name: str
    dtype: torch.dtype
    neutral: float  # what None means
    allowed: str
    holds: Callable[[Any], Any]  # for each element of a tensor of `dtype`
    holds_once_rounded: Callable[[float], bool]  # for a Python number

    def check_number(self, op: str, number: float, where: str = "") -> None:
        if not self.holds_once_rounded(number):
            raise InvalidArgumentError(op, f"{self.name} must be {self.allowed}, got {number}{where}")


_FLOAT32_MAX = (1 - 2.0**-24) * 2.0**128
_ROUNDS_TO_INFINITY = (1 - 2.0**-25) * 2.0**128

# Graphs store settings by their place here, so new ones go at the end.
SETTINGS = (
    SamplerSetting(
        "temperature",
        torch.float32,
        1.0,
        "finite and at least 0",
        lambda values: (values >= 0) & (values <= _FLOAT32_MAX),
        lambda number: 0 <= number < _ROUNDS_TO_INFINITY,
    ),
    SamplerSetting(
        "top_k",
        torch.int64,
        0,
        "at least 1, or 0, -1 or None for no limit",
        lambda values: values >= -1,
        lambda k: k >= -1,
    ),
    SamplerSetting(
        "top_p",
        torch.float32,
        1.0,
        "in (0, 1], in float32 too",
        lambda values: (values > 0) & (values <= 1),
        lambda number: 2.0**-150 < number <= 1,
    ),
    SamplerSetting(
        "min_p", torch.float32, 0.0, "in [0, 1]", lambda values: (values >= 0) & (values <= 1), lambda p: 0 <= p <= 1
    ),
)


class Settings(NamedTuple):
    """In the order of SETTINGS. A tensor is on the CPU or on the rows' device."""

    temperature: float | Tensor = 1.0
    top_k: int | Tensor = 0
    top_p: float | Tensor = 1.0
    min_p: float | Tensor = 0.0

    @classmethod
    def of(cls, op: str, numbers: Sequence[float], tensors: Sequence[Tensor | None]) -> "Settings":
        """From an op's arguments, where a number counts only without a tensor. Those beyond them are neutral."""
        if len(numbers) != len(tensors) or len(numbers) > len(SETTINGS):
            known = ", ".join(setting.name for setting in SETTINGS)
            problem = f"the graph gives {len(numbers)} numbers and {len(tensors)} tensors as settings"
            raise InvalidArgumentError(op, f"{problem}, and this version knows only {known}; upgrade torch_ascend_ops")
        values: Iterable[Any] = (
            tensor if tensor is not None else number if setting.dtype.is_floating_point else int(min(number, 2**62))
            for setting, number, tensor in zip(SETTINGS, numbers, tensors)
        )
        return cls(*values)

    def tensors(self) -> list[tuple[SamplerSetting, Tensor]]:
        return [(setting, value) for setting, value in zip(SETTINGS, self) if isinstance(value, Tensor)]

    def mapped(self, function: Callable[[SamplerSetting, Tensor], Tensor]) -> "Settings":
        return self._replace(**{setting.name: function(setting, value) for setting, value in self.tensors()})

    def check(self, op: str) -> None:
        """What the host can see. A route gives the token -1 for a bad value on a device."""
        for setting, value in zip(SETTINGS, self):
            if not isinstance(value, Tensor):
                setting.check_number(op, value)
            elif value.is_cpu:
                for row, number in enumerate(value.tolist()):
                    setting.check_number(op, number, f" in row {row}")

    def good_rows(self) -> Tensor | None:
        """By the values that `check` cannot see."""
        verdicts = [setting.holds(value) for setting, value in self.tensors() if not value.is_cpu]
        return functools.reduce(operator.and_, verdicts) if verdicts else None

    def as_tensors(self, rows: int, device: torch.device) -> list[Any]:
        """None for a filter that is off in every row."""
        return [
            value
            if isinstance(value, Tensor)
            else None
            if value == setting.neutral and setting.name != "temperature"
            else torch.full((rows,), value, dtype=setting.dtype, device=device)
            for setting, value in zip(SETTINGS, self)
        ]
