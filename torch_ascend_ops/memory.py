"""Where a tensor's elements lie: whether its storage holds them all, and whether they meet each other or others."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from .errors import InvalidArgumentError


def _span(shape: Sequence[int], strides: Sequence[int]) -> int:
    """From the first element to just past the last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))


def check_storage(op: str, name: str, tensor: Tensor) -> None:
    """FSDP, for one, frees the storage of tensors that keep their shape."""
    if count := tensor.numel():
        span = count if tensor.is_contiguous() else _span(tensor.shape, tensor.stride())
        needed, held = (tensor.storage_offset() + span) * tensor.itemsize, tensor.untyped_storage().nbytes()
        if held < needed:
            raise InvalidArgumentError(
                op, f"{name} needs {needed} bytes, but its storage has been freed or shrunk to {held}"
            )


def _cells(shape: Sequence[int], strides: Sequence[int]) -> int:
    """A bit for each place that an element takes."""
    cells = 1
    for stride, size in sorted(zip(strides, shape)):
        done = 1
        while done < size:
            more = min(done, size - done)
            cells |= cells << more * stride
            done += more
    return cells


def overlaps_itself(tensor: Tensor) -> bool:
    if tensor.is_contiguous():
        return False
    dims = [(stride, size) for size, stride in zip(tensor.shape, tensor.stride()) if size > 1]
    # A dim that steps over all the others together cannot make elements meet. In most views, each does in turn.
    while outer := [
        i for i, (stride, _) in enumerate(dims) if stride > sum((n - 1) * step for step, n in dims[:i] + dims[i + 1 :])
    ]:
        del dims[outer[0]]
    shape, strides = [int(size) for _, size in dims], [int(stride) for stride, _ in dims]
    count = math.prod(shape)
    return count > _span(shape, strides) or _cells(shape, strides).bit_count() < count


class Region(NamedTuple):
    """The bytes of a view. Only a kernel, or an eager call, can know them."""

    address: int
    shape: Sequence[int]
    strides: Sequence[int]  # in bytes
    itemsize: int

    @classmethod
    def of(cls, tensor: Tensor) -> "Region":
        size = tensor.itemsize
        address = tensor.untyped_storage().data_ptr() + int(tensor.storage_offset()) * size
        return cls(address, tensor.shape, [stride * size for stride in tensor.stride()], size)

    def resized(self, shape: Sequence[int]) -> "Region":
        return self._replace(shape=[math.prod(shape)], strides=[self.itemsize])

    @property
    def end(self) -> int:
        return self.address + _span(self.shape, self.strides) - 1 + self.itemsize

    def meets(self, other: "Region") -> bool:
        if 0 in self.shape or 0 in other.shape or self.end <= other.address or other.end <= self.address:
            return False
        # Views can interleave and still not meet, as two columns do.
        origin, cell = (
            min(self.address, other.address),
            math.gcd(self.itemsize, other.itemsize, self.address - other.address),
        )
        first, second = (
            _cells([*each.shape, each.itemsize // cell], [*(stride // cell for stride in each.strides), 1])
            << (each.address - origin) // cell
            for each in (self, other)
        )
        return bool(first & second)


def check_apart(op: str, out: Tensor, inputs: Sequence[Tensor], shape: Sequence[int] | None = None) -> None:
    """With `shape`, for `out` as it will be once it is resized."""
    storage = out.untyped_storage()
    begin, end = storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    for i, tensor in enumerate(inputs):
        theirs = tensor.untyped_storage()
        if theirs.data_ptr() < end and begin < theirs.data_ptr() + theirs.nbytes():
            written = Region.of(out) if shape is None else Region.of(out).resized(shape)
            if written.meets(Region.of(tensor)):
                raise InvalidArgumentError(op, f"out must not overlap an input, but it shares memory with input {i}")
