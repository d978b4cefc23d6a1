"""The first launch, which all cores share however few the rows are. Most logits are read by nothing else."""

import triton.language as tl

from ..launch import kernel, load_tile, store_tile, value_of
from .notes import GROUP, PART, count_groups, count_parts, part_tops_in, part_weights_in
from .primitives import INFINITY, larger, largest_along
from .scores import exponents_of
from .settings import LOWEST_LOGIT, has_top_k


@kernel
def survey_parts(
    all_notes: tl.tensor, notes_stride: tl.int64,
    all_logits: tl.tensor, row_stride: tl.int64, rows: tl.int64, vocabulary: tl.int64,
    temperatures: tl.tensor, temperature_stride: tl.int64, temperature_of_all: tl.float32,
    top_ks: tl.tensor, top_k_stride: tl.int64, top_k_of_all: tl.int64,
    top_ps: tl.tensor, top_p_stride: tl.int64, top_p_of_all: tl.float32,
) -> None:  # fmt: skip
    columns = vocabulary.to(tl.int32)
    parts = count_parts(vocabulary)
    for job in range(tl.program_id(0), rows * parts, tl.num_programs(0)):
        row = job // parts
        part = job - row * parts
        notes = all_notes + row * notes_stride
        logits = load_tile(all_logits + row * row_stride + part * PART, vocabulary - part * PART, -INFINITY, PART)
        groups = tl.reshape(logits, (PART // GROUP, GROUP))
        peaks = largest_along(groups, 1)
        first_group = part * (PART // GROUP)
        store_tile(notes + first_group, count_groups(vocabulary) - first_group, peaks)
        # The top stays a vector. A scalar would wait for the vector unit, and so would the next part's load.
        top = largest_along(peaks[None, :], 1)
        tl.store(part_tops_in(notes, columns) + part + tl.arange(0, 1), top)

        temperature = value_of(row, temperatures, temperature_stride, temperature_of_all)
        top_k = value_of(row, top_ks, top_k_stride, top_k_of_all)
        top_p = value_of(row, top_ps, top_p_stride, top_p_of_all)
        if (top_p < 1) & (temperature > 0) & (has_top_k(top_k, vocabulary) == 0):
            tops = tl.gather(larger(top, LOWEST_LOGIT), tl.zeros((GROUP,), tl.int32), 0)
            weights = tl.exp(exponents_of(groups, tops[None, :], temperature))
            weight = tl.sum(tl.sum(weights, 1)[None, :], 1)
            tl.store(part_weights_in(notes, columns) + part + tl.arange(0, 1), weight)
