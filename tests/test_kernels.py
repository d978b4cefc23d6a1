"""The native kernels, called directly, against the definition: whole tickets, so that scores count too."""

import ctypes
import ctypes.util
import math
import platform

import numpy as np
import oracle
import pytest
import torch
from helpers import FLOATS, assert_same, python
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import SMALLEST_NOISE, awkward_rows, barely_winning, check_logits

from torch_ascend_ops import _cpu
from torch_ascend_ops.definition import sampling
from torch_ascend_ops.routes.cpu import DTYPE_CODES

EXPONENTIAL = _cpu.DISTRIBUTIONS.index("exponential")


def matrix(rows):
    return rows.data_ptr(), DTYPE_CODES[rows.dtype], rows.shape, rows.stride()


def addresses(*tensors):
    return [each.data_ptr() for each in tensors]


def fill(kernels, box, seed, lambd=1.0, dtype=torch.float32):
    out = torch.empty(box[1], dtype=dtype)
    kernels.fill(out.data_ptr(), DTYPE_CODES[dtype], EXPONENTIAL, [lambd], seed, 0, box, 0, 2**28)
    return out


def probs_tickets(kernels, probs, seeds, first=0, vocabulary=None):
    positions, tickets = torch.zeros_like(seeds), torch.empty_like(seeds)
    place = 0, first, first, vocabulary or probs.shape[1]
    kernels.sample_probs(matrix(probs), *addresses(seeds, positions), 4, *place, tickets.data_ptr())
    return tickets


def logits_tickets(kernels, logits, seeds, settings):
    positions, tickets = torch.zeros_like(seeds), torch.empty_like(seeds)
    kernels.sample_logits(matrix(logits), *addresses(seeds, positions), 4, *addresses(*settings, tickets))
    return tickets


def on_every_kernel(logits, seeds, settings):
    return [logits_tickets(kernels, logits, seeds, settings) for kernels in _cpu.supported_kernels()]


@given(
    count=st.integers(1, 40) | st.integers(41, 3000),
    dtype=st.sampled_from(FLOATS),
    seed=st.integers(0, 2**63 - 1),
    settings=st.lists(
        st.tuples(
            st.sampled_from([1.0, 1.0, 0.7, 30.0, 0.0, 1e-3, 1e-42, 2.0**100, 3e38]),
            st.just(0) | st.integers(1, 60) | st.integers(61, 3000),
            st.sampled_from([1.0, 1 - 2**-24, 0.95, 0.5, 0.1, 0.01, 1e-3, 1e-45]),
        ),
        min_size=4,
        max_size=4,
    ),
)
def test_awkward_logits(count, dtype, seed, settings):
    check_logits(on_every_kernel, count, dtype, seed, settings)


def test_awkward_logits_longer_than_a_row_of_the_stream():
    check_logits(on_every_kernel, 170_003, torch.float32, 1, [(1.0, 0, 1e-3), (1.0, 100_000, 0.6)])


def test_the_nucleus_ends_on_exactly_the_right_token(kernels):
    """Where each token would beat all that rank above it, the winner is the nucleus's last."""
    noise = oracle.fine_noise([1000], 3)
    top_p = torch.linspace(1e-3, 1, 500)
    logits = (0.5 * noise.log()).expand(len(top_p), -1)
    settings = torch.ones_like(top_p), torch.zeros_like(top_p, dtype=torch.int64), top_p
    got = logits_tickets(kernels, logits, torch.full([len(top_p)], 3), settings)
    assert_same(got, sampling.logits_tickets(logits, noise, *settings))
    assert len(got.unique()) > 490


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_bad_value_is_seen_in_any_column(kernels, dtype, bad):
    rows, seeds = torch.ones(300, 300, dtype=dtype).fill_diagonal_(bad), torch.arange(300)
    settings = torch.ones(300), torch.zeros_like(seeds), torch.ones(300)
    assert (logits_tickets(kernels, rows, seeds, settings) == 2**63 - 1).all()
    assert (probs_tickets(kernels, rows, seeds) == 2**63 - 1).all()


@given(
    count=st.integers(1, 3000),
    first=st.sampled_from([0, 0, 1, 100, 1000, oracle.LANES - 77]),
    dtype=st.sampled_from(FLOATS),
    scale=st.sampled_from([1.0, 1e-41, 2.0**15, 2.0**16, 1e30]),
    stride=st.sampled_from([1, 3]),
    seed=st.integers(0, 2**63 - 1),
)
def test_awkward_weights_in_any_shard(count, first, dtype, scale, stride, seed):
    vocabulary = first + count + seed % 2
    noise = oracle.fine_noise([vocabulary], seed)[first : first + count]
    weights = (torch.stack(list(awkward_rows(noise).values())).exp() * scale).to(dtype)
    weights = weights.repeat_interleave(stride, 1)[:, ::stride]
    for kernels in _cpu.supported_kernels():
        got = probs_tickets(kernels, weights, torch.full([len(weights)], seed), first, vocabulary)
        assert_same(got, sampling.race(weights, noise, first))


