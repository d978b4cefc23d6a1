"""What sample_from_logits and filter_logits share: two launches that find which tokens of each row stay."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...core.key import RowKeys
from ...definition.sampler_settings import Settings
from . import launch
from .cut import cut
from .launch import kernel, per_row, value_of
from .race import INFINITY, INVALID_TICKET, LAST_TOKEN, jitter_of_row, key_arguments
from .survey import FACTS, FLOOR, PART, PLACE_OF_TOP, SHORTLIST, TOP, survey
from .weights import weights_of

# A row's plan. The ticket is 0 unless the row needs no race, and negative if all its logits are -inf.
TICKET, SEED, BLOCK, JITTER, LAST, INTS = (tl.constexpr(index) for index in range(6))
ROW_TOP, EDGE, TEMPERATURE, MIN_P, REALS = (tl.constexpr(index) for index in range(5))
_FEWEST_SHORTLISTED = 20_000  # in a shorter row of 16-bit logits, the scratch would outgrow the row


class Plan(NamedTuple):
    ints: Tensor
    reals: Tensor
    facts: Tensor
    shortlists: Tensor


@triton.jit
def _join_parts(facts: tl.tensor, parts: tl.tensor) -> tuple[tl.tensor, ...]:
    """A row's top, the first token that has it, and the highest floor."""
    top, token = tl.full((), -INFINITY, tl.float32), tl.zeros((), tl.int64)
    floor = top
    for part in range(parts):
        part_top, part_floor = tl.load(facts + part * FACTS + TOP), tl.load(facts + part * FACTS + FLOOR)
        place = tl.load(facts + part * FACTS + PLACE_OF_TOP).to(tl.int32).to(tl.int64)
        token = tl.where(part_top > top, part * PART + place, token)
        top, floor = tl.where(part_top > top, part_top, top), tl.where(part_floor > floor, part_floor, floor)
    return top, token, floor


@kernel
def plan_rows(
    ints: tl.tensor, reals: tl.tensor, facts: tl.tensor, shortlists: tl.tensor,
    logits: tl.tensor, row_stride: tl.int64, rows: tl.int64, columns: tl.int64,
    seeds: tl.tensor, seed_stride: tl.int64, positions: tl.tensor, position_stride: tl.int64,
    last_position: tl.int64, blocks_per_position: tl.int64,
    temperatures: tl.tensor, temperature_stride: tl.int64, temperature: tl.float32,
    top_ks: tl.tensor, top_k_stride: tl.int64, top_k: tl.int64,
    top_ps: tl.tensor, top_p_stride: tl.int64, top_p: tl.float32,
    min_ps: tl.tensor, min_p_stride: tl.int64, min_p: tl.float32,
) -> None:  # fmt: skip
    parts, zero = (columns + PART - 1) // PART, tl.zeros((), tl.int64)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        seed, position = value_of(row, seeds, seed_stride, zero), value_of(row, positions, position_stride, zero)
        t, k = value_of(row, temperatures, temperature_stride, temperature), value_of(row, top_ks, top_k_stride, top_k)
        p, lightest = value_of(row, top_ps, top_p_stride, top_p), value_of(row, min_ps, min_p_stride, min_p)
        row_facts, row_shortlists = facts + row * parts * FACTS, shortlists + row * parts * 2 * SHORTLIST
        top, last, floor = _join_parts(row_facts, parts)
        is_good = (t >= 0) & (t < INFINITY) & (k >= -1) & (p > 0) & (p <= 1) & (lightest >= 0) & (lightest <= 1)
        is_good = is_good & (position >= 0) & (position <= last_position) & (top < INFINITY)
        ticket = tl.where(top > -INFINITY, tl.where(t == 0, (LAST_TOKEN - last) + 2**32, 0), -1)
        ticket = tl.where(is_good, ticket, INVALID_TICKET)
        edge = top  # a greedy row keeps its first largest logit
        if ticket == 0:
            edge, last = cut(logits + row * row_stride, columns, row_facts, row_shortlists, top, t, floor, k, p)
            block = position * blocks_per_position
            tl.store(ints + row * INTS + SEED, seed)
            tl.store(ints + row * INTS + BLOCK, block)
            tl.store(ints + row * INTS + JITTER, jitter_of_row(seed, block, columns).to(tl.int64))
        tl.store(ints + row * INTS + TICKET, ticket)
        tl.store(ints + row * INTS + LAST, last)
        tl.store(reals + row * REALS + ROW_TOP, top)
        tl.store(reals + row * REALS + EDGE, edge)
        tl.store(reals + row * REALS + TEMPERATURE, tl.where(t > 0, t, 1.0))
        tl.store(reals + row * REALS + MIN_P, lightest)


@triton.jit
def weigh(
    x: tl.tensor, places: tl.tensor, last_place: tl.tensor,
    top: tl.tensor, edge: tl.tensor, temperature: tl.tensor, min_p: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Which logits stay, though they may be -inf, and the weights of those. `places` are floats."""
    weights = weights_of(x, top, temperature)
    stays = ((x > edge) | ((x == edge) & (places <= last_place.to(tl.int32).to(tl.float32)))) & (weights >= min_p)
    return stays, tl.where(stays, weights, 0.0)


def _may_differ(setting: Tensor | float, *neutral: float) -> bool:
    return isinstance(setting, Tensor) or setting not in neutral


def plan_for(logits: Tensor, keys: RowKeys | None, settings: Settings) -> Plan:
    """`logits` has dense rows, and is not empty. Without keys, the plan is not for a race."""
    temperature, top_k, top_p, min_p = settings
    rows, columns = logits.shape
    parts = rows * -(-columns // PART.value)
    may_cut = _may_differ(temperature, 0) and (_may_differ(top_k, 0, -1) or _may_differ(top_p, 1))
    has_shortlists = may_cut and columns >= _FEWEST_SHORTLISTED
    ints = logits.new_empty(rows, INTS.value, dtype=torch.int64)
    reals, facts, shortlists = (
        logits.new_empty(count, dtype=torch.float32)
        for count in (rows * REALS.value, parts * FACTS.value, parts * 2 * SHORTLIST.value if has_shortlists else 1)
    )
    matrix = logits, logits.stride(0), rows, columns
    per_key = key_arguments(keys) if keys else (ints, -1, ints, -1, 0, 0)
    per_setting = *per_row(temperature, reals), *per_row(top_k, ints), *per_row(top_p, reals), *per_row(min_p, reals)
    launch.run(survey, parts, facts, shortlists, int(has_shortlists), *matrix)
    launch.run(plan_rows, rows, ints, reals, facts, shortlists, *matrix, *per_key, *per_setting)
    return Plan(ints, reals, facts, shortlists)
