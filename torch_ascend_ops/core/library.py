"""Registers ops in `torch.ops.ascend`, in two layers. docs/architecture.md gives the reasons.

Exported graphs hold the schemas of both layers, so a schema never changes once it is released.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _torch
from ._torch import DispatchKeys, key_bits
from ._torch_tracing import let_npugraphs_capture_writes

__all__ = ["DispatchKeys"]

LIBRARY = torch.library.Library("ascend", "FRAGMENT")

_CPU_KEYS = ("CPU", "AutogradCPU", "AutocastCPU", "ADInplaceOrView", "BackendSelect")
NOT_EAGER_CPU = _torch.all_key_bits_but(*_CPU_KEYS)
NOT_EAGER = _torch.all_key_bits_but(*_CPU_KEYS, "PrivateUse1", "AutogradPrivateUse1", "AutocastPrivateUse1")

Function = Callable[..., Any]


def is_eager(keys: DispatchKeys) -> bool:
    """Whether a call is on ordinary CPU or NPU tensors, with no tracer, transform or subclass to see it."""
    return not key_bits(keys) & NOT_EAGER


def is_eager_cpu(keys: DispatchKeys) -> bool:
    return not key_bits(keys) & NOT_EAGER_CPU


def _define(schema: str) -> tuple[str, Any]:
    LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    name = schema.partition("(")[0]
    packet, _, overload = name.partition(".")
    return name, getattr(getattr(torch.ops.ascend, packet), overload or "default")


def composite(schema: str, shortcut: Callable[[Function], Function] = lambda slow: slow) -> Callable[[Function], Any]:
    """The outer layer: `function(keys, *arguments)` checks metadata and calls kernels. Returns the op.

    `shortcut(function)` serves the common calls itself, and hands `function` the rest.
    """

    def register(function: Function) -> Any:
        name, op = _define(schema)
        function = shortcut(_torch.hidden_from_dynamo(function))
        # "Python" is for inference mode, where a DTensor would otherwise get the op before we do.
        for key in ("CompositeImplicitAutograd", "FuncTorchBatched", "Python"):
            LIBRARY.impl(name, function, key, with_keyset=True)
        return op

    return register


_tracing_hooks: dict[str, Function] = {}


def when_traced(name: str, hook: Function) -> None:
    """Calls `hook` with the arguments of the kernel `name` each time that its fake runs."""
    _tracing_hooks[name] = hook


def _with_tracing_hook(name: str, fake: Function) -> Function:
    def run(*arguments: Any) -> Any:
        if name in _tracing_hooks:
            _tracing_hooks[name](*arguments)
        return fake(*arguments)

    return run


class Kernel:
    """The inner layer: an op that compilers cannot see into. It alone may read values and settings.

    A stored graph calls it with whatever the graph is given, so it checks its arguments itself.
    The dispatcher resolves lazily conjugated or negated inputs for it. Such a view cannot be its output.
    """

    def __init__(self, schema: str, function: Function, fake: Function) -> None:
        self.function, self._fake = _torch.hidden_from_dynamo(function), fake
        name, self.op = _define(schema)
        LIBRARY.impl(name, self.function, "CompositeExplicitAutograd")
        # Not a Meta kernel, with which a tracer would refuse host seeds beside a tensor on a device.
        torch.library.register_fake(self.op, _with_tracing_hook(name, fake), lib=LIBRARY)
        if fake is returns_nothing:
            _torch.always_recompute(self.op)

    def __call__(self, keys: DispatchKeys, *arguments: Any) -> Any:
        """Skips a second trip through the dispatcher when nothing is watching."""
        return (self.function if is_eager(keys) else self.op)(*arguments)

    def vmap(self, rule: Function) -> None:
        torch.library.register_vmap(self.op, rule, lib=LIBRARY)

    def vmap_by_loop(self) -> None:
        """Each sample is a call of its own."""

        @self.vmap
        def rule(info: Any, in_dims: Sequence[Any], *arguments: Any) -> tuple[Tensor, int]:
            if info.batch_size:
                return torch.stack([self.op(*sample_of(arguments, in_dims, i)) for i in range(info.batch_size)]), 0
            blanks = [
                each.sum(dim).to(each.dtype) if isinstance(dim, int) else each for each, dim in zip(arguments, in_dims)
            ]
            return self._fake(*blanks)[None][:0], 0


def kernel(schema: str, fake: Function) -> Callable[[Function], Kernel]:
    """`fake` gives the result's metadata."""
    return lambda function: Kernel(schema, function, fake)


def to_device(schema: str, function: Function, fake: Function) -> Any:
    """A kernel that is told its result's device, and that nothing calls but through its op. Returns the op."""
    name, op = _define(schema)
    LIBRARY.impl(name, function, "CompositeExplicitAutograd")
    torch.library.register_fake(op, fake, lib=LIBRARY)
    return op


def returns_nothing(*arguments: Any) -> None:
    """The fake of a kernel that only writes into an argument."""
    let_npugraphs_capture_writes()


def batch_first(tensor: Tensor, dim: int | None, batch_size: int) -> Tensor:
    """For a vmap rule: an argument with the batch as dim 0, whether or not it was batched."""
    return tensor.expand(batch_size, *tensor.shape) if dim is None else tensor.movedim(dim, 0)


def sample_of(arguments: Sequence[Any], in_dims: Sequence[Any], index: int) -> list[Any]:
    """For a vmap rule: the arguments of one sample of the batch."""
    return [each.select(dim, index) if isinstance(dim, int) else each for each, dim in zip(arguments, in_dims)]
