"""filter_logits and token_logprobs: the distribution that sample_from_logits draws from."""

import math
from typing import Any

import torch
from torch import Tensor

from ...core import _torch, sharding
from ...core.arguments import check_tensor
from ...core.library import DispatchKeys, composite, is_eager, kernel
from ...core.transfers import upload
from ...definition.division import divides_exactly, has_exact_inverse
from ...definition.sampler_settings import Settings
from ...definition.sampling import HALVING_TEMPERATURE, MASS_BITS, exponent_fractions, rough_exponents
from ...definition.tickets import FAULTS_OF_LOGITS, INVALID_TICKET, NO_TICKET, decide
from ...errors import InvalidArgumentError
from ...routes.ascend.torch_ops import place_for_arithmetic
from ...routes.choice import route_for
from ...routes.jobs import Job, Kind
from ..contract import check_memory, needs_grad
from .arguments import (
    SETTINGS_SCHEMA,
    Floats,
    Ints,
    as_settings,
    batch_by_rows,
    check_matrix,
    check_one_a_row,
    check_settings,
    flat_rows,
    flat_settings,
    flat_tokens,
    refuse_gradients,
    see_settings,
)
from .quotients import divide_rows
from .sample import MAX_LOGITS

FILTER_OP, LOGPROBS_OP = "filter_logits", "token_logprobs"


def _check(op: str, logits: Tensor, tokens: Tensor | None, settings: Settings) -> None:
    check_matrix(op, "logits", logits, MAX_LOGITS)
    check_settings(op, logits, settings)
    if tokens is not None:
        check_one_a_row(op, "tokens", tokens, torch.int64, logits)


def _results_like(logits: Tensor, *arguments: Any) -> tuple[Tensor, ...]:
    per_row = (logits.new_empty(logits.shape[:1], dtype=torch.float32) for _ in range(3))
    return logits.new_empty(logits.shape, dtype=torch.bool), *per_row


@kernel(
    f"_kept_tokens(Tensor logits, str op, Tensor? tokens, {SETTINGS_SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor)",
    _results_like,
)
def _kept_tokens(logits: Tensor, op: str, tokens: Tensor | None, *fields: Any) -> tuple[Tensor, ...]:
    """The mask; and for each row its total weight, NaN if it is bad, its largest logit and what to divide by."""
    settings = Settings.of(op, *fields)
    _check(op, logits, tokens, settings)
    check_memory(op, "logits", logits)
    see_settings(op, settings)
    for row, token in enumerate(tokens.tolist() if tokens is not None and tokens.is_cpu else ()):
        if not 0 <= token < logits.shape[1]:
            raise InvalidArgumentError(op, f"tokens must be from 0 to {logits.shape[1] - 1}, got {token} in row {row}")
    if len(logits) == 0:
        return _results_like(logits)
    mask, mass, largest = route_for(op, Job.of(Kind.KEPT, logits, settings), logits.device).kept_tokens(
        op, logits, settings
    )
    if mass.is_cpu:
        decide(op, "logits", mass, FAULTS_OF_LOGITS)
    place = place_for_arithmetic(op, logits.device)
    mass = mass.to(place)
    total = torch.where((mass != NO_TICKET) & (mass != INVALID_TICKET), mass.float() * 2.0**-MASS_BITS, math.nan)
    temperature = upload(op, "temperature", settings.as_tensors(len(logits), place)[0], place)
    return mask, total.to(logits.device), largest, torch.where(temperature == 0, 1.0, temperature).to(logits.device)


def _placed(op: str, logits: Tensor, *others: Tensor) -> list[Tensor]:
    place = place_for_arithmetic(op, logits.device)
    return [each.to(place) for each in (logits, *others)]


batch_by_rows(_kept_tokens)


def _may_need_derivatives(logits: Tensor) -> bool:
    # A transform hides whether the tensor beneath it needs a gradient.
    return needs_grad([logits]) or _torch.may_be_in_forward_ad() or _torch.may_be_transformed()


def _known_inverse(temperature: float | Tensor) -> float | None:
    """A factor that does just what dividing by the temperature does, if the host knows one."""
    if isinstance(temperature, Tensor):
        return None
    divisor = temperature or 1.0  # a greedy row stays as it is
    return 1 / divisor if has_exact_inverse(divisor) else None


def _scale_logits(keys: DispatchKeys, logits: Tensor, shift: Tensor, divisors: Tensor, settings: Settings) -> Tensor:
    """`(logits - shift) / divisors` as a CPU rounds it, differentiable where the logits are finite."""
    if divides_exactly(logits):
        return (logits - shift) / divisors
    if (inverse := _known_inverse(settings.temperature)) is not None:
        return (logits - shift) * inverse
    quotients = divide_rows(keys, logits.detach() - shift, divisors, FILTER_OP, False)
    if is_eager(keys) and not _may_need_derivatives(logits):  # a traced graph may be differentiated later
        return quotients
    # This subtracts 0, which changes no value but brings the derivatives.
    return quotients - rough_exponents(logits.detach(), logits, divisors)


