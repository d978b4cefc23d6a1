"""The checks that several ops share, so that a CPU refuses what an NPU would."""

from collections.abc import Callable, Collection, Iterable, Sequence

import torch
from torch import Tensor

from .. import checks
from ..core.arguments import has_tangent
from ..core.chips import Chip, target_chip
from ..core.formats import check_format
from ..core.library import DispatchKeys, is_eager
from ..core.memory import check_apart, check_storage, overlaps_itself
from ..errors import InvalidArgumentError
from ..routes.ascend import cann
from ..routes.choice import launches_aclnn

MAX_RANK = 8


def dtypes_on(chip: Chip, dtypes: frozenset[torch.dtype]) -> frozenset[torch.dtype]:
    """Those of `dtypes` that the chip has. bfloat16 arrived with the A2."""
    return checks.dtypes_for_arch(dtypes, dtypes, older=dtypes - {torch.bfloat16}, arch=chip.arch)


def check_chip_dtypes(
    op: str, name: str, tensor: Tensor, found: Collection[torch.dtype], dtypes: frozenset[torch.dtype]
) -> None:
    """The chip, which is the NPU that holds `tensor` or else the target, supports the `found` dtypes."""
    if torch.bfloat16 in found:
        chip = cann.chip(op) if launches_aclnn(tensor) else target_chip()
        checks.check_dtype(torch.bfloat16, dtypes_on(chip, dtypes), op=op, name=f"on the chip {chip.family}, {name}")


def check_operand(op: str, name: str, tensor: Tensor, dtypes: Collection[torch.dtype]) -> None:
    if tensor.dtype not in dtypes:
        checks.check_dtype(tensor, dtypes, op=op, name=name)
    if tensor.layout is not torch.strided:
        raise InvalidArgumentError(op, f"{name} must be a dense tensor, got the layout {tensor.layout}")
    if tensor.dim() > MAX_RANK:
        checks.check_rank(tensor, 0, MAX_RANK, op=op, name=name)


def check_memory(op: str, name: str, tensor: Tensor) -> None:
    """For a kernel: checks that the tensor's strides say where its elements are, and that they are there."""
    if not tensor.is_cpu:
        check_format(op, name, tensor)
    check_storage(op, name, tensor)


def check_writable(op: str, name: str, tensor: Tensor) -> None:
    if overlaps_itself(tensor):
        raise InvalidArgumentError(
            op,
            f"{name} must not be expanded, or overlap itself in any other way: got shape {list(tensor.shape)} with "
            f"strides {list(tensor.stride())}. Pass {name}.clone()",
        )
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise InvalidArgumentError(
            op, f"{name} is an inference tensor, which only inference mode may write; pass {name}.clone()"
        )


def needs_grad(tensors: Iterable[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def check_out(op: str, out: Tensor, shape: Sequence[int], device: torch.device, may_resize: bool) -> None:
    if out.device != device:
        raise InvalidArgumentError(op, f"out must be on the input's device, {device}, got {out.device}")
    if out.layout is not torch.strided:
        raise InvalidArgumentError(op, f"out must be a dense tensor, got the layout {out.layout}")
    check_writable(op, "out", out)
    if list(out.shape) != list(shape) and not (may_resize and out.numel() == 0):
        raise InvalidArgumentError(op, f"out must have shape {list(shape)} or no elements, got shape {list(out.shape)}")


def write_out(
    op: str,
    dispatch_keys: DispatchKeys,
    out: Tensor,
    shape: Sequence[int],
    inputs: Sequence[Tensor],
    write: Callable[[Tensor], None],
) -> Tensor:
    """Has `write` fill `out`, after `check_out`. It is resized only once nothing can be refused any more."""
    resizes = list(out.shape) != list(shape)
    if not (resizes or out.is_conj() or out.is_neg()):
        write(out)
        torch.autograd.graph.increment_version(out)
        return out
    if resizes and is_eager(dispatch_keys):
        check_apart(op, out, inputs, shape)
        storage = out.untyped_storage()
        needed = (out.storage_offset() + torch.Size(shape).numel()) * out.itemsize
        if storage.nbytes() < needed and not storage.resizable():
            raise InvalidArgumentError(op, f"out must have shape {list(shape)}, because its storage cannot grow")
    result = torch.empty(shape, dtype=out.dtype, device=out.device)
    write(result)
    return (out.resize_(shape) if resizes else out).copy_(result)


def has_derivative(tensor: Tensor) -> bool:
    """In either mode of autograd."""
    return needs_grad([tensor]) or has_tangent(tensor)


def check_no_derivatives(op: str, tensors: Sequence[Tensor]) -> None:
    if any(map(has_derivative, tensors)):
        raise InvalidArgumentError(op, "out= has no derivatives, but an argument requires grad; leave out= off")
