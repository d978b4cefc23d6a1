"""An op of torch's with what its schema says, and one call of it."""

import functools
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from torch import Tensor

from ...core import _torch
from ...errors import InvalidArgumentError

OP = "use_portable_random"


class TorchOp:
    """What depends only on the op, worked out once, so that a call need not."""

    def __init__(self, overload: Any) -> None:
        self.overload = overload
        name = overload.name().partition("::")[2].partition(".")[0]
        self.is_in_place = name.endswith("_")
        # All the overloads of an op, and its in-place and `_like` forms, are one family.
        self.family = name.removesuffix("_").removesuffix("_like").removesuffix("_functional")
        # By name, each argument's position and default. A schema gives a dtype as a number, so that default is None.
        self.arguments = {
            each.name: (
                sys.maxsize if each.kwarg_only else position,
                None if each.name == "dtype" else each.default_value,
            )
            for position, each in enumerate(_torch.arguments_of(overload))
        }

    @staticmethod
    @functools.cache
    def of(overload: Any) -> "TorchOp":
        return TorchOp(overload)

    def refuse(self, problem: str) -> NoReturn:
        raise InvalidArgumentError(OP, f"{self.overload}: {problem}")


class Call:
    """The arguments as the dispatcher gave them, which leaves out those that have their default."""

    __slots__ = ("args", "kwargs", "op")

    def __init__(self, op: TorchOp, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        self.op = op
        self.args = args
        self.kwargs = kwargs

    def get(self, name: str, otherwise: Any = None) -> Any:
        """The argument of this name in the schema, or `otherwise` if the op has none."""
        if name not in self.op.arguments:
            return otherwise
        position, default = self.op.arguments[name]
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    @property
    def tensors(self) -> list[Tensor]:
        return [each for each in (*self.args, *self.kwargs.values()) if isinstance(each, Tensor)]
