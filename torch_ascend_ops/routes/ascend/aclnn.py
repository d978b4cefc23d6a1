"""Launches aclnn operators in step with torch_npu. No other module imports torch_npu, and this one only lazily."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _aclnn
from ...core.formats import ND
from ...errors import AclnnCallError
from . import cann

# Shape, strides, offset, dtype, format, elements of storage, and the storage's address.
Descriptor = tuple[Sequence[int], Sequence[int], int, int, int, int, int]

_DTYPE_CODES = {
    torch.float32: 0, torch.float16: 1, torch.int8: 2, torch.int32: 3, torch.uint8: 4, torch.int16: 6,
    torch.uint16: 7, torch.uint32: 8, torch.int64: 9, torch.uint64: 10, torch.float64: 11, torch.bool: 12,
    torch.complex64: 16, torch.complex128: 17, torch.bfloat16: 27,
}  # fmt: skip
_INT64 = _DTYPE_CODES[torch.int64]
_FORMAT_BY_RANK = {3: 47, 4: 0, 5: 30}  # NCL, NCHW and NCDHW, as torch_npu labels them


@functools.cache
def torch_npu_core() -> Any:
    import torch_npu

    torch_npu.npu.init()
    return torch_npu._C


def describe(tensor: Tensor) -> Descriptor:
    """A view of its whole storage, as torch_npu describes a tensor."""
    storage = tensor.untyped_storage()
    shape = tensor.shape
    dtype = tensor.dtype
    return (
        shape,
        tensor.stride(),
        tensor.storage_offset(),
        _DTYPE_CODES[dtype],
        _FORMAT_BY_RANK.get(len(shape), ND),
        storage.nbytes() // dtype.itemsize,
        storage.data_ptr(),
    )  # type: ignore[return-value]


def describe_alone(tensor: Tensor) -> Descriptor:
    """A contiguous tensor as if it had a storage to itself, for the kernels that count the storage's elements."""
    numel = tensor.numel()
    return (numel,), (1,), 0, _DTYPE_CODES[tensor.dtype], ND, numel, tensor.data_ptr()


def describe_key(tensor: Tensor) -> Descriptor:
    """`describe_alone`, quicker, for a seed or an offset: one int64."""
    return (1,), (1,), 0, _INT64, ND, 1, tensor.data_ptr()


def _prepare(device: torch.device, workspace_bytes: int) -> tuple[Tensor, int, int]:
    """Allocates a workspace. Gives it, its address, and the stream anew, because allocating can queue work."""
    workspace = torch.empty(workspace_bytes, dtype=torch.uint8, device=device)
    return workspace, workspace.data_ptr(), torch_npu_core()._npu_getCurrentRawStream(device.index)


def launch(op: str, operator: str, device: torch.device, *arguments: Any) -> None:
    """Runs both phases of `operator` on the device's current stream. The caller keeps the described tensors alive."""
    entry_point = cann.entry_point(op, operator)
    npu = torch_npu_core()
    index = device.index
    try:
        # Fetching the stream waits until torch_npu's worker has launched all that is queued on the current device.
        if npu._npu_getDeviceWithoutSet() == index:  # the guard would do nothing, slowly
            entry_point(device, npu._npu_getCurrentRawStream(index), _prepare, arguments)
        else:
            with torch.get_device_module("npu").device(index):
                entry_point(device, npu._npu_getCurrentRawStream(index), _prepare, arguments)
    except _aclnn.CallFailed as failure:
        function, status, text = failure.args
        phase = "phase 2" if function == operator else "phase 1"
        said = text.decode(errors="replace").strip() or "nothing"
        raise AclnnCallError(op, f"{phase} of {operator} failed in {function}. CANN said: {said}", status) from None
