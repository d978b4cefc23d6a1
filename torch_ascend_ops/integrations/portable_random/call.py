"""One call of a random op of torch's, and its seed."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from ...core import _torch
from ...core.transfers import CPU, refuse_capture
from ...errors import InvalidArgumentError

OP = "use_portable_random"


@functools.cache
def _defaults(op: Any) -> dict[str, Any]:
    """In the schema's order. A schema gives a dtype as a number, so that is left to whoever reads it."""
    return {each.name: None if each.name == "dtype" else each.default_value for each in _torch.arguments_of(op)}


class Call(NamedTuple):
    op: Any
    arguments: dict[str, Any]  # all of them, by their names in the schema

    @classmethod
    def of(cls, op: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None) -> "Call":
        defaults = _defaults(op)
        return cls(op, defaults | dict(zip(defaults, args)) | (kwargs or {}))

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in self.arguments.values() if isinstance(each, Tensor)]

    def refuse(self, problem: str) -> NoReturn:
        raise InvalidArgumentError(OP, f"{self.op}: {problem}")

    def generator(self, device: torch.device) -> torch.Generator | None:
        """The one on the CPU that a draw on `device` advances. None is torch's own."""
        refuse_capture(OP, device, f"{self.op} takes its seed on the host. Use a stateless op with a tensor seed")
        generator = self.arguments.get("generator")
        if generator is not None and generator.device != CPU:
            self.refuse(f"generator must be on the CPU, from where it serves any device, got one on {generator.device}")
        return generator

    def seed(self, device: torch.device) -> int:
        """What torch's own `random_` gives for one int64."""
        seed, generator = torch.empty((), dtype=torch.int64, device=CPU), self.generator(device)
        return torch.ops.aten.random_.default.redispatch(_torch.cpu_keys(), seed, generator=generator).item()
