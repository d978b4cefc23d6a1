"""sample_from_logits, in four launches: survey each part of a row, plan the row, race what stays, and decide."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...definition.sampler_settings import Settings
from ...key import RowKeys
from . import launch
from .cut import cut
from .launch import TILE, kernel, load_tile, per_row, value_of
from .race import (
    INFINITY,
    INVALID_TICKET,
    LAST_TOKEN,
    best_of,
    jitter_of_row,
    key_arguments,
    race_tile,
    ticket_of,
    with_dense_rows,
    workers_for,
)
from .survey import FACTS, FLOOR, PART, PLACE_OF_TOP, SHORTLIST, TOP, survey
from .weights import weights_of

# A row's plan. The ticket is 0 unless the row needs no race.
_TICKET, _SEED, _BLOCK, _JITTER, _LAST, _INTS = (tl.constexpr(index) for index in range(6))
_ROW_TOP, _EDGE, _TEMPERATURE, _REALS = (tl.constexpr(index) for index in range(4))
# The top token has weight 1 and no noise reaches 23, so the winner scores more than this.
_LOSING_SCORE = tl.constexpr(2.0**64 / 24)
_FEWEST_SHORTLISTED = 20_000  # in a shorter row of 16-bit logits, the scratch would outgrow the row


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
) -> None:  # fmt: skip
    parts = (columns + PART - 1) // PART
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        seed, position = tl.load(seeds + row * seed_stride), tl.load(positions + row * position_stride)
        t = value_of(row, temperatures, temperature_stride, temperature)
        k, p = value_of(row, top_ks, top_k_stride, top_k), value_of(row, top_ps, top_p_stride, top_p)
        row_facts, row_shortlists = facts + row * parts * FACTS, shortlists + row * parts * 2 * SHORTLIST
        top, token, floor = _join_parts(row_facts, parts)
        is_good = (t >= 0) & (t < INFINITY) & (k >= 0) & (p > 0) & (p <= 1)
        is_good = is_good & (position >= 0) & (position <= last_position) & (top > -INFINITY) & (top < INFINITY)
        ticket = tl.where(is_good, tl.where(t == 0, (LAST_TOKEN - token) + 2**32, 0), INVALID_TICKET)
        tl.store(ints + row * _INTS + _TICKET, ticket)
        if ticket == 0:
            edge, last = cut(logits + row * row_stride, columns, row_facts, row_shortlists, top, t, floor, k, p)
            block = position * blocks_per_position
            tl.store(ints + row * _INTS + _SEED, seed)
            tl.store(ints + row * _INTS + _BLOCK, block)
            tl.store(ints + row * _INTS + _JITTER, jitter_of_row(seed, block, columns).to(tl.int64))
            tl.store(ints + row * _INTS + _LAST, last)
            tl.store(reals + row * _REALS + _ROW_TOP, top)
            tl.store(reals + row * _REALS + _EDGE, edge)
            tl.store(reals + row * _REALS + _TEMPERATURE, t)


@triton.jit
def _race_share(
    ints: tl.tensor, reals: tl.tensor, facts: tl.tensor, shortlists: tl.tensor,
    logits: tl.tensor, columns: tl.tensor, worker: tl.tensor, workers: tl.tensor,
) -> tl.tensor:  # fmt: skip
    """The ticket of every `workers`-th tile of a row. Where a part's shortlist holds all that stay, it alone runs."""
    seed, block, last = tl.load(ints + _SEED), tl.load(ints + _BLOCK), tl.load(ints + _LAST)
    jitter = tl.load(ints + _JITTER).to(tl.int32)
    top, edge, temperature = tl.load(reals + _ROW_TOP), tl.load(reals + _EDGE), tl.load(reals + _TEMPERATURE)
    best = ticket_of(tl.full((), _LOSING_SCORE, tl.float32), False, 0)
    for start in range(worker * TILE, columns, workers * TILE):
        token = tl.cast(start, tl.int64)
        part, within = token // PART, token % PART
        is_listed = tl.load(facts + part * FACTS + FLOOR) < edge
        if (tl.load(facts + part * FACTS + TOP) >= edge) & (within < tl.where(is_listed, SHORTLIST, PART)):
            if is_listed:
                level = shortlists + part * 2 * SHORTLIST + within
                x = tl.load(level + tl.arange(0, TILE))
                places = tl.load(level + SHORTLIST + tl.arange(0, TILE))
                token -= within
            else:
                x = load_tile(logits + token, columns - token, -INFINITY, TILE)
                places = tl.arange(0, TILE).to(tl.float32)
            if tl.max(x, 0) >= edge:
                stays = (x > edge) | ((x == edge) & (places <= (last - token).to(tl.int32).to(tl.float32)))
                weights = tl.where(stays, weights_of(x, top, temperature), 0.0)
                best = race_tile(best, weights, places.to(tl.int32), token, token, seed, block, jitter)
    return best


@kernel
def race_logits(
    tickets: tl.tensor, workers: tl.int64, ints: tl.tensor, reals: tl.tensor, facts: tl.tensor, shortlists: tl.tensor,
    logits: tl.tensor, row_stride: tl.int64, rows: tl.int64, columns: tl.int64,
) -> None:  # fmt: skip
    parts = (columns + PART - 1) // PART
    for job in range(tl.program_id(0), rows * workers, tl.num_programs(0)):
        row = job // workers
        ticket = tl.load(ints + row * _INTS + _TICKET)
        if ticket == 0:
            ticket = _race_share(
                ints + row * _INTS, reals + row * _REALS,
                facts + row * parts * FACTS, shortlists + row * parts * 2 * SHORTLIST,
                logits + row * row_stride, columns, job % workers, workers,
            )  # fmt: skip
        tl.store(tickets + job, ticket)


def _may_differ(setting: Tensor | float, neutral: float) -> bool:
    return isinstance(setting, Tensor) or setting != neutral


def sample_from_logits(logits: Tensor, keys: RowKeys, settings: Settings) -> Tensor:
    """The token of each row of `logits`, which is not empty."""
    temperature, top_k, top_p = settings
    logits = with_dense_rows(logits)
    (rows, columns), workers = logits.shape, workers_for(logits)
    parts = rows * -(-columns // PART.value)
    may_cut = _may_differ(temperature, 0) and (_may_differ(top_k, 0) or _may_differ(top_p, 1))
    has_shortlists = may_cut and columns >= _FEWEST_SHORTLISTED
    ints, tickets = (logits.new_empty(rows, width, dtype=torch.int64) for width in (_INTS.value, workers))
    reals, facts, shortlists = (
        logits.new_empty(count, dtype=torch.float32)
        for count in (rows * _REALS.value, parts * FACTS.value, parts * 2 * SHORTLIST.value if has_shortlists else 1)
    )
    matrix = logits, logits.stride(0), rows, columns
    per_setting = *per_row(temperature, reals), *per_row(top_k, ints), *per_row(top_p, reals)
    launch.run(survey, parts, facts, shortlists, int(has_shortlists), *matrix)
    launch.run(plan_rows, rows, ints, reals, facts, shortlists, *matrix, *key_arguments(keys), *per_setting)
    launch.run(race_logits, rows * workers, tickets, workers, ints, reals, facts, shortlists, *matrix)
    return best_of(tickets, as_tokens=True)
