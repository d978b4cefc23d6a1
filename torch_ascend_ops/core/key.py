"""Which numbers a call draws. Only this module reads a seed back, checks an offset or refuses a stale key."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import InvalidArgumentError
from .arguments import INT64_MAX, shown, signed
from .memory import check_storage
from .transfers import download, refuse_capture, refuse_stale, upload

# Each of the seed and the offset may be a tensor or an int. An int is a constant that a graph may record.
KEY_SCHEMA = "Tensor? seed_tensor, SymInt seed, Tensor? offset_tensor, SymInt offset"


def _check_multiple(op: str, name: str, offset: int) -> None:
    if offset % 4:
        raise InvalidArgumentError(
            op,
            f"{name} must be a multiple of 4, got {offset}. An NPU rounds it up, so offset=step would "
            "repeat the noise: use offset=step * offset_increment(numel)",
        )


def _check_total(op: str, total: int) -> None:
    if not 0 <= total <= INT64_MAX:
        fault = "is negative" if total < 0 else "overflows int64"
        raise InvalidArgumentError(op, f"the total offset {fault}: it must be from 0 to 2**63 - 4, got {total}")
    _check_multiple(op, "the total offset", total)


def _read_back(op: str, device: torch.device, **named: Tensor) -> list[list[int]]:
    """Some 1-d tensors, for a call on `device`. Two of one length share their sync."""
    hidden = [tensor for tensor in named.values() if not tensor.is_cpu]
    for name, tensor in named.items():
        if tensor.is_cpu:
            refuse_stale(op, device, name)
    if hidden:
        refuse_capture(op, device, "this route takes seeds as host integers, and reading them back would sync")
    fetched = (each.tolist() for each in download(hidden))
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
        named = {"seed": self.seed_tensor, "offset_tensor": self.offset_tensor}
        return {name: tensor for name, tensor in named.items() if tensor is not None}

    @property
    def is_per_row(self) -> bool:
        """With one row, a seed for each is the same as one for all."""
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

    def check_total(self) -> None:
        _check_total(self.op, self.offset)

    def read_host_values(self, device: torch.device) -> "Key":
        """For a kernel, after `check`: reads and checks all that the host can see.

        The tensors that remain are on `device`, but for a seed for each row, which may be on the CPU.
        """
        for name, tensor in self.tensors.items():
            check_storage(self.op, name, tensor)
        key = self._reading(device, {name: tensor for name, tensor in self.tensors.items() if tensor.is_cpu})
        if key.offset_tensor is None:
            key.check_total()
        else:
            _check_multiple(key.op, "beside an offset tensor on a device, offset", key.offset)
        return key

    def move_to_host(self, device: torch.device) -> "Key":
        """A key that was `seen`, with nothing left on the device. This syncs if something was."""
        key = self._reading(device, {name: tensor for name, tensor in self.tensors.items() if not tensor.is_cpu})
        if self.offset_tensor is not None:
            key.check_total()
        return key

    def advance(self, extra: int) -> "Key":
        return self._replace(offset=self.offset + extra) if extra else self

    def rows(self, chosen: slice) -> "Key":
        """Of a key that was `seen`, and has a seed for each row."""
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

    def _reading(self, device: torch.device, named: dict[str, Tensor]) -> "Key":
        if not named:
            return self
        op, seed_tensor, seed, offset_tensor, offset = self
        for name, values in zip(named, _read_back(op, device, **named)):
            if name != "seed":
                offset_tensor, offset = None, offset + values[0]
            elif len(values) == 1:
                seed_tensor, seed = None, values[0]
            elif not named[name].is_cpu:
                seed_tensor = torch.tensor(values, dtype=torch.int64, device="cpu")
        return Key(op, seed_tensor, seed, offset_tensor, offset)


class RowKeys(NamedTuple):
    """A sampler's keys: row `b` draws with `seeds[b]` at the offset `positions[b] * increment`."""

    op: str
    seeds: Tensor
    positions: Tensor
    increment: int

    @property
    def last_position(self) -> int:
        return INT64_MAX // self.increment

    def rows(self, chosen: slice) -> "RowKeys":
        return self._replace(seeds=self.seeds[chosen], positions=self.positions[chosen])

    def check_positions(self) -> None:
        """Those on the host. A route gives the token -1 for a bad one on a device."""
        last = self.last_position
        for row, position in enumerate(self.positions.tolist() if self.positions.is_cpu else ()):
            if not 0 <= position <= last:
                raise InvalidArgumentError(self.op, f"positions must be from 0 to {last}, got {position} in row {row}")

    def good_rows(self) -> Tensor:
        return (self.positions >= 0) & (self.positions <= self.last_position)

    def move_to_device(self, device: torch.device) -> "RowKeys":
        seeds, positions = (
            upload(self.op, "seeds", self.seeds, device),
            upload(self.op, "positions", self.positions, device),
        )
        return self._replace(seeds=seeds, positions=positions)

    def move_to_host(self, device: torch.device) -> "RowKeys":
        """This syncs once if either is on the device."""
        both = _read_back(self.op, device, seeds=self.seeds, positions=self.positions)
        seeds, positions = torch.tensor(both, dtype=torch.int64, device="cpu")
        return self._replace(seeds=seeds, positions=positions)

    def each(self) -> list[Key]:
        """After `on_host` or `on_device`. The key of a row whose position is out of range is harmless."""
        if self.seeds.is_cpu:
            pairs = zip(self.seeds.tolist(), self.positions.tolist())
            return [Key.of_ints(self.op, seed, position * self.increment % 2**63) for seed, position in pairs]
        offsets = self.positions * self.increment
        return [Key(self.op, self.seeds[b : b + 1], 0, offsets[b : b + 1], 0) for b in range(len(offsets))]