def _exponents(keys: DispatchKeys, logits: Tensor, largest: Tensor, divisors: Tensor, settings: Settings) -> Tensor:
    """`(logits - largest) / divisors` of one logit a row. It is the CPU's unless it is too small to change a result."""
    if divides_exactly(logits):
        return rough_exponents(logits, largest, divisors)
    if (inverse := _known_inverse(settings.temperature)) is not None and inverse > 1 / HALVING_TEMPERATURE:
        return (logits - largest) * inverse
    dividends, divisors = exponent_fractions(logits, largest, divisors)
    return divide_rows(keys, dividends[:, None], divisors[:, None], LOGPROBS_OP, True)[:, 0]


@composite(f"_filter_logits(Tensor logits, {SETTINGS_SCHEMA}) -> Tensor")
def _filter_logits(keys: DispatchKeys, logits: Tensor, numbers: list[float], tensors: list[Tensor | None]) -> Tensor:
    tensors = list(map(sharding.whole_of, tensors))
    if sharding.is_dtensor(logits):
        return sharding.on_gathered(_filter_logits, logits, numbers, tensors)
    settings = Settings.of(FILTER_OP, numbers, tensors)
    _check(FILTER_OP, logits, None, settings)
    device, kept = logits.device, _kept_tokens(keys, logits.detach(), FILTER_OP, None, numbers, tensors)
    logits, mask, *per_row = _placed(FILTER_OP, logits, *kept)
    total, largest, temperature = (each[:, None] for each in per_row)
    # A row whose quotients would overflow is moved first, which leaves its softmax as it is.
    # They overflow from exactly 2^128, so it takes no division to tell.
    shift = torch.where(largest.abs() * 2.0**-64 < temperature * 2.0**64, 0.0, largest) + total * 0
    scaled = _scale_logits(keys, logits.float(), shift, temperature, settings)
    return torch.where(mask, scaled, total * -math.inf).to(device)


@composite(f"_token_logprobs(Tensor logits, Tensor tokens, {SETTINGS_SCHEMA}) -> Tensor")
def _token_logprobs(
    keys: DispatchKeys, logits: Tensor, tokens: Tensor, numbers: list[float], tensors: list[Tensor | None]
) -> Tensor:
    tokens, tensors = sharding.whole_of(tokens), list(map(sharding.whole_of, tensors))
    if sharding.is_dtensor(logits):
        return sharding.on_gathered(_token_logprobs, logits, tokens, numbers, tensors)
    settings = Settings.of(LOGPROBS_OP, numbers, tensors)
    _check(LOGPROBS_OP, logits, tokens, settings)
    device, kept = logits.device, _kept_tokens(keys, logits.detach(), LOGPROBS_OP, tokens, numbers, tensors)
    logits, tokens, mask, total, largest, temperature = _placed(LOGPROBS_OP, logits, tokens, *kept)
    exists = (tokens >= 0) & (tokens < logits.shape[1])
    columns = torch.where(exists, tokens, 0)[:, None]
    is_kept = mask.gather(-1, columns)[:, 0]
    exponents = _exponents(keys, logits.detach().gather(-1, columns)[:, 0].float(), largest, temperature, settings)
    logprobs = torch.where(exists, torch.where(is_kept, exponents, -math.inf) - total.log(), math.nan)
    if not _may_need_derivatives(logits):
        return logprobs.to(device)
    # The value stays that of the sampler's own masses. torch's softmax gives only the derivatives.
    scaled = torch.where(mask, rough_exponents(logits.float(), largest[:, None], temperature[:, None]), -math.inf)
    by_torch = torch.where(logprobs > -math.inf, scaled.log_softmax(-1).gather(-1, columns)[:, 0], 0.0)
    return (logprobs + (by_torch - by_torch.detach())).to(device)


def filter_logits(
    logits: Tensor,
    temperature: Floats = 1.0,
    top_k: Ints | None = None,
    top_p: Floats | None = None,
    min_p: Floats | None = None,
) -> Tensor:
    """`logits / temperature` in float32, with -inf for the tokens that `sample_from_logits` removes."""
    check_tensor(FILTER_OP, "logits", logits)
    flat, settings = _as_rows(FILTER_OP, logits, temperature, top_k, top_p, min_p)
    return _filter_logits(flat, *settings).view(logits.shape)


def token_logprobs(
    logits: Tensor,
    tokens: Ints,
    temperature: Floats = 1.0,
    top_k: Ints | None = None,
    top_p: Floats | None = None,
    min_p: Floats | None = None,
) -> Tensor:
    """The float32 log-probability with which `sample_from_logits` draws each row's token. -inf if it never does."""
    check_tensor(LOGPROBS_OP, "logits", logits)
    flat, settings = _as_rows(LOGPROBS_OP, logits, temperature, top_k, top_p, min_p)
    return _token_logprobs(flat, flat_tokens(LOGPROBS_OP, logits, tokens), *settings).view(logits.shape[:-1])


def _as_rows(op: str, logits: Tensor, *settings: Any) -> tuple[Tensor, tuple[list[float], list[Tensor | None]]]:
    refuse_gradients(op, *settings)
    flat = flat_rows(op, "logits", logits)
    return flat, as_settings(op, flat, *(settings if logits.dim() == 2 else flat_settings(op, logits, *settings)))
