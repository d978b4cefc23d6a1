"""Each row's cutoff, in two launches: survey its parts, and then search them. See definition/cutoff.py."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...definition import cutoff as definition
from ...definition import sampler_settings
from ...definition.cutoff import Cutoff
from ...definition.sampler_settings import SETTINGS, SamplerSetting, Settings
from . import launch
from .launch import kernel, per_row, value_of
from .search import search_row
from .survey import FACTS, FLOOR, PART, PLACE_OF_TOP, SHORTLIST, TOP, survey
from .tickets import INFINITY, INVALID_TICKET, NO_TICKET
from .weights import weights_of

LOWEST_FINITE = tl.constexpr(definition.LOWEST_FINITE)
UNIT_MASS = tl.constexpr(definition.UNIT_MASS)
_FEWEST_SHORTLISTED = 20_000  # in a shorter row of 16-bit logits, the scratch would outgrow the row


def _bounds_of(setting: SamplerSetting) -> tuple[tl.constexpr, ...]:
    """The last three arguments of `_is_within`."""
    return tl.constexpr(setting.least), tl.constexpr(setting.most), tl.constexpr(setting.must_be_positive)


_LEAST_T, _MOST_T, _IS_T_POSITIVE = _bounds_of(sampler_settings.TEMPERATURE)
_LEAST_K, _MOST_K, _IS_K_POSITIVE = _bounds_of(sampler_settings.TOP_K)
_LEAST_P, _MOST_P, _IS_P_POSITIVE = _bounds_of(sampler_settings.TOP_P)
_LEAST_MIN_P, _MOST_MIN_P, _IS_MIN_P_POSITIVE = _bounds_of(sampler_settings.MIN_P)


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
            lowest, last_tie = search_row(
                logits + row * row_stride, columns, row_facts, shortlists + row * parts * 2 * SHORTLIST,
                largest, temperature, floor, top_k, top_p,
            )  # fmt: skip
        tl.store(largest_out + row, largest)
        tl.store(temperature_out + row, temperature)
        tl.store(lowest_out + row, tl.where(lowest > LOWEST_FINITE, lowest, LOWEST_FINITE))
        tl.store(last_tie_out + row, last_tie)
        tl.store(min_weight_out + row, min_p)
        tl.store(mass_out + row, mass)


@triton.jit
def weigh_kept(
    logits: tl.tensor, places: tl.tensor, last_place: tl.tensor,
    largest: tl.tensor, temperature: tl.tensor, lowest: tl.tensor, min_weight: tl.tensor,
) -> tuple[tl.tensor, ...]:  # fmt: skip
    """Which logits stay, and their weights. `places` are floats, and `last_place` is the last tie's place."""
    weights = weights_of(logits, largest, tl.where(temperature > 0, temperature, 1.0))
    is_early = places <= last_place.to(tl.int32).to(tl.float32)
    stays = ((logits > lowest) | ((logits == lowest) & is_early)) & (weights >= min_weight)
    return stays, tl.where(stays, weights, 0.0)


def _may_need_ranks(settings: Settings) -> bool:
    """Whether top-k or top-p may apply to some row."""
    if not isinstance(settings.temperature, Tensor) and settings.temperature == 0:
        return False
    top_k, top_p = settings.top_k, settings.top_p
    return isinstance(top_k, Tensor) or isinstance(top_p, Tensor) or top_k > 0 or top_p < 1


def find_cutoffs(logits: Tensor, settings: Settings) -> Cutoff:
    """Without the mass. `logits` has dense rows and is not empty, and the settings are on its device."""
    rows, columns = logits.shape
    parts = rows * -(-columns // PART.value)
    has_shortlists = columns >= _FEWEST_SHORTLISTED and _may_need_ranks(settings)
    facts = logits.new_empty(parts * FACTS.value, dtype=torch.float32)
    shortlists = facts.new_empty(parts * 2 * SHORTLIST.value if has_shortlists else 1)
    cutoff = Cutoff.empty(logits)

    setting_arguments: list[Tensor | float] = []
    for setting, value in zip(SETTINGS, settings):
        if setting.dtype.is_floating_point:
            setting_arguments += per_row(value, unread=facts)
        else:
            setting_arguments += per_row(value if isinstance(value, Tensor) else int(value), unread=cutoff.mass)
    matrix = logits, logits.stride(0), rows, columns
    launch.run(survey, parts, facts, shortlists, int(has_shortlists), *matrix)
    launch.run(search_rows, rows, *cutoff, facts, shortlists, *matrix, *setting_arguments)  # type: ignore[arg-type]
    return cutoff
