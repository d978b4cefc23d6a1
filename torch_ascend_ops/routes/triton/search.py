"""The kernel that finds each row's cutoff: by bisection over the values of its logits, with no sort.

Each step measures the tokens at or above a pivot, and moves a bound to the nearest logit, so a search takes about
log2 of the distinct values between its bounds, and never more than 33 steps. A step reads only the shortlist of each
part whose floor lies below the pivot.
"""

import triton
import triton.language as tl

from ...definition import cutoff, sampler_settings
from ...definition.sampler_settings import SamplerSetting
from .launch import kernel, load_tile, value_of
from .sample.ranks import logit_at, ordinal_of
from .survey import FACTS, FLOOR, PART, PLACE_OF_TOP, SHORTLIST, TOP, UPPER_FLOOR
from .tickets import FEW, INFINITY, INVALID_TICKET, NO_TICKET
from .weights import mass_of, weights_of

LOWEST_FINITE = tl.constexpr(cutoff.LOWEST_FINITE)
UNIT_MASS = tl.constexpr(cutoff.UNIT_MASS)
_SCAN_BITS = tl.constexpr(11)
_SCAN = tl.constexpr(2**11)
_MOST_STEPS = tl.constexpr(33)


def _bounds_of(setting: SamplerSetting) -> tuple[tl.constexpr, ...]:
    """The last three arguments of `_is_within`."""
    return tl.constexpr(setting.least), tl.constexpr(setting.most), tl.constexpr(setting.must_be_positive)


_LEAST_T, _MOST_T, _IS_T_POSITIVE = _bounds_of(sampler_settings.TEMPERATURE)
_LEAST_K, _MOST_K, _IS_K_POSITIVE = _bounds_of(sampler_settings.TOP_K)
_LEAST_P, _MOST_P, _IS_P_POSITIVE = _bounds_of(sampler_settings.TOP_P)
_LEAST_MIN_P, _MOST_MIN_P, _IS_MIN_P_POSITIVE = _bounds_of(sampler_settings.MIN_P)


@triton.jit
def _count(chosen: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(chosen, 1.0, 0.0), 0).to(tl.int32).to(tl.int64)


