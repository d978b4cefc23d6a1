"""Registers ops in `torch.ops.ascend`, in two layers. docs/adding-an-op.md gives the reasons.

Exported graphs hold the schemas of both layers, so a schema never changes once it is released.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._C._dynamo import eval_frame
from torch.autograd import forward_ad

LIBRARY = torch.library.Library("ascend", "FRAGMENT")

Keys = DispatchKeySet


def _all_bits_but(*names: str) -> int:
    keys = (DispatchKeySet(getattr(DispatchKey, name)) for name in names)
    return ~functools.reduce(operator.or_, keys).raw_repr()


_CPU_KEYS = ("CPU", "AutogradCPU", "ADInplaceOrView", "BackendSelect")
_NOT_CPU = _all_bits_but(*_CPU_KEYS)
_NOT_EAGER = _all_bits_but(*_CPU_KEYS, "PrivateUse1", "AutogradPrivateUse1")


def is_eager(keys: Keys) -> bool:
    """Whether a call is on ordinary CPU or NPU tensors, with no tracer, transform or subclass to see it."""
    return not keys.raw_repr() & _NOT_EAGER


def is_eager_cpu(keys: Keys) -> bool:
    return not keys.raw_repr() & _NOT_CPU


def in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def _define(schema: str, function: Callable[..., Any]) -> tuple[str, Any]:
    # After a graph break dynamo would trace into `function`. torch.compiler.disable stops that too, but imports it.
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    name = schema.partition("(")[0]
    packet, _, overload = name.partition(".")
    return name, getattr(getattr(torch.ops.ascend, packet), overload or "default")


def composite(schema: str) -> Callable[[Callable[..., Any]], Any]:
    """The outer layer: `function(keys, *arguments)` checks metadata and calls kernels. Returns the op."""

    def register(function: Callable[..., Any]) -> Any:
        name, op = _define(schema, function)
        # "Python" is for inference mode, where a DTensor would otherwise get the op before we do.
        for key in ("CompositeImplicitAutograd", "FuncTorchBatchedDecomposition", "Python"):
            LIBRARY.impl(name, function, key, with_keyset=True)
        return op

    return register


class Kernel:
    """The inner layer: an op that compilers cannot see into. It alone may read values and settings.

    The dispatcher resolves lazily conjugated or negated inputs for it. Such a view cannot be its output.
    """

    def __init__(self, schema: str, function: Callable[..., Any], fake: Callable[..., Any]) -> None:
        self.function = function
        name, self.op = _define(schema, function)
        LIBRARY.impl(name, function, "CompositeExplicitAutograd")
        # Fake tensors use this too. register_fake would slow the import by reading source files.
        LIBRARY.impl(name, fake, "Meta")

    def __call__(self, keys: Keys, *arguments: Any) -> Any:
        """Skips a second trip through the dispatcher when nothing is watching."""
        return (self.function if is_eager(keys) else self.op)(*arguments)


def kernel(schema: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Kernel]:
    """`fake` gives the result's metadata."""
    return lambda function: Kernel(schema, function, fake)


def returns_nothing(*arguments: Any) -> None:
    """The fake of a kernel that only writes into an argument."""


def batch_first(tensor: Tensor, dim: int | None, batch_size: int) -> Tensor:
    """For a vmap rule: an argument with the batch as dim 0, whether or not it was batched."""
    return tensor.expand(batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
