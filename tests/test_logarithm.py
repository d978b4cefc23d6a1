"""The step from a Philox word to a value, on every input that it can have."""

import numpy as np
import oracle
import torch
from helpers import KERNELS

from torch_ascend_ops import _cpu
from torch_ascend_ops.definition.distributions import EXPONENTIAL
from torch_ascend_ops.routes import cpu


def native(kernels, words, lambd, dtype):
    out = torch.empty(len(words), dtype=dtype)
    index = _cpu.DISTRIBUTIONS.index(EXPONENTIAL.name)
    kernels.transform(words.ctypes.data, len(words), index, [lambd], cpu.DTYPE_CODES[dtype], out.data_ptr())
    return out


def test_every_uniform_value_on_every_backend():
    distinct, previous = 0, np.float32(0)
    for words in oracle.words_of_every_uniform():
        u = oracle.uniform(words)
        distinct, previous = distinct + np.count_nonzero(np.diff(u, prepend=previous)), u[-1]
        log = torch.from_numpy(oracle.rounded_log(u))
        in_torch = EXPONENTIAL.transform(torch.from_numpy(words.astype(np.int64)), 1.0)
        assert torch.equal(in_torch, -log)
        # The 16-bit types take a shortcut, and how close it comes to a rounding boundary depends on the rate.
        for dtype, lambd in [(torch.float32, 1.0), (torch.float16, 1.0), (torch.float16, 0.7), (torch.bfloat16, 0.3)]:
            want = (log * (-1 / torch.tensor(lambd))).to(dtype)
            for name, kernels in KERNELS.items():
                assert torch.equal(native(kernels, words, lambd, dtype), want), (name, dtype, lambd, words[0])
    assert distinct + 1 == 79_691_777  # one more is u = 1, which the clamp merges with its neighbour


def test_words_that_round_on_the_way_to_float32(kernels):
    words = np.random.default_rng(0).integers(0, 2**32, 1_000_003, dtype=np.uint32)
    assert torch.equal(
        native(kernels, words, 1.0, torch.float32), -torch.from_numpy(oracle.rounded_log(oracle.uniform(words)))
    )


def test_the_oracle_rounds_the_hardest_case_correctly():
    assert oracle.rounded_log(np.float32([float.fromhex("0x1.827a74p-7")]))[0] == float.fromhex("-0x1.1c2b1ep+2")
