"""stateless_exponential_ and stateless_exponential."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, SupportsFloat, SupportsIndex

import torch
from torch import Tensor

from .. import checks, sharding
from ..arguments import IntOrTensor, as_bits, as_float, as_int, as_ints, as_traced, check_tensor, shown
from ..backends import aclnn, npu_fill
from ..backends.fill import fill
from ..backends.npu_fill import OP
from ..box import Box, Shard
from ..errors import InvalidArgumentError
from ..library import LIBRARY, Keys, composite, in_forward_ad, is_eager, kernel, returns_nothing
from ..stream import DTYPES, Stream, check_offset
from .contract import MAX_RANK, check_operand, check_writable, needs_grad
from .info import OpInfo, Route, route

# Each of the seed and the offset may be a tensor or an int. An int is a constant that a graph may record.
KEY_SCHEMA = "Tensor? seed_tensor, SymInt seed, Tensor? offset_tensor, SymInt offset"


class Key(NamedTuple):
    """`seed` counts only without `seed_tensor`. The two offsets are added."""

    seed_tensor: Tensor | None
    seed: int
    offset_tensor: Tensor | None
    offset: int


def _stream(out: Tensor, seed_tensor: Any, seed: Any, offset_tensor: Any, offset: int, lambd: float) -> Stream:
    """Reads and checks all that the host can see."""
    on_npu = not out.is_cpu and aclnn.is_npu(out.device)
    if on_npu:
        aclnn.check_format(OP, "self", out)
    if seed_tensor is not None:
        seed = seed_tensor
        if seed.is_cpu:
            seed = seed.item()
            if on_npu:
                aclnn.refuse_stale(OP, out.device, "seed")
    if offset_tensor is not None and offset_tensor.is_cpu:
        offset, offset_tensor = offset + offset_tensor.item(), None
        if on_npu:
            aclnn.refuse_stale(OP, out.device, "offset_tensor")
    if offset_tensor is None:
        check_offset(OP, offset)
    return Stream(seed, offset, offset_tensor, lambd)


@kernel(f"_fill_exponential(Tensor(a!) x, {KEY_SCHEMA}, float lambd) -> ()", returns_nothing)
def _fill(self: Tensor, *source: Any) -> None:
    fill(self, _stream(self, *source))


@kernel(f"_fill_shard(Tensor(a!) x, {KEY_SCHEMA}, float lambd, {sharding.LAYOUT_SCHEMA}) -> ()", returns_nothing)
def _fill_shard(self: Tensor, *arguments: Any) -> None:
    stream, layout = _stream(self, *arguments[:5]), sharding.Layout(*arguments[5:])
    starts = layout.starts(OP, self.shape)
    if self.numel():
        fill(self, stream, Shard(Box.within(layout.whole, starts, self.shape), math.prod(layout.whole)))


@torch.library.register_vmap(_fill.op, lib=LIBRARY)
def _fill_batched(info: Any, in_dims: tuple[int | None, ...], *arguments: Any) -> tuple[None, None]:
    if in_dims[0] is None:
        raise InvalidArgumentError(
            OP, "under vmap, self must be batched if seed or offset_tensor is; use stateless_exponential"
        )
    for i in range(info.batch_size):
        _fill.op(*(each if dim is None else each.select(dim, i) for each, dim in zip(arguments, in_dims)))
    return None, None


def _check_key_tensor(op: str, name: str, tensor: Tensor, out: Tensor) -> None:
    if tensor.dtype is not torch.int64 or tensor.shape != (1,):
        raise InvalidArgumentError(op, f"{name} must be an int64 tensor of shape [1], got {shown(tensor)}")
    if not tensor.is_cpu and tensor.device != out.device:
        raise InvalidArgumentError(
            op, f"{name} must be on the CPU or on the device of self, {out.device}, got {tensor.device}"
        )


def _write(self: Tensor, *source: Any) -> None:
    source = tuple(map(sharding.whole_of, source))
    if sharding.is_dtensor(self):
        _fill_shard.op(sharding.local_of(self), *source, *sharding.layout_of(OP, "self", self))
    elif self.is_neg():
        plain = torch.empty_like(self)
        _fill.op(plain, *source)
        self.copy_(plain)
    else:
        _fill.op(self, *source)


def _write_with_derivatives(op: str, self: Tensor, *source: Any) -> None:
    base = self if self._base is None else self._base
    if needs_grad([self]) and (self.is_leaf or (base.is_leaf and base.requires_grad)):
        raise InvalidArgumentError(op, "self must not be a leaf that requires grad, or a view of one; use no_grad()")
    # An empty fill comes first, so that a bad offset or placement raises while `self` is whole.
    if sharding.is_dtensor(self):
        sharding.layout_of(op, "self", self)
    _write((sharding.local_of(self) if sharding.is_dtensor(self) else self).new_empty(0), *source)
    # zero_ tells autograd that the old values no longer matter.
    _write(self.zero_().detach(), *source)


def fill_checked(
    op: str,
    keys: Keys,
    self: Tensor,
    seed_tensor: Tensor | None,
    seed: int,
    offset_tensor: Tensor | None,
    offset: int,
    lambd: float,
) -> Tensor:
    check_operand(op, "self", self, DTYPES)
    if not lambd > 2.0**-150:  # NaN fails too
        raise InvalidArgumentError(op, f"lambd must be positive, in float32 too (above 7.0e-46), got {lambd}")
    if seed_tensor is not None:
        _check_key_tensor(op, "seed", seed_tensor, self)
    if offset_tensor is not None:
        _check_key_tensor(op, "offset_tensor", offset_tensor, self)
    check_writable(op, "self", self)

    # A transform hides whether the tensor beneath it needs a gradient.
    eager = is_eager(keys)
    transformed = not eager and torch._C._are_functorch_transforms_active()
    if (self.requires_grad and torch.is_grad_enabled()) or transformed or in_forward_ad():
        _write_with_derivatives(op, self, seed_tensor, seed, offset_tensor, offset, lambd)
    elif eager:
        fill(self, _stream(self, seed_tensor, seed, offset_tensor, offset, lambd))
    else:
        _write(self, seed_tensor, seed, offset_tensor, offset, lambd)
    torch._C._increment_version((self,))
    return self


def new_result(op: str, size: Sequence[int], dtype: torch.dtype | None, device: Any, key: Key) -> Tensor:
    """An empty tensor, which vmap batches wherever it batches the seed or the offset."""
    if len(size) > MAX_RANK:
        checks.check_rank(size, 0, MAX_RANK, op=op, name="size")
    if any(extent < 0 for extent in size):
        raise InvalidArgumentError(op, f"size must not be negative, got {list(size)}")
    dtype = torch.get_default_dtype() if dtype is None else dtype
    if not isinstance(dtype, torch.dtype):
        raise InvalidArgumentError(op, f"dtype must be a torch.dtype, such as torch.float32, got {shown(dtype)}")
    if dtype not in DTYPES:
        checks.check_dtype(dtype, DTYPES, op=op, name="the result")
    if not torch._C._are_functorch_transforms_active():
        return torch.empty(size, dtype=dtype, device=device)
    template = torch.zeros(1, device="cpu")
    for tensor in (key.seed_tensor, key.offset_tensor):
        if tensor is not None:
            template = template + tensor.new_zeros(1, device="cpu")
    return template.new_empty(size, dtype=dtype, device=torch.get_default_device() if device is None else device)


@composite(
    "stateless_exponential_(Tensor(a!) self, Tensor seed, Tensor offset_tensor, SymInt offset=0, float lambd=1.0) "
    "-> Tensor(a!)"
)
def _in_place(
    keys: Keys, self: Tensor, seed: Tensor, offset_tensor: Tensor, offset: int = 0, lambd: float = 1.0
) -> Tensor:
    return fill_checked(OP, keys, self, seed, 0, offset_tensor, offset, lambd)


@composite(
    "stateless_exponential(SymInt[] size, Tensor seed, Tensor offset_tensor, SymInt offset=0, float lambd=1.0, *, "
    "ScalarType? dtype=None) -> Tensor"
)
def _functional(
    keys: Keys,
    size: list[int],
    seed: Tensor,
    offset_tensor: Tensor,
    offset: int = 0,
    lambd: float = 1.0,
    *,
    dtype: torch.dtype | None = None,
) -> Tensor:
    op, key = "stateless_exponential", Key(seed, 0, offset_tensor, offset)
    return fill_checked(op, keys, new_result(op, size, dtype, _device_of(key), key), *key, lambd)


@composite(f"_exponential_(Tensor(a!) self, {KEY_SCHEMA}, float lambd) -> Tensor(a!)")
def _in_place_from_key(keys: Keys, self: Tensor, *source: Any) -> Tensor:
    return fill_checked(OP, keys, self, *source)


def _device_of(key: Key) -> torch.device | None:
    tensors = [tensor for tensor in (key.seed_tensor, key.offset_tensor) if tensor is not None]
    accelerators = [tensor.device for tensor in tensors if not tensor.is_cpu]
    return accelerators[0] if accelerators else tensors[0].device if tensors else None


def _one_element(op: str, name: str, tensor: Tensor) -> Tensor:
    if tensor.numel() != 1 or tensor.dtype not in (torch.int64, torch.uint64):
        raise InvalidArgumentError(op, f"{name} must be an int or an int64 tensor of one element, got {shown(tensor)}")
    return (tensor if tensor.dtype == torch.int64 else tensor.view(torch.int64)).reshape(1)


def as_key(op: str, seed: IntOrTensor, offset: IntOrTensor) -> Key:
    seed, offset = as_traced(seed), as_traced(offset)
    if isinstance(seed, Tensor):
        seed_tensor, bits = _one_element(op, "seed", seed), 0
    else:
        seed_tensor, bits = None, as_bits(op, "seed", seed)
    if isinstance(offset, Tensor):
        return Key(seed_tensor, bits, _one_element(op, "offset", offset), 0)
    number = as_int(op, "offset", offset)
    if not torch.compiler.is_compiling():  # the kernel checks too, but cannot name `op`
        check_offset(op, number)
    return Key(seed_tensor, bits, None, number)


def stateless_exponential_(x: Tensor, seed: IntOrTensor, offset: IntOrTensor = 0, lambd: SupportsFloat = 1.0) -> Tensor:
    """Fills `x` with exponential noise of rate `lambd` that depends only on `seed` and `offset`, and returns `x`.

    Each of the two is an int or an int64 tensor of one element. Step `offset` by `offset_increment(x.numel())`.
    """
    check_tensor(OP, "x", x)
    return _in_place_from_key(x, *as_key(OP, seed, offset), as_float(OP, "lambd", lambd))


def stateless_exponential(
    size: SupportsIndex | Sequence[SupportsIndex],
    seed: IntOrTensor,
    offset: IntOrTensor = 0,
    lambd: SupportsFloat = 1.0,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
) -> Tensor:
    """`stateless_exponential_` on a new tensor. By default it is where a tensor seed or offset is."""
    op = "stateless_exponential"
    key, rate = as_key(op, seed, offset), as_float(op, "lambd", lambd)
    out = new_result(op, as_ints(op, "size", size), dtype, _device_of(key) if device is None else device, key)
    return _in_place_from_key(out, *key, rate)


def _samples(device: torch.device) -> Iterator[tuple[Any, ...]]:
    def state(value: int) -> Tensor:
        return torch.tensor([value]).to(device)

    yield torch.empty(8, device=device), state(0), state(0)
    yield torch.empty((), device=device), state(-1), state(4)
    yield torch.empty(0, 3, device=device), state(1), state(0)
    yield torch.empty(7, 33, dtype=torch.float16, device=device), state(2**63 - 1), state(8), 4, 0.3
    yield torch.empty(3, 5, 7, dtype=torch.bfloat16, device=device), state(3), state(2**34), 0, 2.0
    yield torch.empty(6, 10, device=device).t(), state(4), state(0), 0, 0.7
    yield torch.empty(5, 130_001, device=device), state(5), state(2**34 - 4)


def _route() -> Route:
    operator = npu_fill.operator()
    if operator is None:
        return route("fill on the host, then copy", syncs="yes", capturable="no")
    if operator == npu_fill.HOST_SEEDS:
        return route(
            operator, syncs="if the seed or offset is on the device", capturable="only with int seed and offset"
        )
    return route(operator)


INFO = OpInfo(
    OP, _in_place, _samples, lambda chip: DTYPES, (npu_fill.TENSOR_SEEDS, npu_fill.HOST_SEEDS), _route, draws_noise=True
)
