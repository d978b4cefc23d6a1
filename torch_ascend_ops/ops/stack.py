"""`stack`: aclnnStack on an NPU, and torch.stack under the same rules elsewhere."""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, SupportsIndex

import torch
from torch import Tensor
from torch.overrides import has_torch_function

from .. import checks
from ..core import _torch, sharding
from ..core.arguments import as_int, check_tensor, shown
from ..core.library import (
    LIBRARY,
    DispatchKeys,
    batch_first,
    composite,
    is_eager,
    is_eager_cpu,
    kernel,
    returns_nothing,
)
from ..core.memory import check_apart
from ..errors import InvalidArgumentError
from ..routes.ascend import aclnn
from ..routes.choice import launches_aclnn
from . import contract

OP = "stack"
OPERATOR = "aclnnStack"

_WIDE_UNSIGNED = frozenset({torch.uint16, torch.uint32, torch.uint64})
DTYPES = _WIDE_UNSIGNED | {
    torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64,
    torch.float16, torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128,
}  # fmt: skip
_ON_EVERY_CHIP = DTYPES - {torch.bfloat16}


def _dtypes_of(tensors: Iterable[Tensor]) -> set[torch.dtype]:
    return {tensor.dtype for tensor in tensors}


def _promoted(dtypes: set[torch.dtype]) -> torch.dtype:
    for dtype in dtypes - DTYPES:
        checks.check_dtype(dtype, DTYPES, op=OP, name="one of tensors")
    # aclnn and torch disagree on how these promote, so allow only what both do.
    if len(dtypes) > 1 and dtypes & _WIDE_UNSIGNED:
        found = ", ".join(sorted(map(str, dtypes)))
        raise InvalidArgumentError(
            OP, f"the dtypes of tensors do not promote: uint16, uint32 and uint64 mix with no other, got {found}"
        )
    return functools.reduce(torch.promote_types, dtypes)


def _check(tensors: Sequence[Tensor], dim: int) -> tuple[int, torch.dtype]:
    """Returns `dim` counted from the front, and the result's dtype."""
    if not tensors:
        raise InvalidArgumentError(OP, "tensors must hold at least one tensor, got an empty list")
    dtype = _promoted(_dtypes_of(tensors))
    first = tensors[0]
    shape = first.shape
    device = first.device
    contract.check_operand(OP, "tensors[0]", first, DTYPES)
    for i, tensor in enumerate(tensors):
        if tensor.device != device:
            raise InvalidArgumentError(
                OP, f"tensors must be on one device, got {device} at index 0 and {tensor.device} at index {i}"
            )
        if tensor.shape != shape or tensor.layout is not torch.strided:
            checks.check_same_shape(tensors, op=OP, name="tensors")
            contract.check_operand(OP, f"tensors[{i}]", tensor, DTYPES)
    return checks.check_axis(dim, len(shape) + 1, op=OP, name="dim"), dtype


def _result_shape(tensors: Sequence[Tensor], dim: int) -> list[int]:
    shape = tensors[0].shape
    return [*shape[:dim], len(tensors), *shape[dim:]]


def _launch(tensors: Sequence[Tensor], dim: int, out: Tensor) -> None:
    dtypes = _dtypes_of(tensors)
    promoted = _promoted(dtypes)
    # aclnn casts to the promoted dtype and then to out's, which rounds twice where torch rounds once.
    if (len(dtypes) > 1 and promoted != out.dtype) or promoted == torch.complex128:
        tensors = [tensor.to(out.dtype) for tensor in tensors]
    # Its concat has no complex128, and its results have at most 8 dims.
    as_pairs = promoted == out.dtype == torch.complex128
    flatten = out.dim() + as_pairs > contract.MAX_RANK
    direct = out.is_contiguous() or not flatten
    result = out if direct else torch.empty(out.shape, dtype=out.dtype, device=out.device)
    view = result
    if flatten:
        outer = math.prod(out.shape[:dim])
        tensors = [tensor.reshape(outer, -1) for tensor in tensors]
        view = view.view(outer, len(tensors), -1)
        dim = 1
    if as_pairs:
        tensors = [torch.view_as_real(tensor) for tensor in tensors]
        view = torch.view_as_real(view)
    aclnn.launch(OP, OPERATOR, out.device, [aclnn.describe(tensor) for tensor in tensors], dim, aclnn.describe(view))
    if not direct:
        out.copy_(result)


