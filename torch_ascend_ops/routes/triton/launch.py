"""How a kernel is declared and launched."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

# Philox and a race on this many elements fit the 192 KiB buffer of an A2's core. It divides a row of the stream.
TILE = tl.constexpr(1024)
OPTIONS = {"enable_fp_fusion": False}  # the definition rounds every product
_PROGRAMS_PER_MULTIPROCESSOR = 8


def kernel(function: Callable[..., None]) -> Any:
    """Compiled once for each dtype of its tensors and each `tl.constexpr`, whatever the values, sizes and addresses.

    Its numbers are annotated `tl.int64` or `tl.float32`, since Triton would choose a type by the value.
    """
    parameters = inspect.signature(function).parameters.values()
    return triton.jit(function, do_not_specialize=[p.name for p in parameters if p.annotation is not tl.constexpr])


@functools.cache
def programs_on(device: torch.device) -> int:
    """How many programs keep the device busy. No result depends on it."""
    properties = torch.get_device_module(device).get_device_properties(device)
    if device.type == "cuda":
        return properties.multi_processor_count * _PROGRAMS_PER_MULTIPROCESSOR
    return properties.vector_core_num


def run(function: Any, jobs: int, out: Tensor, *arguments: Tensor | float | str, **options: bool) -> None:
    """One launch, on the current stream of `out`'s device. `options` are for the compiler."""
    with torch.get_device_module(out.device).device(out.device):
        function[(min(jobs, programs_on(out.device)),)](out, *arguments, **OPTIONS, **options)


def per_row(values: Tensor | float, unread: Tensor) -> tuple[Tensor, int, float]:
    """A number, or a tensor with one value or one for each row, as the three arguments of `value_of`.

    `unread` is any tensor of the right dtype. With it, numbers and tensors share one compiled kernel.
    """
    if isinstance(values, Tensor):
        return values, values.stride(0) if values.numel() > 1 else 0, 0.0 if values.is_floating_point() else 0
    return unread, -1, float(values) if unread.is_floating_point() else values


@triton.jit
def value_of(row: tl.tensor, values: tl.tensor, stride: tl.tensor, number: tl.tensor) -> tl.tensor:
    value = number
    if stride >= 0:
        value = tl.load(values + row * stride)
    return value


@triton.jit
def load_tile(first: tl.tensor, count: tl.tensor, padding: tl.constexpr, size: tl.constexpr) -> tl.tensor:
    """Up to `size` of the `count` floats at `first`, as float32."""
    places = tl.arange(0, size)
    return tl.load(first + places, mask=places < tl.minimum(count, size).to(tl.int32), other=padding).to(tl.float32)


@triton.jit
def store_tile(first: tl.tensor, count: tl.tensor, values: tl.tensor) -> None:
    """Up to `count` of the values. An integer keeps its low bits."""
    places = tl.arange(0, values.shape[0])
    wanted = places < tl.minimum(count, values.shape[0]).to(tl.int32)
    tl.store(first + places, values.to(first.dtype.element_ty), mask=wanted)


def address_as(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    """A pointer to the first element, whatever the strides."""
    return tensor.as_strided((1,), (1,)).view(dtype)
