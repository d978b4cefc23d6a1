"""Gives csrc/cpu/shortcuts.cpp what it needs of torch. Without any one of these, Python serves every call."""

import functools
import operator
from typing import Any

import torch
from torch import Tensor

from .. import _cpu, _torch
from ..library import NOT_EAGER
from ..transfers import CPU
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

MEANS: dict[str, Any] = {
    "tensor_types": (Tensor, torch.nn.Parameter),
    "key_bits": _torch.key_bits,
    "keys_of_tensor": _torch.keys_of_tensor,
    "keys_of_thread": _torch.keys_of_thread,
    "not_eager": NOT_EAGER % 2**64,
    "has_torch_function": torch.overrides.has_torch_function_unary,
    "is_profiling": _torch.is_profiling,
    "dual_level": _torch.dual_level,
    "is_native": is_native,
    "fixed_backend": fixed_backend,
    "native": BACKENDS[0],
    "impl_address": _torch.impl_address,
    "requires_grad": operator.attrgetter("requires_grad"),
    "is_grad_enabled": torch.is_grad_enabled,
    "is_inference": Tensor.is_inference,
    "is_inference_mode_enabled": torch.is_inference_mode_enabled,
    "increment_versions": _torch.increment_versions,
    "new_tokens": functools.partial(torch.empty, dtype=torch.int64, device=CPU),
} | {f"aoti_torch_get_{name}": _torch.c_function(f"aoti_torch_get_{name}") for name in _GETTERS}

_cpu.enable_shortcuts(MEANS if all(MEANS.values()) else None)

# Each declines, with False or None, any call that Python might refuse or that something might be watching.
try_exponential, is_plain_device_fill = _cpu.try_exponential, _cpu.is_plain_device_fill
in_front_of_exponential_op = _cpu.in_front_of_exponential_op
try_fold_in, try_sample_probs, try_sample_logits = _cpu.try_fold_in, _cpu.try_sample_probs, _cpu.try_sample_logits