@pytest.mark.parametrize(("seed", "token"), SMALLEST_NOISE)
def test_pruning_spares_a_light_token_that_barely_wins(kernels, seed, token):
    seeds = torch.full([41], seed)
    # Each length gives the token another place in its cell, and each start another place in its group.
    for extra in range(30):
        first = max(0, token - 500 - 7 * extra)
        weights, noise = barely_winning(seed, token, first, 1000 + extra)
        for scale in 1.0, 2.0**100, 2.0**-110:
            got = probs_tickets(kernels, weights * scale, seeds, first, first + 1000 + extra)
            assert_same(got, sampling.race(weights * scale, noise, first))

        weights, noise = barely_winning(seed, token, 0, token + 300 + extra)
        settings = torch.full([41], 0.7), torch.zeros_like(seeds), torch.ones(41)
        logits = weights.log() * 0.7
        want = sampling.logits_tickets(logits, noise, settings[0], None, None)
        assert len((want % 2**31).unique()) == 2
        assert_same(logits_tickets(kernels, logits, seeds, settings), want)


@given(
    first=st.sampled_from([0, 5, oracle.LANES - 300, oracle.ROUND - 300]),
    runs=st.integers(1, 200),
    length=st.sampled_from([1, 2, 7, 33, 300]),
    gap=st.sampled_from([1, 3, 40, 255, 1000, oracle.LANES - 2]),
    dtype=st.sampled_from(FLOATS),
)
def test_narrow_boxes(first, runs, length, gap, dtype):
    index = first + np.arange(runs)[:, None] * (length + gap) + np.arange(length)
    want = oracle.noise_at(index, 7, dtype=dtype).view(runs, length)
    for kernels in _cpu.supported_kernels():
        assert_same(fill(kernels, (first, [runs, length], [length + gap, 1]), 7, dtype=dtype), want)


def test_a_draw_must_match_its_distribution(kernels):
    out = torch.zeros(1)
    for index, reals, message in (len(_cpu.DISTRIBUTIONS), [1.0], "no distribution"), (EXPONENTIAL, [], "takes 1"):
        with pytest.raises(ValueError, match=message):
            kernels.fill(out.data_ptr(), 0, index, reals, 0, 0, (0, [1], [1]), 0, 1)
    assert out == 0


@pytest.fixture
def odd_floats():
    """Calling the result makes this thread flush denormals and round towards zero, until the test ends."""
    libm = ctypes.CDLL(ctypes.util.find_library("m"))

    def start():
        assert torch.set_flush_denormal(True)
        assert libm.fesetround({"x86_64": 0xC00, "aarch64": 0xC00000}[platform.machine()]) == 0

    torch.set_num_threads(2)
    torch.ones(2**20).sum()  # a worker that started later would inherit the mode, and keep it
    yield start
    libm.fesetround(0)
    torch.set_flush_denormal(False)


def flushed(count=1):
    """How many of `count` denormals torch's threads lose."""
    return count - (torch.ones(count, dtype=torch.int32).view(torch.float32) * 1).view(torch.int32).count_nonzero()


@pytest.mark.parametrize("count", [8, 50_000])
def test_results_do_not_follow_the_floating_point_mode(kernels, odd_floats, count):
    seeds, noise = torch.full([4], 5), oracle.fine_noise([count], 5)
    tiny = torch.rand(4, count) * 1e-41
    settings = torch.full([4], 1e-41), torch.tensor([0, 5, 0, 5]), torch.tensor([1, 1, 0.5, 0.5])
    want = [oracle.noise([count], 5, lambd=lambd) for lambd in (0.1, 1e38)]
    want += sampling.race(tiny, noise), sampling.logits_tickets(tiny, noise, *settings)
    odd_floats()
    got = [fill(kernels, (0, [count], [1]), 5, lambd) for lambd in (0.1, 1e38)]
    got += probs_tickets(kernels, tiny, seeds), logits_tickets(kernels, tiny, seeds, settings)
    assert flushed() == 1
    assert [each.numpy().tobytes() for each in got] == [each.numpy().tobytes() for each in want]


def test_standard_floats_nests_and_restores(odd_floats):
    odd_floats()
    with pytest.raises(KeyError), _cpu.StandardFloats():
        with _cpu.StandardFloats():
            assert flushed() == 0
        assert flushed() == 0
        raise KeyError
    assert flushed() == 1


WORKERS_THAT_FLUSH = """
import torch
torch.set_num_threads(3)
torch.set_flush_denormal(True)
torch.ones(2**20).sum()  # the workers inherit the mode
torch.set_flush_denormal(False)

import oracle
from test_kernels import _cpu, fill, flushed
kernels, count = _cpu.current_kernels(), 3 * 2**18
assert flushed(count) == count * 2 // 3
with _cpu.StandardFloats():
    assert flushed(count) == 0
got = fill(kernels, (0, [count], [1]), 5, 1e38)
assert got.numpy().tobytes() == oracle.noise([count], 5, lambd=1e38).numpy().tobytes()
assert flushed(count) == count * 2 // 3
"""


def test_workers_are_held_in_the_standard_mode_and_then_restored():
    python("-c", WORKERS_THAT_FLUSH)