@triton.jit
def _measure(
    logits: tl.tensor, columns: tl.tensor, facts: tl.tensor, shortlists: tl.tensor,
    largest: tl.tensor, temperature: tl.tensor, min_weight: tl.tensor, pivot: tl.tensor, by_mass: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The count or mass of the logits at or above `pivot`, the ordinal of their least, and that of the next below.

    A logit that weighs less than `min_weight` adds nothing.
    """
    amount = tl.zeros((), tl.int64)
    least = ordinal_of(largest)
    below = ordinal_of(tl.full((), -INFINITY, tl.float32))
    for part in range((columns + PART - 1) // PART):
        part_top, floor = tl.load(facts + part * FACTS + TOP), tl.load(facts + part * FACTS + FLOOR)
        count = tl.minimum(columns - part * PART, PART)
        if floor < pivot:
            upper_floor = tl.load(facts + part * FACTS + UPPER_FLOOR)
            count = tl.where(part_top < pivot, 0, tl.where(upper_floor < pivot, SHORTLIST // 2, SHORTLIST)).to(tl.int64)
            unread = tl.where(part_top < pivot, part_top, tl.where(upper_floor < pivot, upper_floor, floor))
            below = tl.maximum(below, ordinal_of(unread))
        for start in range(0, count, _SCAN):
            if floor < pivot:
                tile = tl.load(shortlists + part * 2 * SHORTLIST + start + tl.arange(0, _SCAN))
            else:
                tile = load_tile(logits + part * PART + start, count - start, -INFINITY, _SCAN)
            reaches = tile >= pivot
            below = tl.maximum(below, ordinal_of(tl.max(tl.where(reaches, -INFINITY, tile), 0)))
            nearest = tl.min(tl.where(reaches, tile, INFINITY), 0)
            if nearest < INFINITY:
                least = tl.minimum(least, ordinal_of(nearest))
                if by_mass:
                    weights = weights_of(tile, largest, temperature)
                    amount += mass_of(tl.where(reaches & (weights >= min_weight), weights, 0.0))
                elif min_weight > 0:
                    amount += _count(reaches & (weights_of(tile, largest, temperature) >= min_weight))
                else:
                    amount += _count(reaches)
    return amount, least, below


@triton.jit
def _bisect(
    logits: tl.tensor, columns: tl.tensor, facts: tl.tensor, shortlists: tl.tensor,
    largest: tl.tensor, temperature: tl.tensor, min_weight: tl.tensor, floor: tl.tensor,
    low: tl.tensor, from_low: tl.tensor, target: tl.tensor, by_mass: tl.constexpr,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The largest logit from which on the tokens amount to `target`; that amount; and the amount above it.

    From the ordinal `low` on, they amount to `from_low`, which is enough.
    """
    high = ordinal_of(largest)
    above = tl.zeros((), tl.int64)
    listed = ordinal_of(floor) + 1  # the shortlists hold every logit from this ordinal on
    for _ in range(_MOST_STEPS):
        if low < high:
            # First ask whether the shortlists hold enough. If so, no step reads anything else.
            pivot = logit_at(tl.where((low < listed) & (listed <= high), listed, (low + high + 1) >> 1))
            amount, least, below = _measure(
                logits, columns, facts, shortlists, largest, temperature, min_weight, pivot, by_mass
            )
            if amount >= target:
                low, from_low = least, amount
            else:
                high, above = below, amount
    return logit_at(low), from_low, above


@triton.jit
def _place_of_tie(logits: tl.tensor, columns: tl.tensor, value: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    """The token that is the `wanted`-th with this logit, counting from 1."""
    token = tl.zeros((), tl.int64)
    for start in range(0, columns, _SCAN):
        if wanted > 0:
            tile = load_tile(logits + start, columns - start, -INFINITY, _SCAN)
            ties = tl.where(tile == value, tl.arange(0, _SCAN).to(tl.float32), INFINITY)
            found = _count(ties < INFINITY)
            if found >= wanted:
                place = tl.zeros((), tl.int32)
                for bit in range(_SCAN_BITS):
                    further = place + (tl.full((), _SCAN // 2, tl.int32) >> bit)
                    place = tl.where(_count(ties < further.to(tl.float32)) < wanted, further, place)
                token = start + place.to(tl.int64)
            wanted -= found
    return token


@triton.jit
def _search_row(
    logits: tl.tensor, columns: tl.tensor, facts: tl.tensor, shortlists: tl.tensor,
    largest: tl.tensor, temperature: tl.tensor, floor: tl.tensor, top_k: tl.tensor, top_p: tl.tensor,
    min_weight: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """The lowest logit that stays, and the last token that stays with it. `floor` is the highest of the parts'.

    Top-k and top-p see only the tokens that weigh `min_weight`.
    """
    lowest = tl.full((), -INFINITY, tl.float32)
    last_tie = columns
    if (top_k > 0) & (top_k < columns):
        lowest, _count_from, _count_above = _bisect(
            logits,
            columns,
            facts,
            shortlists,
            largest,
            temperature,
            min_weight,
            floor,
            ordinal_of(lowest),
            columns,
            top_k,
            False,
        )
    if top_p < 1:
        total, least, _below = _measure(
            logits, columns, facts, shortlists, largest, temperature, min_weight, lowest, True
        )
        nucleus = tl.maximum((top_p * total.to(tl.float32)).to(tl.int64), 1)
        lowest, from_lowest, above = _bisect(
            logits, columns, facts, shortlists, largest, temperature, min_weight, floor, least, total, nucleus, True
        )
        one_tie = tl.where(tl.arange(0, FEW).to(tl.float32) < 1, lowest, -INFINITY)
        tie_mass = mass_of(weights_of(one_tie, largest, temperature))
        if from_lowest - tie_mass >= nucleus:
            last_tie = _place_of_tie(logits, columns, lowest, (nucleus - above + tie_mass - 1) // tie_mass)
    return lowest, last_tie


@triton.jit
def _is_within(value: tl.tensor, least: tl.constexpr, most: tl.constexpr, must_be_positive: tl.constexpr) -> tl.tensor:
    is_allowed = (value >= least) & (value <= most)
    if must_be_positive:
        is_allowed = is_allowed & (value > 0)
    return is_allowed


@triton.jit
def _join_parts(facts: tl.tensor, parts: tl.tensor) -> tuple[tl.tensor, ...]:
    """A row's largest logit, the first token that has it, and the highest floor of its parts."""
    largest = tl.full((), -INFINITY, tl.float32)
    token = tl.zeros((), tl.int64)
    floor = largest
    for part in range(parts):
        part_top = tl.load(facts + part * FACTS + TOP)
        part_floor = tl.load(facts + part * FACTS + FLOOR)
        place = tl.load(facts + part * FACTS + PLACE_OF_TOP).to(tl.int32).to(tl.int64)
        token = tl.where(part_top > largest, part * PART + place, token)
        largest = tl.where(part_top > largest, part_top, largest)
        floor = tl.where(part_floor > floor, part_floor, floor)
    return largest, token, floor


@kernel
def search_rows(
    largest_out: tl.tensor, temperature_out: tl.tensor, lowest_out: tl.tensor,
    last_tie_out: tl.tensor, min_weight_out: tl.tensor, mass_out: tl.tensor,
    facts: tl.tensor, shortlists: tl.tensor,
    logits: tl.tensor, row_stride: tl.int64, rows: tl.int64, columns: tl.int64,
    temperatures: tl.tensor, temperature_stride: tl.int64, one_temperature: tl.float32,
    top_ks: tl.tensor, top_k_stride: tl.int64, one_top_k: tl.int64,
    top_ps: tl.tensor, top_p_stride: tl.int64, one_top_p: tl.float32,
    min_ps: tl.tensor, min_p_stride: tl.int64, one_min_p: tl.float32,
    _no_flags: tl.tensor, _flag_stride: tl.int64, min_p_first: tl.int64,
) -> None:  # fmt: skip
    """Writes a Cutoff without its mass. The settings come in the order of SETTINGS, each as `per_row` gives it."""
    parts = (columns + PART - 1) // PART
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        temperature = value_of(row, temperatures, temperature_stride, one_temperature)
        top_k = value_of(row, top_ks, top_k_stride, one_top_k)
        top_p = value_of(row, top_ps, top_p_stride, one_top_p)
        min_p = value_of(row, min_ps, min_p_stride, one_min_p)
        row_facts = facts + row * parts * FACTS
        largest, last_tie, floor = _join_parts(row_facts, parts)

        is_good = (largest < INFINITY) & _is_within(temperature, _LEAST_T, _MOST_T, _IS_T_POSITIVE)
        is_good = is_good & _is_within(top_k, _LEAST_K, _MOST_K, _IS_K_POSITIVE)
        is_good = is_good & _is_within(top_p, _LEAST_P, _MOST_P, _IS_P_POSITIVE)
        is_good = is_good & _is_within(min_p, _LEAST_MIN_P, _MOST_MIN_P, _IS_MIN_P_POSITIVE)
        mass = tl.where(largest > -INFINITY, tl.full((), UNIT_MASS, tl.int64), NO_TICKET)
        mass = tl.where(is_good, mass, INVALID_TICKET)

        lowest = largest  # a greedy row keeps its first largest logit
        if (mass == UNIT_MASS) & (temperature > 0):
            lowest, last_tie = _search_row(
                logits + row * row_stride, columns, row_facts, shortlists + row * parts * 2 * SHORTLIST,
                largest, temperature, floor, top_k, top_p, tl.where(min_p_first != 0, min_p, 0.0),
            )  # fmt: skip
        tl.store(largest_out + row, largest)
        tl.store(temperature_out + row, temperature)
        tl.store(lowest_out + row, tl.where(lowest > LOWEST_FINITE, lowest, LOWEST_FINITE))
        tl.store(last_tie_out + row, last_tie)
        tl.store(min_weight_out + row, min_p)
        tl.store(mass_out + row, mass)
