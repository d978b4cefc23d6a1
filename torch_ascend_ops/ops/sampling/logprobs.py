"""filter_logits and token_logprobs: the distribution that the samplers of logits draw from.

A kernel op gives each one's values, which no compiler may then round otherwise. torch ops add the derivatives.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...core import _torch, sharding
from ...core.arguments import shown
from ...core.library import DispatchKeys, composite, is_eager, kernel
from ...definition.cutoff import LOWEST_FINITE, Cutoff, divisors_for
from ...definition.sampler_settings import MIN_P, TEMPERATURE, Settings
from ...definition.sampling import rough_exponents
from ...definition.tickets import refuse_bad_rows
from ...errors import InvalidArgumentError
from ...routes.ascend.torch_ops import place_for_arithmetic
from ...routes.base import Route
from ...routes.choice import route_for
from ...routes.jobs import Job, Kind
from ...routes.slabs import standard_floats
from ..contract import check_memory, needs_grad
from .arguments import SETTINGS_SCHEMA, Floats, Ints, Rows, as_scored_rows
from .composites import batch_by_rows, floats_for_call
from .row_checks import MAX_LOGITS, check_matrix
from .row_function import FlatCall, RowFunction

FILTER_OP = "filter_logits"
LOGPROBS_OP = "token_logprobs"
_CUTOFF_SCHEMA = "Tensor largest, Tensor temperature, Tensor lowest, Tensor last_tie, Tensor? min_weight, Tensor mass"


def check_tokens(op: str, tokens: Tensor, vocabulary: int) -> None:
    """Checks those on the host. A bad one on a device has the log-probability NaN."""
    for row, token in enumerate(tokens.tolist() if tokens.is_cpu else ()):
        if not 0 <= token < vocabulary:
            raise InvalidArgumentError(op, f"tokens must be from 0 to {vocabulary - 1}, got {token} in row {row}")


def _refuse_nan_rows(op: str, route: Route, logits: Tensor, settings: Settings, results: Tensor) -> None:
    """On a CPU a bad row raises. `results` has one of each row's values, and only then is the fault looked for."""
    if any(map(math.isnan, results.tolist())):
        refuse_bad_rows(op, "logits", route.find_cutoffs(op, logits, settings, needs_mass=False).mass)


