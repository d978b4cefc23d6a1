"""sample_from_logits."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .. import sharding
from ..arguments import check_tensor
from ..definition.sampler_settings import Settings
from ..definition.stream import DTYPES
from ..library import Keys, composite, kernel
from ..routes.base import Job, Kind
from ..routes.choice import route_for
from ..routes.shortcuts import try_sample_logits
from . import rows, samples
from .contract import check_memory
from .info import OPS, OpInfo
from .tokens import KEYS_SCHEMA, batch_by_rows, check_rows, one_a_row, seen_keys

OP = "sample_from_logits"
MAX_LOGITS = 2**24  # so that a row's mass fits int64
_JOB = Job(Kind.LOGITS)
_SCHEMA = f"Tensor logits, {KEYS_SCHEMA}, {rows.SETTINGS_SCHEMA}"


def _check(logits: Tensor, seeds: Tensor, positions: Tensor, settings: Settings) -> None:
    check_rows(OP, "logits", logits, MAX_LOGITS, seeds, positions)
    for setting, values in settings.tensors():
        rows.check_one_a_row(OP, setting.name, values, setting.dtype, logits)


@kernel(f"_logits_tokens({_SCHEMA}) -> Tensor", one_a_row)
def logits_tokens(logits: Tensor, seeds: Tensor, positions: Tensor, *fields: Any) -> Tensor:
    settings = Settings.of(*fields)
    _check(logits, seeds, positions, settings)
    check_memory(OP, "logits", logits)
    for setting, values in settings.tensors():
        check_memory(OP, setting.name, values)
    keys = seen_keys(OP, seeds, positions, logits.shape[1])
    settings.check(OP)
    return (
        route_for(OP, _JOB, logits.device).sample_logits(logits, keys, settings) if len(logits) else one_a_row(logits)
    )


batch_by_rows(logits_tokens)


@composite(f"_sample_logits({_SCHEMA}) -> Tensor")
def sample_logits(
    keys: Keys, logits: Tensor, seeds: Tensor, positions: Tensor, numbers: list[float], tensors: list[Tensor | None]
) -> Tensor:
    _check(logits, seeds, positions, Settings.of(numbers, tensors))
    rest = sharding.whole_of(seeds), sharding.whole_of(positions), numbers, list(map(sharding.whole_of, tensors))
    if sharding.is_dtensor(logits):
        return sharding.on_gathered(logits_tokens.op, logits.detach(), *rest)
    return logits_tokens(keys, logits.detach(), *rest)


def sample_from_logits(
    logits: Tensor,
    seeds: rows.Ints,
    positions: rows.Ints,
    temperature: rows.Floats = 1.0,
    top_k: rows.Ints | None = None,
    top_p: rows.Floats | None = None,
) -> Tensor:
    """`sample_from_probs` after temperature, top-k and top-p, in that order. Temperature 0 is greedy.

    Each setting is one number, or one value for each row.
    """
    settings = temperature, top_k, top_p
    if not is_dynamo_compiling() and (tokens := try_sample_logits(logits, seeds, positions, *settings)) is not None:
        return tokens
    check_tensor(OP, "logits", logits)
    keys = rows.as_seeds(OP, seeds), rows.as_positions(OP, positions, logits)
    return sample_logits(logits, *keys, *rows.as_settings(OP, logits, *settings))


def _samples(device: torch.device) -> Iterator[tuple[Any, ...]]:
    for logits in samples.logits():
        seeds = torch.arange(len(logits))
        yield logits.to(device), seeds.to(device), 3, 0.7, 50, 0.95
        yield logits.to(device), seeds, 3, (seeds % 3 / 2).to(device), seeds * 5, ((1 + seeds % 4) / 4).to(device)
    yield samples.lightest_winner().log().to(device), [samples.SMALLEST_SEED], 0


def _with_torch(logits: Tensor) -> Tensor:
    best = logits.topk(50)
    return best.indices.gather(-1, torch.multinomial(best.values.softmax(-1), 1))


OPS.append(
    OpInfo(
        sample_from_logits,
        _samples,
        lambda chip: DTYPES,
        lambda x: (lambda: sample_from_logits(x, range(len(x)), 0, top_k=50), lambda: _with_torch(x)),
        (_JOB,),
    )
)
