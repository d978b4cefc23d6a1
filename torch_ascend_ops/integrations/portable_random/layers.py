"""Attention and recurrent layers, which a device fuses with their dropout. With dropout they must run unfused."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...core.arguments import shown
from .call import Call, TorchOp

aten = torch.ops.aten

ATTENTION = aten.scaled_dot_product_attention.default
# Only torch_npu fuses these. torch's own call `dropout` between layers.
RECURRENT = (aten.lstm.input, aten.lstm.data, aten.gru.input, aten.gru.data)


def drops(call: Call) -> bool:
    if call.op.overload is ATTENTION:
        return bool(call.get("dropout_p"))
    return bool(call.get("train") and call.get("dropout"))


def _check_attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None) -> None:
    """What torch checks before it chooses a kernel. Its unfused one would add an integer mask to the scores."""
    refuse = TorchOp.of(ATTENTION).refuse
    for name, tensor in {"query": query, "key": key, "value": value}.items():
        if tensor.dtype != query.dtype or tensor.device != query.device or tensor.dim() < 2:
            refuse(
                f"{name} must have at least 2 dims, and be {query.dtype} on {query.device} as query is, "
                f"got {shown(tensor)} on {tensor.device}"
            )
    if attn_mask is not None and attn_mask.dtype not in (torch.bool, torch.float32, query.dtype):
        refuse(f"attn_mask must be bool, float32 or of query's dtype, got {attn_mask.dtype}. Pass attn_mask.bool()")


def _unfused_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *args: Any, **kwargs: Any
) -> Tensor:
    """torch's own, which calls `dropout` on the weights."""
    _check_attention(query, key, value, attn_mask)
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        attn_mask = torch.zeros_like(attn_mask, dtype=query.dtype).masked_fill(~attn_mask, -torch.inf)
    return aten._scaled_dot_product_attention_math(query, key, value, attn_mask, *args, **kwargs)[0]


def _attention(*args: Any, **kwargs: Any) -> Tensor:
    if drops(Call(TorchOp.of(ATTENTION), args, kwargs)):
        return _unfused_attention(*args, **kwargs)
    return ATTENTION.decompose(*args, **kwargs)


# By op, the function that takes its arguments.
LAYERS: dict[Any, Callable[..., Any]] = {ATTENTION: _attention} | {op: op.decompose for op in RECURRENT}