def _filtered_like(logits: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    filtered = logits.new_empty(logits.shape, dtype=torch.float32)
    return filtered, filtered.new_empty((logits.shape[0], 1))


def _logprobs_like(logits: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    return logits.new_empty(logits.shape[:1], dtype=torch.float32), *Cutoff.empty(logits).as_tensors()


class _ScoringFunction(RowFunction):
    is_differentiable = True

    def as_rows(self, matrix: Tensor, integers: Sequence[Any], settings: Sequence[Any]) -> Rows:
        return as_scored_rows(self.op, matrix, integers, settings)


class _FilterLogits(_ScoringFunction):
    """Its kernel op also gives what each row was divided by."""

    def plan_route(self, matrix: Tensor, is_kernel: bool) -> FlatCall:
        if len(matrix) == 0:  # only a kernel op sees such a call
            return _filtered_like
        route = route_for(FILTER_OP, Job.of(Kind.KEPT, matrix), matrix.device)
        place = place_for_arithmetic(FILTER_OP, matrix.device)

        def run(logits: Tensor, integers: Sequence[Tensor], settings: Settings) -> Any:
            filtered = route.filter_logits(FILTER_OP, logits, settings)
            if logits.is_cpu:
                _refuse_nan_rows(FILTER_OP, route, logits, settings, filtered.select(1, 0))
            if not is_kernel:
                return filtered
            placed = Settings(settings.temperature).move_to(FILTER_OP, place)
            with standard_floats(place):
                divisors = divisors_for(placed.as_column(TEMPERATURE, len(logits), place))
            return filtered, divisors.to(logits.device)

        return run


class _TokenLogprobs(_ScoringFunction):
    """Its kernel op also gives the fields of the cutoff."""

    integer_names = ("tokens",)

    def plan_route(self, matrix: Tensor, is_kernel: bool) -> FlatCall:
        if len(matrix) == 0:  # only a kernel op sees such a call
            return _logprobs_like
        route = route_for(LOGPROBS_OP, Job.of(Kind.KEPT, matrix), matrix.device)
        vocabulary = matrix.shape[1]

        def run(logits: Tensor, integers: Sequence[Tensor], settings: Settings) -> Any:
            (tokens,) = integers
            check_tokens(LOGPROBS_OP, tokens, vocabulary)
            logprobs, cutoff = route.token_logprobs(LOGPROBS_OP, logits, tokens, settings, needs_cutoff=is_kernel)
            if logits.is_cpu:
                _refuse_nan_rows(LOGPROBS_OP, route, logits, settings, logprobs)
            if cutoff is None:
                return logprobs
            # A field may be a view of a setting or of another field, and an op's results must not be.
            return logprobs, *(field.clone(memory_format=torch.contiguous_format) for field in cutoff.as_tensors())

        return run


_FILTER = _FilterLogits(FILTER_OP, "logits", MAX_LOGITS)
_LOGPROBS = _TokenLogprobs(LOGPROBS_OP, "logits", MAX_LOGITS)


@kernel(f"_filtered_values(Tensor logits, {SETTINGS_SCHEMA}) -> (Tensor, Tensor)", _filtered_like)
def _filtered_values(logits: Tensor, numbers: list[float], tensors: list[Tensor | None]) -> tuple[Tensor, Tensor]:
    return _FILTER.run_kernel(logits, (), numbers, tensors)


@kernel(
    f"_logprob_values(Tensor logits, Tensor tokens, {SETTINGS_SCHEMA}) -> (Tensor{', Tensor' * len(Cutoff._fields)})",
    _logprobs_like,
)
def _logprob_values(logits: Tensor, tokens: Tensor, numbers: list[float], tensors: list[Tensor | None]) -> Any:
    return _LOGPROBS.run_kernel(logits, (tokens,), numbers, tensors)


def _mask_like(logits: Tensor, *arguments: Any) -> Tensor:
    return logits.new_empty(logits.shape, dtype=torch.bool)


@kernel(f"_mark_kept(Tensor logits, {_CUTOFF_SCHEMA}) -> Tensor", _mask_like)
def _mark_kept(logits: Tensor, *fields: Any) -> Tensor:
    """The tokens that get a derivative."""
    check_matrix(LOGPROBS_OP, "logits", logits, MAX_LOGITS)
    check_memory(LOGPROBS_OP, "logits", logits)
    for name, field, like in zip(Cutoff._fields, fields, Cutoff.empty(logits).as_tensors()):
        if field is not None:
            if (field.dtype, field.shape, field.device) != (like.dtype, like.shape, like.device):
                problem = f"in a graph, {name} must be {shown(like)} on {like.device}, got {shown(field)}"
                raise InvalidArgumentError(LOGPROBS_OP, problem)
            check_memory(LOGPROBS_OP, name, field)
    if len(logits) == 0:
        return _mask_like(logits)
    route = route_for(LOGPROBS_OP, Job.of(Kind.KEPT, logits), logits.device)
    return route.mark_kept(LOGPROBS_OP, logits, Cutoff(*fields))


batch_by_rows(_filtered_values)
batch_by_rows(_logprob_values)
batch_by_rows(_mark_kept)


def _may_need_derivatives(logits: Tensor) -> bool:
    # A transform hides whether the tensor beneath it needs a gradient.
    return needs_grad([logits]) or _torch.may_be_in_forward_ad() or _torch.may_be_transformed()


def _move_for_arithmetic(op: str, *tensors: Tensor) -> list[Tensor]:
    """To the CPU, if the device of the first cannot be trusted with torch's ops."""
    place = place_for_arithmetic(op, tensors[0].device)
    return [tensor.to(place) for tensor in tensors]


def _keep(values: Tensor, mask: Tensor, otherwise: float) -> Tensor:
    """As `torch.where`, whose backward torch_npu's `npugraph_ex` cannot compile."""
    return values.masked_fill(~mask, otherwise)


@composite(f"_filter_logits(Tensor logits, {SETTINGS_SCHEMA}) -> Tensor")
def _filter_logits(
    dispatch_keys: DispatchKeys, logits: Tensor, numbers: list[float], tensors: list[Tensor | None]
) -> Tensor:
    tensors = [sharding.whole_of(each) for each in tensors]
    if sharding.is_dtensor(logits):
        return sharding.on_gathered(_filter_logits, logits, numbers, tensors)
    if not is_eager(dispatch_keys):  # no kernel may run
        _FILTER.check(logits, (), Settings.of(FILTER_OP, numbers, tensors))
    filtered, divisors = _filtered_values(dispatch_keys, logits.detach(), numbers, tensors)
    if is_eager(dispatch_keys) and not _may_need_derivatives(logits):  # a traced graph may be differentiated later
        return filtered
    device = logits.device
    logits, filtered, divisors = _move_for_arithmetic(FILTER_OP, logits.float(), filtered, divisors)
    with floats_for_call(dispatch_keys, logits):
        # This subtracts 0, which changes no value but brings the derivatives.
        zeros = rough_exponents(logits.detach(), logits, divisors)
        return (filtered - _keep(zeros, filtered >= LOWEST_FINITE, otherwise=0.0)).to(device)


@composite(f"_token_logprobs(Tensor logits, Tensor tokens, {SETTINGS_SCHEMA}) -> Tensor")
def _token_logprobs(
    dispatch_keys: DispatchKeys, logits: Tensor, tokens: Tensor, numbers: list[float], tensors: list[Tensor | None]
) -> Tensor:
    tokens = sharding.whole_of(tokens)
    tensors = [sharding.whole_of(each) for each in tensors]
    if sharding.is_dtensor(logits):
        return sharding.on_gathered(_token_logprobs, logits, tokens, numbers, tensors)
    settings = Settings.of(LOGPROBS_OP, numbers, tensors)
    if not is_eager(dispatch_keys):  # no kernel may run
        _LOGPROBS.check(logits, (tokens,), settings)
    logprobs, *fields = _logprob_values(dispatch_keys, logits.detach(), tokens, numbers, tensors)
    if not _may_need_derivatives(logits):
        return logprobs

    cutoff = Cutoff(*fields)
    if settings.is_neutral(MIN_P):
        cutoff = cutoff._replace(min_weight=None)
    kept = _mark_kept(dispatch_keys, logits.detach(), *cutoff)
    device = logits.device
    logits, tokens, logprobs, kept, largest, temperature = _move_for_arithmetic(
        LOGPROBS_OP, logits, tokens, logprobs, kept, cutoff.largest, cutoff.temperature
    )
    with floats_for_call(dispatch_keys, logits):
        # The value stays that of the sampler's own masses. torch's softmax gives only the derivatives.
        exponents = _keep(rough_exponents(logits.float(), largest, divisors_for(temperature)), kept, -math.inf)
        columns = tokens.clamp(0, logits.shape[1] - 1)[:, None]
        by_torch = _keep(exponents.log_softmax(-1).gather(-1, columns)[:, 0], logprobs > -math.inf, otherwise=0.0)
        return (logprobs + (by_torch - by_torch.detach())).to(device)


def filter_logits(
    logits: Tensor,
    temperature: Floats = 1.0,
    top_k: Ints | None = None,
    top_p: Floats | None = None,
    min_p: Floats | None = None,
    *,
    min_p_first: bool = False,
) -> Tensor:
    """Divides logits by the temperature, and sets those of the tokens that the sampler removes to -inf.

    Each setting is one number, or has one value for each row or for each index of dim 0. It must need no gradient.

    Args:
        logits: `[..., V]`, finite or -inf, with V up to 2**24.
        temperature: What the logits are divided by. At 0 only the first largest logit stays, as it was.
        top_k: Keeps the k largest logits, and any that equal the k-th. None, 0 and -1 keep all.
        top_p: Keeps the likeliest tokens until they hold this share of the mass, in (0, 1].
        min_p: Removes the tokens that are less likely than this times the likeliest, in [0, 1].
        min_p_first: Whether min-p comes before top-k and top-p, as in vLLM, and not after them. One bool for all rows.

    Returns:
        float32 logits of the same shape, differentiable in `logits`. A bad row raises on a CPU, and is NaN elsewhere.

    Example:
        >>> ao.filter_logits(torch.tensor([0.0, 1.0, 2.0, 3.0]), temperature=0.5, top_k=2)
        tensor([-inf, -inf, 4., 6.])
    """
    settings = temperature, top_k, top_p, min_p, min_p_first
    if not is_dynamo_compiling() and (filtered := _FILTER.try_run(logits, (), settings)) is not None:
        return filtered
    rows = as_scored_rows(FILTER_OP, logits, (), settings)
    return _filter_logits(rows.matrix, rows.numbers, rows.tensors).view(logits.shape)


def token_logprobs(
    logits: Tensor,
    tokens: Ints,
    temperature: Floats = 1.0,
    top_k: Ints | None = None,
    top_p: Floats | None = None,
    min_p: Floats | None = None,
    *,
    min_p_first: bool = False,
) -> Tensor:
    """The log-probability with which the sampler draws each row's token: -inf if it never does.

    Each setting is one number, or has one value for each row or for each index of dim 0. It must need no gradient.

    Args:
        logits: `[..., V]`, finite or -inf, with V up to 2**24.
        tokens: `[...]`, one integer from 0 to V - 1 for each row.
        temperature: What the logits are divided by. At 0 the first largest logit has all the probability.
        top_k: Keeps the k largest logits, and any that equal the k-th. None, 0 and -1 keep all.
        top_p: Keeps the likeliest tokens until they hold this share of the mass, in (0, 1].
        min_p: Removes the tokens that are less likely than this times the likeliest, in [0, 1].
        min_p_first: Whether min-p comes before top-k and top-p, as in vLLM, and not after them. One bool for all rows.

    Returns:
        float32 values of shape `[...]`, differentiable in `logits`. A bad row raises on a CPU, and is NaN elsewhere.

    Example:
        >>> logits = torch.tensor([[0.0, 1.0, 2.0, 2.0]] * 2)
        >>> ao.token_logprobs(logits, tokens=[3, 0], top_k=2)
        tensor([-0.6931,    -inf])
    """
    settings = temperature, top_k, top_p, min_p, min_p_first
    if not is_dynamo_compiling() and (logprobs := _LOGPROBS.try_run(logits, (tokens,), settings)) is not None:
        return logprobs
    rows = as_scored_rows(LOGPROBS_OP, logits, (tokens,), settings)
    return _token_logprobs(rows.matrix, *rows.integers, rows.numbers, rows.tensors).view(logits.shape[:-1])