def _rounding_once(wide: Tensor) -> Tensor:
    """Prepares float64 for a cast to 16 bits, which goes through float32 and would round twice.

    The low bits are summed up in one, so that the step to float32 is exact.
    """
    bits = wide.view(torch.int64)
    low_bits = 2**40 - 1
    summed_up = (bits & ~low_bits) | (low_bits + 1)
    return torch.where(bits & low_bits != 0, summed_up, bits).view(torch.float64)


def _run(tensors: Sequence[Tensor], dim: int, out: Tensor) -> None:
    dtypes = _dtypes_of(tensors)
    contract.check_chip_dtypes(OP, "one of tensors", out, dtypes, DTYPES)
    for i, tensor in enumerate(tensors):
        contract.check_memory(OP, f"tensors[{i}]", tensor)
    if torch.float64 in dtypes and out.dtype in (torch.float16, torch.bfloat16):
        tensors = [_rounding_once(each) if each.dtype == torch.float64 else each for each in tensors]
    if not launches_aclnn(out):
        torch.stack(list(tensors), dim, out=out)
    elif out.numel():
        _launch(tensors, dim, out)


def _check_out(tensors: Sequence[Tensor], dim: int, dtype: torch.dtype, out: Tensor, may_resize: bool) -> None:
    checks.check_dtype(out, DTYPES, op=OP, name="out")
    if not torch.can_cast(dtype, out.dtype):
        raise InvalidArgumentError(
            OP, f"out must have a dtype that the result's, {dtype}, can be cast to, got {out.dtype}"
        )
    contract.check_out(OP, out, _result_shape(tensors, dim), tensors[0].device, may_resize)


def _new_result(tensors: Sequence[Tensor], dim: int) -> Tensor:
    return tensors[0].new_empty(_result_shape(tensors, dim), dtype=_promoted(_dtypes_of(tensors)))


@kernel("_stack(Tensor[] tensors, int dim) -> Tensor", _new_result)
def _stack(tensors: Sequence[Tensor], dim: int) -> Tensor:
    dim, _ = _check(tensors, dim)
    out = _new_result(tensors, dim)
    _run(tensors, dim, out)
    return out


@kernel("_stack_into(Tensor[] tensors, int dim, Tensor(a!) result) -> ()", returns_nothing)
def _stack_into(tensors: Sequence[Tensor], dim: int, out: Tensor) -> None:
    dim, dtype = _check(tensors, dim)
    _check_out(tensors, dim, dtype, out, may_resize=False)
    contract.check_chip_dtypes(OP, "out", out, {out.dtype}, DTYPES)
    contract.check_memory(OP, "out", out)
    check_apart(OP, out, tensors)
    _run(tensors, dim, out)


def _remember(ctx: Any, inputs: tuple[Sequence[Tensor], int], output: Tensor) -> None:
    tensors, ctx.dim = inputs
    ctx.is_complex = [tensor.is_complex() for tensor in tensors]


def _backward(ctx: Any, grad: Tensor) -> tuple[list[Tensor], None]:
    return [part if keep else torch.real(part) for part, keep in zip(grad.unbind(ctx.dim), ctx.is_complex)], None


torch.library.register_autograd(_stack.op, _backward, setup_context=_remember, lib=LIBRARY)


@_stack.vmap
def _stack_batched(
    info: Any, in_dims: tuple[list[int | None], None], tensors: list[Tensor], dim: int
) -> tuple[Tensor, int]:
    batched = [batch_first(tensor, axis, info.batch_size) for tensor, axis in zip(tensors, in_dims[0])]
    if batched[0].dim() > contract.MAX_RANK:  # the batch joins the dims before `dim`, and those after it become one
        outer = batched[0].shape[: dim + 1].numel()
        inner = batched[0].shape[dim + 1 :].numel()
        stacked = _stack.op([tensor.reshape(outer, inner) for tensor in batched], 1)
        return stacked.view(_result_shape(batched, dim + 1)), 0
    return _stack.op(batched, dim + 1), 0


def _stack_quickly(tensors: Sequence[Tensor], dim: int) -> Tensor | None:
    """On a CPU, torch.stack checks shapes and devices far faster than Python can. None if it will not do."""
    first = tensors[0]
    # After a first input that is not contiguous, the result may be channels-last.
    if first.dim() > contract.MAX_RANK or first.layout is not torch.strided or not first.is_contiguous():
        return None
    try:
        dtypes = _dtypes_of(tensors)
        if len(dtypes) > 1 or not dtypes <= _ON_EVERY_CHIP:
            _promoted(dtypes)
            contract.check_chip_dtypes(OP, "one of tensors", first, dtypes, DTYPES)
        result = torch.stack(tensors, dim)  # type: ignore[arg-type]
    except (RuntimeError, IndexError, TypeError, AttributeError):
        return None  # the full checks say why
    return result.contiguous() if result.is_cpu else None


