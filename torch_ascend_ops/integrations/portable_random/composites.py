"""Dropout, and layers that have it. They become other ops above autograd, in a different way on each device."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...core import sharding
from ...core.library import DispatchKeys, is_eager
from ...definition.bounds import check_probability, float32
from ...definition.stream import DTYPES
from ...ops.contract import MAX_RANK
from ...ops.draws.dropout import stateless_dropout
from .call import Call

aten = torch.ops.aten
DEVICES = ("CPU", "PrivateUse1", "CUDA", "XPU", "MPS")
_ATTENTION = aten.scaled_dot_product_attention.default
# torch_npu fuses these. torch's own call `dropout` between layers.
_RECURRENT = (aten.lstm.input, aten.lstm.data, aten.gru.input, aten.gru.data)


def _drop(x: Tensor, p: float) -> tuple[Tensor, Tensor]:
    """The values of `stateless_dropout`, and where it drops. Its ops are aten's, so a tracer records no seed."""
    check_probability("dropout", p)
    if not (x.is_floating_point() or x.is_complex()):
        Call.of(aten.dropout.default).refuse(f"input must be floating or complex, got {x.dtype}")
    x = sharding.settle([x])[0] if sharding.is_dtensor(x) else x
    dropped, scale = torch.empty_like(x, dtype=torch.bool).bernoulli_(p), 1 / (1 - p) if p < 1 else 0.0
    # In float32, because some devices would round the scale to the dtype.
    scaled = (x.float() * float32(scale)).to(x.dtype) if x.dtype in DTYPES else x * scale
    # Only the in-place op keeps the strides, and older DTensors have only the other.
    return (scaled.masked_fill if sharding.is_dtensor(x) else scaled.masked_fill_)(dropped, 0), dropped


def _dropout(x: Tensor, p: float, train: bool) -> Tensor:
    check_probability("dropout", p)
    return _drop(x, p)[0] if train and p else x


def _dropout_(x: Tensor, p: float, train: bool) -> Tensor:
    result = _dropout(x, p, train)
    return x if result is x else x.copy_(result)


def _native_dropout(x: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    if train is False or p == 0:
        return x.clone(), torch.ones_like(x, dtype=torch.bool)
    result, dropped = _drop(x, p)
    return result, dropped.eq(False)


def _attention(*args: Any, **kwargs: Any) -> Tensor:
    return (_unfused_attention if _drops(_ATTENTION, args, kwargs) else _ATTENTION.decompose)(*args, **kwargs)


def _drops(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    given = Call.of(op, args, kwargs).arguments
    return bool(given["dropout_p"] if op is _ATTENTION else given["train"] and given["dropout"])


def _unfused_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor:
    """torch's own, which calls `dropout` on the weights."""
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -torch.inf)
    return aten._scaled_dot_product_attention_math(query, key, value, attn_mask, *args, **kwargs)[0]


_DROPOUTS: dict[Any, Callable[..., Any]] = {
    aten.dropout.default: _dropout,
    aten.dropout_.default: _dropout_,
    aten.native_dropout.default: _native_dropout,
}
FUNCTIONS = _DROPOUTS | {_ATTENTION: _attention} | {op: op.decompose for op in _RECURRENT}


def _dropout_kernel(keys: DispatchKeys, x: Tensor, p: float, train: bool) -> Tensor:
    if train and 0 < p <= 1 and is_eager(keys) and x.dtype in DTYPES and x.dim() <= MAX_RANK and x.is_contiguous():
        return stateless_dropout(x, Call.of(aten.dropout.default).seed(x.device), p)  # one pass, and no mask
    return _dropout(x, p, train)


def _kernel(op: Any, key: str) -> Callable[..., Any]:
    if op in _DROPOUTS:
        return _dropout_kernel if op is aten.dropout.default else lambda keys, *args: FUNCTIONS[op](*args)
    # Before torch 2.9 a replaced kernel is out of reach. torch's composite is that kernel, except on an NPU.
    original = torch.library.get_kernel(op, key) if hasattr(torch.library, "get_kernel") else None

    def fused_unless_it_drops(keys: DispatchKeys, *args: Any, **kwargs: Any) -> Any:
        if original is None or _drops(op, args, kwargs):
            return FUNCTIONS[op](*args, **kwargs)
        return original.call_boxed(keys, *args, **kwargs)

    return fused_unless_it_drops


def kernels() -> list[tuple[Any, str, Callable[..., Any]]]:
    """An op, a dispatch key and the kernel for them. Call it before any of them is replaced."""
    places = [(op, device) for op in FUNCTIONS for device in (["PrivateUse1"] if op in _RECURRENT else DEVICES)]
    return [(op, key, _kernel(op, key)) for op, device in places for key in (device, f"Autograd{device}")]
