"""use_portable_random: torch's own random ops, served by our draws. docs/training.md describes it.

It replaces kernels in torch's dispatcher. A mode would not do: other threads and recomputation escape one.
"""

import functools
import warnings
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from ...core import _torch
from ...core.arguments import shown
from ...core.library import DispatchKeys
from ...errors import InvalidArgumentError
from . import composites, draws, refusals
from .call import OP, Call

_undo = ExitStack()


def use_portable_random(enabled: bool) -> None:
    """Sends torch's random ops to our draws, on every device and thread, until it is turned off.

    Each draw takes its seed from torch's CPU generator. An op that cannot be served raises, and torch.compile
    runs eagerly.
    """
    if enabled not in (True, False):
        raise InvalidArgumentError(OP, f"enabled must be True or False, got {shown(enabled)}")
    _undo.close()
    if enabled:
        with ExitStack() as undo, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            _turn_on(undo)
            _undo.push(undo.pop_all())


def _turn_on(undo: ExitStack) -> None:
    @functools.cache
    def library(namespace: str) -> torch.library.Library:
        new = torch.library.Library(namespace, "IMPL")
        undo.callback(_torch.destroy_library, new)
        return new

    # A compiler has a generator of its own, and reorders and drops draws. This also passes over its cached graphs.
    undo.enter_context(torch.compiler.set_stance("force_eager"))
    random_ops = refusals.random_ops()
    for op in random_ops:
        # Every call passes BackendSelect, below autograd and tracers, and just above the kernel of any device.
        kernel = functools.partial(_on_any_device, op, hasattr(torch, "npu"))
        library(op.namespace).impl(op, kernel, "BackendSelect", with_keyset=True)
        for device in composites.DEVICES if refusals.is_composite(op) else ():
            library(op.namespace).impl(op, functools.partial(refusals.guarded_composite, op), f"Autograd{device}")
    for op, key, replacement in composites.kernels():
        library("aten").impl(op, replacement, key, with_keyset=True)
    if torch.distributed.is_available():
        served = [*filter(draws.serves, random_ops), *composites.FUNCTIONS]
        undo.enter_context(_torch.dtensor_hooks(dict.fromkeys(served, _on_dtensors), _new_dtensor))


def _on_any_device(op: Any, knows_npu: bool, keys: DispatchKeys, *args: Any, **kwargs: Any) -> Any:
    call = Call.of(op, args, kwargs)
    if not any(tensor.is_meta for tensor in call.tensors):
        if hasattr(torch, "npu") and not knows_npu:
            call.refuse("torch_npu was imported later, with kernels of its own. Call use_portable_random(True) again")
        if draws.serves(op):
            return draws.serve(call)
        if op not in composites.FUNCTIONS:
            refusals.check_draws_nothing(call)
    return op.redispatch(_torch.keys_after(keys, "BackendSelect"), *args, **kwargs)


def _on_dtensors(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Left to itself, a DTensor would draw each shard as if it were a whole tensor."""
    if op in composites.FUNCTIONS:
        return composites.FUNCTIONS[op](*args, **kwargs)
    return draws.serve(Call.of(op, args, kwargs))


def _new_dtensor(make: Any, function: Any, *args: Any, **kwargs: Any) -> Tensor:
    if function not in (torch.rand, torch.randn):
        return make(function, *args, **kwargs)
    x = make(torch.empty, *args, **kwargs)
    with torch.no_grad():
        return x.uniform_() if function is torch.rand else x.normal_()
