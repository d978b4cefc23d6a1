"""Gives csrc/cpu/shortcuts.cpp what it needs of torch. Without any one of these, Python serves every call."""

import ctypes
import functools
from typing import Any

import torch
from torch import Tensor

from .. import _cpu
from ..core import _torch
from ..core.library import NOT_EAGER
from ..core.transfers import CPU
from .choice import BACKENDS, fixed_backend, is_native

_GETTERS = (
    "data_ptr",
    "dtype",
    "device_type",
    "device_index",
    "dim",
    "storage_offset",
    "storage_size",
    "sizes",
    "strides",
)


def _impl_offset() -> int:
    """Where in a tensor's Python object its C++ tensor is, or 0. Asking for it on each call is slow."""
    probe, size = torch.empty(0, device=CPU), ctypes.sizeof(ctypes.c_void_p)
    offsets = range(object.__basicsize__, Tensor.__basicsize__, size) if _torch.impl_address else ()
    found = (at for at in offsets if ctypes.c_void_p.from_address(id(probe) + at).value == _torch.impl_address(probe))
    return next(found, 0)


MEANS: dict[str, Any] = {
    "tensor_types": (Tensor, torch.nn.Parameter),
    "key_bits": _torch.key_bits,
    "keys_of_tensor": _torch.keys_of_tensor,
    "keys_of_thread": _torch.keys_of_thread,
    "not_eager": NOT_EAGER % 2**64,
    "has_torch_function_mode": functools.partial(torch.overrides.has_torch_function_unary, torch.empty(0, device=CPU)),
    "is_profiling": _torch.is_profiling,
    "dual_level": _torch.dual_level,
    "is_native": is_native,
    "fixed_backend": fixed_backend,
    "native": BACKENDS[0],
    "impl_offset": _impl_offset(),
    "requires_grad": Tensor.requires_grad.__get__,  # type: ignore[attr-defined]
    "is_grad_enabled": torch.is_grad_enabled,
    "is_inference": Tensor.is_inference,
    "is_inference_mode_enabled": torch.is_inference_mode_enabled,
    "increment_versions": _torch.increment_versions,
    "dtype_type": torch.dtype,
    "device_type": torch.device,
} | {f"aoti_torch_get_{name}": _torch.c_function(f"aoti_torch_get_{name}") for name in _GETTERS}

_cpu.enable_shortcuts(MEANS if all(MEANS.values()) else None)

# Each declines, with False or None, any call that Python might refuse or that something might be watching.
try_exponential = _cpu.try_exponential
in_front_of_exponential_op = _cpu.in_front_of_exponential_op
signature_of = _cpu.signature_of
try_fold_in = _cpu.try_fold_in
