"""A key says which numbers a call draws: a seed, or one for each row, and an offset.

Only this module reads a seed back or checks an offset.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import InvalidArgumentError
from .arguments import INT64_MAX, shown, signed
from .memory import check_storage
from .transfers import CPU, download, refuse_capture, refuse_stale

# Each of the seed and the offset may be a tensor or an int. An int is a constant that a graph may record.
KEY_SCHEMA = "Tensor? seed_tensor, SymInt seed, Tensor? offset_tensor, SymInt offset"


def _check_multiple(op: str, name: str, offset: int) -> None:
    if offset % 4:
        raise InvalidArgumentError(
            op,
            f"{name} must be a multiple of 4, got {offset}. An NPU rounds it up, so offset=step would "
            "repeat the noise: use offset=step * offset_increment(numel)",
        )


def read_back(op: str, device: torch.device, **named: Tensor) -> list[list[int]]:
    """The values of some 1-d tensors, for a call on `device`. All that are on the device share one sync."""
    on_device = [tensor for tensor in named.values() if not tensor.is_cpu]
    for name, tensor in named.items():
        if tensor.is_cpu:
            refuse_stale(op, device, name)
    if on_device:
        refuse_capture(op, device, "this route takes seeds as host integers, and reading them back would sync")
    fetched = (each.tolist() for each in download(on_device))
    return [tensor.tolist() if tensor.is_cpu else next(fetched) for tensor in named.values()]


class Key(NamedTuple):
    """`seed` counts only without `seed_tensor`, and the two offsets are added. `op` is the caller, for errors."""

    op: str
    seed_tensor: Tensor | None
    seed: int
    offset_tensor: Tensor | None
    offset: int

    @classmethod
    def of_ints(cls, op: str, seed: int, offset: int = 0) -> "Key":
        return cls(op, None, signed(seed), None, offset)

    def fields(self) -> tuple[Tensor | None, int, Tensor | None, int]:
        """In the terms of KEY_SCHEMA."""
        return self.seed_tensor, self.seed, self.offset_tensor, self.offset

    @property
    def tensors(self) -> dict[str, Tensor]:
        """By the names that errors give them."""
        named = {"seed": self.seed_tensor, "offset_tensor": self.offset_tensor}
        return {name: tensor for name, tensor in named.items() if tensor is not None}

    @property
    def seed_or_tensor(self) -> int | Tensor:
        return self.seed if self.seed_tensor is None else self.seed_tensor

    @property
    def is_per_row(self) -> bool:
        """Whether it has a seed for each row. With one row, that is the same as one seed for all."""
        return self.seed_tensor is not None and self.seed_tensor.shape[0] != 1

    def check(self, device: torch.device, shape: Sequence[int]) -> None:
        """For a tensor of `shape`. It looks at metadata alone, so a tracer can run it."""
        for name, tensor in self.tensors.items():
            rows = shape[0] if name == "seed" and len(shape) else 1
            is_int64_list = tensor.dtype is torch.int64 and tensor.layout is torch.strided and tensor.dim() == 1
            if not is_int64_list or (tensor.shape[0] != 1 and tensor.shape[0] != rows):
                per_row = f", or [{rows}] for a seed for each row" if rows != 1 else ""
                raise InvalidArgumentError(
                    self.op, f"{name} must be an int64 tensor of shape [1]{per_row}, got {shown(tensor)}"
                )
            if not tensor.is_cpu and tensor.device != device:
                raise InvalidArgumentError(
                    self.op, f"{name} must be on the CPU or on the device of self, {device}, got {tensor.device}"
                )

    def check_storage(self) -> None:
        """For a kernel, before it reads the tensors."""
        for name, tensor in self.tensors.items():
            check_storage(self.op, name, tensor)

    def check_total(self) -> None:
        """Checks `offset`, as the whole offset."""
        if not 0 <= self.offset <= INT64_MAX:
            fault = "is negative" if self.offset < 0 else "overflows int64"
            allowed = "it must be from 0 to 2**63 - 4"
            raise InvalidArgumentError(self.op, f"the total offset {fault}: {allowed}, got {self.offset}")
        _check_multiple(self.op, "the total offset", self.offset)

    def read_host_values(self, device: torch.device) -> "Key":
        """For a kernel on `device`: turns the CPU's tensors into ints, and checks the offset as far as it is known.

        The tensors that remain are on `device`, but for a seed for each row, which may be on the CPU.
        """
        op, seed_tensor, _, offset_tensor, offset = self
        key = self
        if seed_tensor is not None and seed_tensor.is_cpu:
            if device != CPU:
                refuse_stale(op, device, "seed")
            if seed_tensor.numel() == 1:
                key = Key(op, None, seed_tensor.item(), offset_tensor, offset)  # type: ignore[arg-type]
        if offset_tensor is not None and offset_tensor.is_cpu:
            refuse_stale(op, device, "offset_tensor")
            key = Key(op, key.seed_tensor, key.seed, None, offset + offset_tensor.item())  # type: ignore[arg-type]
        if key.offset and key.offset_tensor is None:
            key.check_total()
        elif key.offset:
            _check_multiple(op, "beside an offset tensor on a device, offset", key.offset)
        return key

    def move_to_host(self, device: torch.device) -> "Key":
        """After `read_host_values`: the key with nothing left on `device`. This syncs if something was."""
        if self.seed_tensor is None and self.offset_tensor is None:
            return self
        on_device = {name: tensor for name, tensor in self.tensors.items() if not tensor.is_cpu}
        values = dict(zip(on_device, read_back(self.op, device, **on_device)))
        key = self
        if seeds := values.get("seed"):
            if len(seeds) == 1:
                key = key._replace(seed_tensor=None, seed=seeds[0])
            else:
                key = key._replace(seed_tensor=torch.tensor(seeds, dtype=torch.int64, device=CPU))
        if offsets := values.get("offset_tensor"):
            key = key._replace(offset_tensor=None, offset=key.offset + offsets[0])
            key.check_total()
        return key

    def advance(self, extra_offset: int) -> "Key":
        return self._replace(offset=self.offset + extra_offset) if extra_offset else self

    def rows(self, chosen: slice) -> "Key":
        """After `read_host_values`: the key of some rows, from one that has a seed for each."""
        assert self.seed_tensor is not None
        seeds = self.seed_tensor[chosen]
        if len(seeds) == 1 and seeds.is_cpu:
            return self._replace(seed_tensor=None, seed=int(seeds))
        return self._replace(seed_tensor=seeds)

    def each(self) -> list["Key"]:
        """A key for each row if it has a seed for each, and else itself."""
        if self.seed_tensor is None or not self.is_per_row:
            return [self]
        if self.seed_tensor.is_cpu:
            return [self._replace(seed_tensor=None, seed=seed) for seed in self.seed_tensor.tolist()]
        return [self._replace(seed_tensor=seed) for seed in self.seed_tensor.split(1)]