def _stack_sharded(tensors: Sequence[Tensor], dim: int, dtype: torch.dtype | None = None) -> Tensor:
    sharding.check_one_mesh(OP, "tensors", tensors)
    settled = sharding.settle(tensors)
    dims = map(sharding.shard_dim, settled[0].placements)
    placements = [sharding.sharded(None if each is None else each + (each >= dim)) for each in dims]
    shards = [tensor.to_local() for tensor in settled]
    if dtype is None:
        local = _stack.op(shards, dim)
    else:
        local = shards[0].new_empty(_result_shape(shards, dim), dtype=dtype)
        _stack_into.op(shards, dim, local)
    return sharding.assemble(local, settled[0], placements, _result_shape(tensors, dim))


@composite("stack(Tensor[] tensors, int dim=0) -> Tensor")
def _public(dispatch_keys: DispatchKeys, tensors: list[Tensor], dim: int = 0) -> Tensor:
    if tensors and is_eager_cpu(dispatch_keys) and (result := _stack_quickly(tensors, dim)) is not None:
        return result
    dim, _ = _check(tensors, dim)
    if not is_eager(dispatch_keys) and any(map(sharding.is_dtensor, tensors)):
        return _stack_sharded(tensors, dim)
    # A registered backward serves neither forward mode nor torch.func's derivatives.
    if _torch.may_be_in_forward_ad() or _torch.may_be_differentiated_by_a_transform():
        contract.check_chip_dtypes(OP, "one of tensors", tensors[0], _dtypes_of(tensors), DTYPES)
        return torch.stack(tensors, dim).contiguous()
    return _stack.op(tensors, dim) if contract.needs_grad(tensors) else _stack(dispatch_keys, tensors, dim)


@composite("stack.out(Tensor[] tensors, int dim=0, *, Tensor(a!) out) -> Tensor(a!)")
def _public_out(dispatch_keys: DispatchKeys, tensors: list[Tensor], dim: int = 0, *, out: Tensor) -> Tensor:
    dim, dtype = _check(tensors, dim)
    contract.check_no_derivatives(OP, [*tensors, out])
    if not is_eager(dispatch_keys):
        sharding.check_one_mesh(OP, "tensors and out", [*tensors, out])
    _check_out(tensors, dim, dtype, out, may_resize=not sharding.is_dtensor(out))
    if sharding.is_dtensor(out):
        return sharding.copy_into(OP, out, _stack_sharded(tensors, dim, out.dtype))
    shape = _result_shape(tensors, dim)
    return contract.write_out(
        OP, dispatch_keys, out, shape, tensors, lambda to: _stack_into(dispatch_keys, tensors, dim, to)
    )


def stack(tensors: Iterable[Tensor], dim: SupportsIndex = 0, *, out: Tensor | None = None) -> Tensor:
    """`torch.stack`, within what aclnnStack accepts on the NPU or on the target chip.

    Args:
        tensors: One or more tensors of one shape, with 0 to 8 dims, on one device. Their dtypes are promoted.
        dim: Where the new dim goes in the result.
        out: A tensor to write into. It has the result's shape, or no elements.

    Returns:
        A contiguous tensor with `len(tensors)` inserted into the shape at `dim`; or `out`.

    Example:
        >>> ao.stack([torch.tensor([1, 2]), torch.tensor([3, 4])], dim=1)
        tensor([[1, 3],
                [2, 4]])
    """
    if isinstance(tensors, Tensor) or not isinstance(tensors, Iterable):
        raise InvalidArgumentError(OP, f"tensors must be a list of tensors, got {shown(tensors)}")
    tensors = list(tensors)
    dim = as_int(OP, "dim", dim)
    # Passing a long list through the dispatcher takes as long as stacking it.
    on_cpu = not torch.compiler.is_compiling() and tensors and type(tensors[0]) is Tensor and tensors[0].is_cpu
    if out is None and on_cpu and not has_torch_function(tensors[:1]):
        result = _stack_quickly(tensors, dim)
        if result is not None:
            return result
    for tensor in tensors:
        check_tensor(OP, "each of tensors", tensor)
    if out is None:
        return _public(tensors, dim)
    check_tensor(OP, "out", out)
    return _public_out(tensors, dim, out=out)
