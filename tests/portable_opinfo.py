"""Runs torch's own samples and error inputs for its random ops, with use_portable_random off and on.

It prints each that goes differently. It has a process of its own, as importing the samples changes torch's settings.
"""

import itertools
import warnings

import torch
from portable_cases import outcomes_that_differ
from torch.testing._internal.common_methods_invocations import op_db

NAMES = """bernoulli cauchy exponential geometric log_normal multinomial normal rand_like randint randint_like randn
randn_like uniform nn.functional.alpha_dropout nn.functional.dropout nn.functional.dropout2d nn.functional.dropout3d
nn.functional.feature_alpha_dropout nn.functional.fractional_max_pool2d nn.functional.multi_head_attention_forward
nn.functional.scaled_dot_product_attention"""
DTYPES = (
    torch.float32,
    torch.float64,
    torch.float16,
    torch.bfloat16,
    torch.complex64,
    torch.int64,
    torch.uint8,
    torch.bool,
)


def samples_of(info):
    for dtype in DTYPES:
        try:
            samples = list(itertools.islice(info.sample_inputs("cpu", dtype), 40))
        except (RuntimeError, TypeError, ValueError):  # they cannot be made in this dtype
            assert dtype != torch.float32
            continue
        yield from samples
    if info.error_inputs_func is not None:
        yield from (each.sample_input for each in info.error_inputs("cpu"))


def call_of(info, sample):
    def call():
        first = sample.input.clone() if isinstance(sample.input, torch.Tensor) else sample.input
        return info.op(first, *sample.args, **sample.kwargs)

    return call


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    infos = [info for info in op_db if info.name in NAMES.split()]
    assert {info.name for info in infos} == set(NAMES.split())
    calls = {
        f"{info.full_name} {index} {sample.summary()}": call_of(info, sample)
        for info in infos
        for index, sample in enumerate(samples_of(info))
    }
    print(*outcomes_that_differ(calls), f"compared {len(calls)} calls", sep="\n")
