"""Rules that several ops share."""

from collections.abc import Collection, Iterable, Sequence

import torch
from torch import Tensor

from .. import checks
from ..backends import aclnn, cann
from ..backends.choice import is_native
from ..chips import Chip, target_chip
from ..errors import InvalidArgumentError
from ..library import in_forward_ad

MAX_RANK = 8


def uses_cann(tensor: Tensor) -> bool:
    return not tensor.is_cpu and aclnn.is_npu(tensor.device) and is_native()


def dtypes_on(chip: Chip, dtypes: frozenset[torch.dtype]) -> frozenset[torch.dtype]:
    """bfloat16 arrived with the A2."""
    return checks.dtypes_for_arch(dtypes, dtypes, older=dtypes - {torch.bfloat16}, arch=chip.arch)


def check_chip_dtypes(
    op: str, name: str, tensor: Tensor, found: Collection[torch.dtype], dtypes: frozenset[torch.dtype]
) -> None:
    """The chip, which is the NPU that holds `tensor` or else the target, supports the `found` dtypes."""
    if torch.bfloat16 in found:
        chip = cann.chip(op) if uses_cann(tensor) else target_chip()
        checks.check_dtype(torch.bfloat16, dtypes_on(chip, dtypes), op=op, name=f"on the chip {chip.family}, {name}")


def check_operand(op: str, name: str, tensor: Tensor, dtypes: Collection[torch.dtype]) -> None:
    if tensor.dtype not in dtypes:
        checks.check_dtype(tensor, dtypes, op=op, name=name)
    if tensor.layout is not torch.strided:
        raise InvalidArgumentError(op, f"{name} must be a dense tensor, got the layout {tensor.layout}")
    if tensor.dim() > MAX_RANK:
        checks.check_rank(tensor, 0, MAX_RANK, op=op, name=name)


def check_writable(op: str, name: str, tensor: Tensor) -> None:
    if not tensor.is_contiguous() and any(step == 0 and size > 1 for size, step in zip(tensor.shape, tensor.stride())):
        raise InvalidArgumentError(
            op,
            f"{name} must not be expanded, as its elements would overlap: got shape {list(tensor.shape)} with "
            f"strides {list(tensor.stride())}. Pass {name}.clone()",
        )
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise InvalidArgumentError(
            op, f"{name} is an inference tensor, which only inference mode may write; pass {name}.clone()"
        )


def needs_grad(tensors: Iterable[Tensor]) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


def prepare_out(op: str, out: Tensor, shape: Sequence[int], device: torch.device) -> None:
    """Checks `out`, and resizes it if it has no elements. Call it after every other check."""
    if out.device != device:
        raise InvalidArgumentError(op, f"out must be on the input's device, {device}, got {out.device}")
    if out.layout is not torch.strided:
        raise InvalidArgumentError(op, f"out must be a dense tensor, got the layout {out.layout}")
    check_writable(op, "out", out)
    if list(out.shape) != list(shape):
        if out.numel():
            raise InvalidArgumentError(
                op, f"out must have shape {list(shape)} or no elements, got shape {list(out.shape)}"
            )
        out.resize_(shape)


def check_no_derivatives(op: str, tensors: Sequence[Tensor]) -> None:
    unpack = torch.autograd.forward_ad.unpack_dual
    if needs_grad(tensors) or (in_forward_ad() and any(unpack(tensor).tangent is not None for tensor in tensors)):
        raise InvalidArgumentError(op, "out= has no derivatives, but an argument requires grad; leave out= off")


def _byte_range(tensor: Tensor) -> range:
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride()))
    return range(tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize)


def _share_bytes(a: Tensor, b: Tensor) -> bool:
    first, second = _byte_range(a), _byte_range(b)
    if first.stop <= second.start or second.stop <= first.start:
        return False
    if a.is_contiguous() and b.is_contiguous():
        return True
    # Views can interleave and still not meet, as two columns do. Mark one's cells, and look for them in the other.
    origin, cell = min(first.start, second.start), min(a.itemsize, b.itemsize)
    marks = torch.zeros((max(first.stop, second.stop) - origin) // cell + 1, dtype=torch.bool, device="cpu")

    def cells_of(tensor: Tensor) -> Tensor:
        width = tensor.itemsize // cell
        strides = [step * width for step in tensor.stride()]
        return marks.as_strided((*tensor.shape, width), (*strides, 1), (tensor.data_ptr() - origin) // cell)

    cells_of(a).fill_(True)
    return bool(cells_of(b).any())


def check_apart(op: str, out: Tensor, inputs: Sequence[Tensor]) -> None:
    """Only a kernel can call this, because it needs addresses."""
    storage = out.untyped_storage()
    begin, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    for i, tensor in enumerate(inputs):
        theirs = tensor.untyped_storage()
        near = theirs.data_ptr() < end and begin < theirs.data_ptr() + theirs.nbytes()
        if near and out.numel() and tensor.numel() and _share_bytes(out, tensor):
            raise InvalidArgumentError(op, f"out must not overlap an input, but it shares memory with input {i}")
