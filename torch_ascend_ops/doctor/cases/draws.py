"""The cases of the draws."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...definition.distributions import (
    BERNOULLI,
    BERNOULLI_OF_TENSOR,
    DROPOUT,
    EXPONENTIAL,
    INTEGER_DTYPES,
    NORMAL,
    RANDINT,
    TRUNC_NORMAL,
    UNIFORM,
    Distribution,
    dtypes_of,
)
from ...ops.draws.dropout import stateless_dropout
from ...ops.draws.exponential import stateless_exponential_
from ...ops.draws.fold_in import fold_in
from ...ops.draws.functions import (
    stateless_bernoulli_,
    stateless_normal_,
    stateless_randint_,
    stateless_trunc_normal_,
    stateless_uniform_,
)
from ...ops.draws.randperm import stateless_randperm
from ...routes.jobs import FILLS, Job, Kind
from . import rows
from .case import Call, Case, Samples


def jobs_of(distribution: Distribution) -> tuple[Job, ...]:
    return tuple(Job(kind, distribution.name) for kind in FILLS)


def _exponential_samples(device: torch.device) -> Samples:
    def state(value: int) -> Tensor:
        return torch.tensor([value]).to(device)

    def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(shape, dtype=dtype).to(device)

    yield zeros(8), 0
    yield zeros(), state(-1), state(4)
    yield zeros(0, 3), 1
    yield zeros(7, 33, dtype=torch.float16), state(2**63 - 1), 12, 0.3
    yield zeros(3, 5, 7, dtype=torch.bfloat16), 3, state(2**34), 2.0
    yield zeros(6, 10).t(), 4, 0, 0.7
    yield zeros(3, 1001), torch.arange(3).to(device), 8
    yield zeros(89_063), 69  # ends with the smallest value there is
    yield zeros(5, 130_001), state(5), state(2**34 - 4)


def _case_of_fill(
    function: Callable[..., Tensor], distribution: Distribution, peer: Callable[[Tensor], Call], *parameters: Any
) -> Case:
    """`function` fills in place, and `parameters` suit every dtype."""

    def samples(device: torch.device) -> Samples:
        first, *others = distribution.dtypes
        yield torch.zeros(3, 3001, dtype=first).to(device), 2**64 - 1, *parameters
        yield torch.zeros(37, 3, dtype=first).to(device).t(), torch.arange(3).to(device), *parameters
        for dtype in others:
            yield torch.zeros(3, 37, dtype=dtype).to(device), torch.tensor([5]).to(device), *parameters

    def timed(x: Tensor) -> tuple[Call, Call]:
        out = x.to(distribution.dtypes[0])
        return lambda: function(out, 1, *parameters), peer(out)

    return Case(function, samples, lambda chip: dtypes_of(distribution.name), timed, jobs_of(distribution))


def _dropout_samples(device: torch.device) -> Samples:
    for x in rows.logits():
        yield x.to(device), torch.tensor([5]).to(device), 0.1
        yield x.to(device).t(), torch.arange(x.shape[1]).to(device), 0.7


def _randperm_samples(device: torch.device) -> Samples:
    for n in (1000, 1, 0):
        yield n, torch.tensor([-5]).to(device)


def _fold_in_samples(device: torch.device) -> Samples:
    yield torch.tensor([0]).to(device), torch.tensor([0]).to(device)
    yield torch.tensor([[-1], [2**63 - 1]]).to(device), torch.tensor([1, 2**40, -5]).to(device)


def _timed_fold_in(x: Tensor) -> tuple[Call, Call]:
    ids = torch.arange(len(x), device=x.device)
    return lambda: fold_in(ids, ids), lambda: ids + ids


CASES = [
    Case(
        stateless_exponential_,
        _exponential_samples,
        lambda chip: EXPONENTIAL.dtypes,
        lambda x: (lambda: stateless_exponential_(x, 1), x.exponential_),
        jobs_of(EXPONENTIAL),
        device_ulps=EXPONENTIAL.device_ulps,
    ),
    _case_of_fill(stateless_uniform_, UNIFORM, lambda x: x.uniform_, -0.3, 0.7),
    _case_of_fill(stateless_normal_, NORMAL, lambda x: x.normal_, 0.5, 2.3),
    _case_of_fill(
        stateless_trunc_normal_, TRUNC_NORMAL, lambda x: lambda: torch.nn.init.trunc_normal_(x), 0.1, 0.3, -1.0, 0.3
    ),
    _case_of_fill(stateless_bernoulli_, BERNOULLI, lambda x: lambda: x.bernoulli_(0.3), 0.3),
    _case_of_fill(
        stateless_bernoulli_, BERNOULLI_OF_TENSOR, lambda x: lambda: x.bernoulli_(x.new_full((), 0.3)), [0.3]
    )._replace(variant="stateless_bernoulli_.Tensor"),
    _case_of_fill(stateless_randint_, RANDINT, lambda x: lambda: x.random_(3, 102), 3, 102),
    Case(
        stateless_dropout,
        _dropout_samples,
        lambda chip: DROPOUT.dtypes,
        lambda x: (lambda: stateless_dropout(x, 1, 0.1), lambda: torch.nn.functional.dropout(x, 0.1)),
        jobs_of(DROPOUT),
    ),
    Case(
        stateless_randperm,
        _randperm_samples,
        lambda chip: INTEGER_DTYPES,
        lambda x: (
            lambda: stateless_randperm(x.shape[1], 1, device=x.device),
            lambda: torch.randperm(x.shape[1], device=x.device),
        ),
        (Job(Kind.ORDER), *jobs_of(RANDINT)),
    ),
    Case(fold_in, _fold_in_samples, lambda chip: (torch.int64,), _timed_fold_in, (Job(Kind.FOLD_IN),)),
]
