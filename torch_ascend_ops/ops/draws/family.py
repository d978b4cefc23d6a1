"""A distribution's two ops, `stateless_NAME_` and `stateless_NAME`, and the bodies of its two public functions."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...core.arguments import as_float, as_ints, check_tensor
from ...core.library import DispatchKeys, composite
from ...definition.distributions import Distribution
from ...routes.shortcuts import preparer, try_fill
from . import kernel as draw
from .arguments import Seed, Sizes, as_block, as_key, device_of

BLOCK_SCHEMA = "SymInt[]? whole=None, SymInt[]? start=None"


class Family:
    """`defaults` names the parameters, which are real unless a subclass converts them otherwise."""

    schema_type, overload = "float", ""

    def __init__(self, distribution: Distribution, public_name: str = "", **defaults: float | None) -> None:
        self.distribution, self.name = distribution, distribution.name
        self.op, self.names, self.defaults = (
            f"stateless_{public_name or self.name}",
            list(defaults),
            list(defaults.values()),
        )
        self._prepare = preparer(self.op, distribution, self._numbers)
        typed = ", ".join(
            f"{self.schema_type} {name}" + ("" if value is None else f"={value}") for name, value in defaults.items()
        )

        @composite(f"{self.op}_{self.overload}(Tensor(a!) self, Tensor seed, {typed}, *, {BLOCK_SCHEMA}) -> Tensor(a!)")
        def in_place(
            keys: DispatchKeys, x: Tensor, seed: Tensor, *given: Any, whole: Any = None, start: Any = None
        ) -> Tensor:
            parameters = [*given, *self.defaults[len(given) :]]
            return draw.fill_checked(keys, x, *self._arguments(f"{self.op}_", x, seed, parameters, whole, start))

        @composite(
            f"{self.op}{self.overload}(SymInt[] size, Tensor seed, {typed}, *, ScalarType? dtype=None, "
            f"Device? device=None, {BLOCK_SCHEMA}) -> Tensor"
        )
        def functional(keys: DispatchKeys, size: list[int], seed: Tensor, *given: Any, **options: Any) -> Tensor:
            return self.new(size, seed, [*given, *self.defaults[len(given) :]], **options)

    def convert(self, op: str, x: Tensor, parameters: Sequence[Any]) -> tuple[Tensor | None, list[float], list[int]]:
        """The operand, the reals and the ints."""
        return None, [as_float(op, name, value) for name, value in zip(self.names, parameters)], []

    def _numbers(self, parameters: Sequence[float]) -> list[float]:
        _, reals, ints = self.convert(self.op, cast(Tensor, None), parameters)  # only an operand needs the tensor
        return [*reals, *ints]

    def _took_shortcut(self, x: Tensor, seed: Seed, parameters: Sequence[Any], whole: Any, start: Any) -> bool:
        is_whole = whole is None and start is None
        return is_whole and not is_dynamo_compiling() and try_fill(x, seed, list(parameters), self._prepare)

    def _arguments(
        self, op: str, x: Tensor, seed: Seed, parameters: Sequence[Any], whole: Any, start: Any
    ) -> tuple[Any, ...]:
        operand, reals, ints = self.convert(op, x, parameters)
        source = draw.source_of(self.name, reals, ints, as_key(op, seed, 0, x.shape))
        return operand, *source, *as_block(op, whole, start, seed, x.shape)

    def fill(
        self, x: Tensor, seed: Seed, parameters: Sequence[Any], whole: Sizes | None, start: Sizes | None
    ) -> Tensor:
        if self._took_shortcut(x, seed, parameters, whole, start):
            return x
        check_tensor(f"{self.op}_", "x", x)
        return draw.fill(x, *self._arguments(f"{self.op}_", x, seed, parameters, whole, start))

    def new(
        self,
        size: Sizes,
        seed: Seed,
        parameters: Sequence[Any],
        dtype: torch.dtype | None = None,
        device: Any = None,
        whole: Sizes | None = None,
        start: Sizes | None = None,
    ) -> Tensor:
        tensors = [each for each in (seed, *parameters) if isinstance(each, Tensor)]
        device = device_of(*tensors) if device is None else device
        x = draw.new_result(self.op, self.name, as_ints(self.op, "size", size), dtype, device, *tensors)
        if self._took_shortcut(x, seed, parameters, whole, start):
            return x
        return draw.fill(x, *self._arguments(self.op, x, seed, parameters, whole, start))
