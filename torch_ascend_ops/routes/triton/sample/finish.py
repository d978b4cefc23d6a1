"""The last launch, which gives a token to every row that has none yet."""

import triton.language as tl

from ..launch import kernel, value_of
from .notes import EDGE, SETTLED, WEIGHT, find_top, trim_in
from .nucleus import race_in_nucleus, weigh_row
from .race import find_first_top
from .settings import LOWEST_LOGIT, floor_for, is_good_row, needs_trim


@kernel
def finish_rows(
    out: tl.tensor, all_notes: tl.tensor, notes_stride: tl.int64,
    all_logits: tl.tensor, row_stride: tl.int64, rows: tl.int64, vocabulary: tl.int64,
    seeds: tl.tensor, seed_stride: tl.int64, positions: tl.tensor, position_stride: tl.int64,
    temperatures: tl.tensor, temperature_stride: tl.int64, temperature_of_all: tl.float32,
    top_ks: tl.tensor, top_k_stride: tl.int64, top_k_of_all: tl.int64,
    top_ps: tl.tensor, top_p_stride: tl.int64, top_p_of_all: tl.float32,
    min_ps: tl.tensor, min_p_stride: tl.int64, min_p_of_all: tl.float32, min_p_first: tl.int64,
) -> None:  # fmt: skip
    columns = vocabulary.to(tl.int32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        logits = all_logits + row * row_stride
        notes = all_notes + row * notes_stride
        position = tl.load(positions + row * position_stride)
        temperature = value_of(row, temperatures, temperature_stride, temperature_of_all)
        top_k = value_of(row, top_ks, top_k_stride, top_k_of_all)
        top_p = value_of(row, top_ps, top_p_stride, top_p_of_all)
        min_p = value_of(row, min_ps, min_p_stride, min_p_of_all)
        top, top_part = find_top(notes, columns)
        if is_good_row(top, position, temperature, top_k, top_p, min_p) == 0:
            tl.store(out + row, -1)
        elif temperature == 0:
            tl.store(out + row, find_first_top(logits, columns, notes, top, top_part))
        else:
            edge = tl.full((), LOWEST_LOGIT, tl.float32)
            weight = tl.zeros((), tl.float32)
            if needs_trim(vocabulary, top_k, top_p, min_p, min_p_first):
                edge = tl.load(trim_in(notes, columns) + EDGE)
                weight = tl.load(trim_in(notes, columns) + WEIGHT)
            elif top_p < 1:
                weight = weigh_row(notes, columns, top, temperature)
            if weight != SETTLED:
                seed = tl.load(seeds + row * seed_stride)
                early_min_p = tl.where(min_p_first != 0, min_p, 0.0)
                token = race_in_nucleus(
                    logits, columns, notes, top, seed, position, temperature, top_p, min_p, early_min_p,
                    edge, weight, floor_for(top, temperature, min_p),
                )  # fmt: skip
                tl.store(out + row, token)
