"""The random ops that we serve: for each, the function that finds or makes its result and draws into it."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...core import _torch, sharding
from ...core.transfers import CPU
from . import multinomial, seeds
from .call import Call, TorchOp
from .fills import FILLS

Server = Callable[[Call], Tensor | None]

# We have no draws for these families, so torch's CPU kernels serve every device.
_ON_HOST = ("cauchy", "geometric", "log_normal", "poisson", "binomial", "_standard_gamma", "_sample_dirichlet")


def server_of(op: TorchOp) -> Server | None:
    """None for an op that we do not serve."""
    if op.overload.namespace not in ("aten", "ascend_portable"):
        return None
    if op.family == "multinomial":
        return functools.partial(_serve_by_copy, multinomial.draw_indices)
    if op.family in _ON_HOST:
        return functools.partial(_serve_by_copy, _draw_on_host)
    if op.family not in FILLS:
        return None
    fill = FILLS[op.family]
    find_result = _result_finder(op)
    returns_result = op.family != "trunc_normal"

    def serve_fill(call: Call) -> Tensor | None:
        x = find_result(call)
        if not x.is_meta:
            fill(call, x, seeds.take_seed(call, x))
        return x if returns_result else None

    return serve_fill


def _result_finder(op: TorchOp) -> Callable[[Call], Tensor]:
    if op.is_in_place:
        return lambda call: call.args[0]
    return _result_of_size if "size" in op.arguments or "n" in op.arguments else _result_like_an_argument


def _resize(out: Tensor, shape: Sequence[int]) -> Tensor:
    return out if list(out.shape) == list(shape) else out.resize_(shape)


def _tensor_options(call: Call) -> dict[str, Any]:
    """The dtype, device and so on: all of a fill's keywords but its generator."""
    if "generator" not in call.kwargs:
        return call.kwargs
    return {name: value for name, value in call.kwargs.items() if name != "generator"}


def _result_of_size(call: Call) -> Tensor:
    shape = call.args if call.op.family == "randperm" else call.args[-1]
    if "out" in call.kwargs:
        return _resize(call.kwargs["out"], shape)
    options = _tensor_options(call)
    if call.op.family in ("randint", "randperm") and options.get("dtype") is None:
        options = options | {"dtype": torch.int64}
    return torch.empty(shape, **options)


def _result_like_an_argument(call: Call) -> Tensor:
    like = call.get("self")
    # As in torch, these two are contiguous whatever their arguments' strides.
    is_contiguous = like is None or call.op.family == "bernoulli"
    if like is None:  # `normal`, with a tensor as its mean or its std
        tensors = [each for each in call.args if isinstance(each, Tensor)]
        like = tensors[0].expand(torch.broadcast_shapes(*(each.shape for each in tensors)))
    if "out" in call.kwargs:
        return _resize(call.kwargs["out"], like.shape)
    if is_contiguous and not like.is_contiguous():
        return torch.empty_like(like, memory_format=torch.contiguous_format)
    return torch.empty_like(like, **_tensor_options(call))


def _serve_by_copy(draw: Callable[[Call], Tensor], call: Call) -> Tensor:
    """`draw` returns a new tensor."""
    values = draw(call)
    if "out" in call.kwargs:
        return _resize(call.kwargs["out"], values.shape).copy_(values)
    return call.args[0].copy_(values) if call.op.is_in_place else values


def _draw_on_host(call: Call) -> Tensor:
    if any(map(sharding.is_dtensor, call.tensors)):
        call.op.refuse("it is not served for DTensors. Draw a whole plain tensor, and distribute that")
    x = call.tensors[0]

    def draw(generator: torch.Generator) -> Tensor:
        arguments = {name: call.get(name) for name in call.op.arguments} | {"generator": generator}
        for name, value in arguments.items():
            if isinstance(value, Tensor):  # torch's CPU kernels draw in the order of memory
                arguments[name] = value.to(CPU, memory_format=torch.contiguous_format, copy=True)
        return _torch.cpu_kernel(call.op.overload)(**arguments)

    return seeds.run_on_host(call, x, draw).to(x.device)
