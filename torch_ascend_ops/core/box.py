"""The elements that one shard holds, as row-major indices of the whole tensor."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple


class Box(NamedTuple):
    """Local element `(i, j, ...)` is global element `first + i * strides[0] + j * strides[1] + ...`.

    The last stride is 1. csrc/cpu/box.h is the native counterpart.
    """

    first: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def run(cls, first: int, count: int) -> "Box":
        """`count` neighbours, from the element `first` on."""
        return cls(first, (count,), (1,))

    @classmethod
    def within(cls, whole: Sequence[int], starts: Sequence[int], shape: Sequence[int]) -> "Box":
        """The block of `shape` at `starts` in a tensor of shape `whole`, with as few dims as will do."""
        first = 0
        sizes = [1]
        strides = [1]
        stride = 1
        for extent, start, size in zip(reversed(whole), reversed(starts), reversed(shape)):
            first += start * stride
            if stride == sizes[0] * strides[0]:  # the dims after this one leave no gap, so it joins them
                sizes[0] *= size
            elif size != 1:
                sizes.insert(0, size)
                strides.insert(0, stride)
            stride *= extent
        return cls(first, tuple(sizes), tuple(strides))

    @property
    def numel(self) -> int:
        return math.prod(self.sizes)

    @property
    def end(self) -> int:
        """One past the last global index."""
        return self.global_index(self.numel - 1) + 1

    def global_index(self, local: Any) -> Any:
        """The index in the whole tensor of the box's element `local`: an int, or a tensor of them."""
        index = self.first
        for size, stride in zip(self.sizes[:0:-1], self.strides[:0:-1]):
            outer = local // size
            index = index + (local - outer * size) * stride  # torch_npu's % gives a spurious warning
            local = outer
        return index + local * self.strides[0]

    def count_before(self, index: int) -> int:
        """How many of the box's elements have a global index below `index`."""
        rest = max(index - self.first, 0)
        before = 0
        inner_count = self.numel
        for size, stride in zip(self.sizes, self.strides):
            step, rest = divmod(rest, stride)
            if step >= size:
                return before + inner_count
            inner_count //= size
            before += step * inner_count
        return before

    def split_first_dim(self) -> Iterator["Box"]:
        """A box for each index of dim 0."""
        for step in range(self.sizes[0]):
            yield Box(self.first + step * self.strides[0], self.sizes[1:], self.strides[1:])

    def parts(self, begin: int, end: int) -> Iterator[tuple[int, "Box"]]:
        """Local elements `begin` to `end` as a few boxes, each with its first local index."""
        while begin < end:
            # Find the outermost dim along which a whole step starts at `begin` and fits.
            dim = 0
            step_size = self.numel // self.sizes[0]
            while begin % step_size or begin + step_size > end:
                dim += 1
                step_size //= self.sizes[dim]
            left_in_dim = self.sizes[dim] - begin // step_size % self.sizes[dim]
            steps = min((end - begin) // step_size, left_in_dim)
            yield begin, Box(self.global_index(begin), (steps, *self.sizes[dim + 1 :]), self.strides[dim:])
            begin += steps * step_size


class Shard(NamedTuple):
    """A box that is not empty, in a tensor of `total` elements."""

    box: Box
    total: int

    @classmethod
    def whole(cls, numel: int) -> "Shard":
        return cls(Box.run(0, numel), numel)
