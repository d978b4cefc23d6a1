"""aten's random ops in terms of ours. A family is all the overloads of an op, and its in-place and `_like` forms."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...core import _torch, sharding
from ...core.arguments import INT64_MAX
from ...core.transfers import CPU
from ...definition.bounds import check_finite, check_std
from ...definition.distributions import BERNOULLI, INTEGER_DTYPES
from ...definition.stream import DTYPES
from ...ops.contract import MAX_RANK
from ...ops.draws.exponential import stateless_exponential_
from ...ops.draws.functions import stateless_bernoulli_, stateless_normal_, stateless_randint_, stateless_uniform_
from ...ops.draws.randperm import stateless_randperm
from ...ops.sampling.multinomial import multinomial
from .call import OP, Call


def _fill(x: Tensor, dtypes: Sequence[torch.dtype], fill: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """Goes through a tensor of `dtypes[0]`, or a flat one, if `fill` does not take `x`."""
    if x.dtype in dtypes and x.dim() <= MAX_RANK:
        return fill(x, *arguments)
    dtype = x.dtype if x.dtype in dtypes else dtypes[0]
    if x.dim() <= MAX_RANK or sharding.is_dtensor(x):
        return x.copy_(fill(torch.empty_like(x, dtype=dtype), *arguments))
    flat = [each.expand(x.shape).flatten() if isinstance(each, Tensor) else each for each in arguments]
    return x.copy_(fill(x.new_empty(x.numel(), dtype=dtype), *flat).view(x.shape))


def _real_parts(call: Call, x: Tensor) -> Tensor:
    if not (x.is_floating_point() or x.is_complex()):
        call.refuse(f"the result must be floating or complex, got {x.dtype}")
    return torch.view_as_real(x) if x.is_complex() else x


def _uniform(call: Call, x: Tensor, seed: int) -> None:
    x, low, high = _real_parts(call, x), call.arguments.get("from", 0.0), call.arguments.get("to", 1.0)
    if x.dtype != torch.float64:
        _fill(x, DTYPES, stateless_uniform_, seed, low, high)
        return
    if not 0 <= high - low < math.inf:
        call.refuse(f"from must not be above to, and their distance must be finite, got {low} and {high}")
    # float32's draws, scaled in float64, which has bounds that float32 lacks.
    _fill(x, DTYPES, stateless_uniform_, seed).mul_(high - low).add_(low).clamp_(max=math.nextafter(high, low))


def _normal(call: Call, x: Tensor, seed: int) -> None:
    mean, std, parts = call.arguments.get("mean", 0.0), call.arguments.get("std", 1.0), _real_parts(call, x)
    share = math.sqrt(0.5) if x.is_complex() else 1.0  # of each part
    if not (isinstance(mean, Tensor) or isinstance(std, Tensor) or parts.dtype == torch.float64):
        _fill(parts, DTYPES, stateless_normal_, seed, mean, std * share)
        return
    if not isinstance(std, Tensor):
        check_finite(OP, torch.float64, std=std)
        check_std(OP, std)
    elif std.is_complex() or (std.is_cpu and not sharding.whole_of((std >= 0).all())):
        call.refuse("std must be real and at least 0 in every element")
    noise = torch.empty_like(x)  # x may be mean or std
    _fill(_real_parts(call, noise), DTYPES, stateless_normal_, seed, 0.0, share)
    if isinstance(mean, Tensor) or isinstance(std, Tensor):
        x.copy_(noise * std + mean)
    else:
        parts.copy_(_real_parts(call, noise).mul_(std).add_(mean))


def _exponential(call: Call, x: Tensor, seed: int) -> None:
    if not x.is_floating_point():
        call.refuse(f"the result must be floating, got {x.dtype}")
    _fill(x, DTYPES, stateless_exponential_, seed, 0, call.arguments["lambd"])


def _bernoulli(call: Call, x: Tensor, seed: int) -> None:
    _fill(x, BERNOULLI.dtypes, stateless_bernoulli_, seed, call.arguments.get("p", call.arguments["self"]))


def _exact_integers(call: Call, dtype: torch.dtype) -> range:
    """Those that `dtype` holds without a gap, as far as int64 goes."""
    if dtype.is_complex:
        call.refuse(f"the result must be real, got {dtype}")
    if dtype.is_floating_point:
        last = round(2 / torch.finfo(dtype).eps)
        return range(-last, last + 1)
    return (
        range(2) if dtype == torch.bool else range(torch.iinfo(dtype).min, min(torch.iinfo(dtype).max, INT64_MAX) + 1)
    )


def _check_exact(call: Call, dtype: torch.dtype, low: int, high: int) -> None:
    exact = _exact_integers(call, dtype)
    if low < exact.start or high > exact.stop:
        call.refuse(f"{dtype} holds every integer only from {exact.start} to {exact.stop - 1}, got {low} to {high - 1}")


def _integers(call: Call, x: Tensor, seed: int) -> None:
    given = call.arguments
    low, high = given.get("low", given.get("from", 0)), given.get("high", given.get("to"))
    high = _exact_integers(call, x.dtype).stop if high is None else int(high)
    if call.op is torch.ops.aten.randint.low_out and (low, high) == (-INT64_MAX - 1, INT64_MAX):
        call.refuse("this is how a graph that inductor compiled seeds its own generator. Run the model eagerly")
    _check_exact(call, x.dtype, low, high)
    _fill(x, INTEGER_DTYPES, stateless_randint_, seed, low, high)


def _permutation(call: Call, x: Tensor, seed: int) -> None:
    _check_exact(call, x.dtype, 0, len(x))
    x.copy_(stateless_randperm(len(x), seed, device=x.device))


_FILLS: dict[str, Callable[[Call, Tensor, int], None]] = {
    "rand": _uniform,
    "uniform": _uniform,
    "randn": _normal,
    "normal": _normal,
    "exponential": _exponential,
    "bernoulli": _bernoulli,
    "randint": _integers,
    "random": _integers,
    "randperm": _permutation,
}
# We have no draws for these, so torch's CPU kernels serve every device.
_ON_HOST = ("cauchy", "geometric", "log_normal", "poisson", "binomial", "_standard_gamma", "_sample_dirichlet")
_OPTIONS = ("dtype", "layout", "device", "pin_memory", "memory_format", "names")


@functools.cache
def _family(op: Any) -> str:
    name = op.name().removeprefix("aten::").partition(".")[0]
    return name.removesuffix("_").removesuffix("_like").removesuffix("_functional")


def serves(op: Any) -> bool:
    return _family(op) in _FILLS or _family(op) in _ON_HOST or _family(op) == "multinomial"


def _given_result(call: Call, shape: Sequence[int]) -> Tensor | None:
    """The argument that the call writes to, if it has one."""
    out = call.arguments.get("out")
    if out is None:
        return call.arguments["self"] if call.op.name().partition(".")[0].endswith("_") else None
    return out if list(out.shape) == list(shape) else out.resize_(shape)


def _result_to_fill(call: Call) -> Tensor:
    given = call.arguments
    options = {name: given[name] for name in _OPTIONS if given.get(name) is not None}
    if "size" in given or "n" in given:
        shape = given["size"] if "size" in given else [given["n"]]
        default: dict[str, Any] = {"dtype": torch.int64} if _family(call.op) in ("randint", "randperm") else {}
        x = _given_result(call, shape)
        return torch.empty(shape, **default | options) if x is None else x
    like = given["self"] if "self" in given else _like_mean_and_std(call)
    x = _given_result(call, like.shape)
    if ("self" not in given or _family(call.op) == "bernoulli") and not like.is_contiguous():
        options["memory_format"] = torch.contiguous_format  # as in torch
    return torch.empty_like(like, **options) if x is None else x


def _like_mean_and_std(call: Call) -> Tensor:
    tensors = [call.arguments[name] for name in ("mean", "std") if isinstance(call.arguments[name], Tensor)]
    return tensors[0].expand(torch.broadcast_shapes(*(tensor.shape for tensor in tensors)))


def _multinomial(call: Call) -> Tensor:
    given, probs = call.arguments, call.arguments["self"]
    if given.get("out") is not None and given["out"].dtype != torch.int64:
        call.refuse(f"out must be int64, got {given['out'].dtype}")
    if probs.dtype == torch.float64 and probs.numel():  # into float32's range, with the signs of a bad row kept
        probs = (probs / probs.abs().amax(-1, keepdim=True)).float()
    return multinomial(probs, given["num_samples"], call.seed(probs.device), replacement=given["replacement"])


def _on_host(call: Call) -> Tensor:
    if any(map(sharding.is_dtensor, call.tensors)):
        call.refuse("it is not served for DTensors. Draw a whole plain tensor, and distribute that")
    given, device = call.arguments | {"generator": call.generator(call.tensors[0].device)}, call.tensors[0].device
    for name, value in given.items():
        if isinstance(value, Tensor):  # torch's CPU kernels draw in the order of memory
            given[name] = value.to(CPU, memory_format=torch.contiguous_format, copy=True)
    return call.op.redispatch(_torch.cpu_keys(), **given).to(device)


@torch.no_grad()
def serve(call: Call) -> Tensor:
    """This runs below autograd, which has its own rules for these ops."""
    family = _family(call.op)
    if any(tensor.layout is not torch.strided or tensor.is_nested for tensor in call.tensors):
        call.refuse("its tensors must be dense, not sparse or nested")
    if family not in _FILLS:
        values = _multinomial(call) if family == "multinomial" else _on_host(call)
        x = _given_result(call, values.shape)
        return values if x is None else x.copy_(values)
    x = _result_to_fill(call)
    if not x.is_meta:
        _FILLS[family](call, x, call.seed(x.device))
    return x
