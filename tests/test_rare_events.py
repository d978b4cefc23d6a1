"""Bernoulli's odds below one step of `m`, and the float64 draws. Both use the later digits of an element's fraction."""

import math
from fractions import Fraction

import mpmath
import numpy as np
import oracle
import pytest
import torch
from helpers import assert_same, refused, seeds
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import torch_ascend_ops as ao
from torch_ascend_ops.ops.draws.exponential import fill_wide_exponential

STEP = 2.0**-23
# Elements of the seed 0 whose m is the least and the greatest. The test below checks that.
LOWEST, HIGHEST = 14_298_958, 7_549_948


def neighbours(fraction):
    """The greatest float that is not above it, and the next."""
    below = float(fraction)
    below = below if below <= fraction else math.nextafter(below, 0)
    return below, math.nextafter(below, 1)


@given(
    seed=seeds,
    first=st.integers(0, 2**40) | st.just(2**34 - 9),
    count=st.sampled_from([1, 7, 64, 300, 1100]),
    dtype=st.sampled_from([torch.bool, torch.float16, torch.int64, torch.float32, torch.float64]),
    data=st.data(),
)
def test_an_element_comes_up_just_when_p_passes_its_fraction(backend, seed, first, count, dtype, data):
    fractions = oracle.fractions(count, seed, first)
    block = {"dtype": dtype, "whole": [2**62], "start": [first]}
    for p in neighbours(data.draw(st.sampled_from(fractions))):
        want = [fraction < p for fraction in fractions]
        assert ao.stateless_bernoulli(count, seed, p, **block).tolist() == want
        assert ao.stateless_bernoulli(count, seed, torch.tensor(p, dtype=torch.float64), **block).tolist() == want


@pytest.mark.parametrize("index", [LOWEST, HIGHEST])
def test_the_first_and_last_cells_are_split_too(backend, index):
    (fraction,) = oracle.fractions(1, 0, index)
    assert min(fraction, 1 - fraction) < STEP
    block = {"whole": [2**62], "start": [index - 2]}
    for p, want in [*zip(neighbours(fraction), (0, 1)), (1e-12, 0), (1 - 1e-12, 1), (0, 0), (1, 1), (5e-324, 0)]:
        assert ao.stateless_bernoulli(200, 0, p, **block)[2] == want
        rows = ao.stateless_bernoulli([2, 5], [1, 0], p, whole=[2, 2**62], start=[0, index - 2])
        assert rows[1, 2] == ao.stateless_bernoulli_(torch.empty(9, 2)[:, 0], 0, p, **block)[2] == want


def test_float32_probabilities_keep_their_digits(backend):
    (fraction,) = oracle.fractions(1, 0, LOWEST)
    p = torch.tensor(float(fraction)) * torch.tensor([1 - 1e-6, 1 + 1e-6])
    assert ao.stateless_bernoulli([2, 1], [0, 0], p[:, None], whole=[2, 2**40], start=[0, LOWEST]).tolist() == [
        [0],
        [1],
    ]


def test_rare_ones_come_at_their_rate():
    flags, p = torch.empty(2**22, dtype=torch.bool), STEP / 4
    ones = sum(int(ao.stateless_bernoulli_(flags, seed, p).count_nonzero()) for seed in range(200))
    assert stats.binomtest(ones, 200 * len(flags), p).pvalue > 0.001  # 25 are due; one step of m would give 100


def test_dropouts_mask_goes_by_m_alone(backend):
    assert ao.stateless_dropout(torch.ones(1), 0, 1e-12, whole=[2**40], start=[LOWEST]).item() == 0


@given(seed=seeds, first=st.integers(0, 2**40) | st.just(2**34 - 9), count=st.integers(1, 600))
def test_a_float64_uniform_is_53_bits_of_the_fraction(backend, seed, first, count):
    block = {"whole": [2**62], "start": [first]}
    want = [math.floor(fraction * 2**53) / 2**53 for fraction in oracle.fractions(count, seed, first)]
    assert ao.stateless_uniform(count, seed, dtype=torch.float64, **block).tolist() == want
    scaled = ao.stateless_uniform(count, seed, -1e300, 0.1, dtype=torch.float64, **block)
    assert scaled.tolist() == [u * (0.1 + 1e300) - 1e300 for u in want]


def test_a_float64_uniform_stays_below_high(backend):
    high = math.nextafter(1, 2)
    assert ao.stateless_uniform(50, 1, 1, high, dtype=torch.float64).tolist() == [1] * 50
    with refused("high - low must be finite in float64"):
        ao.stateless_uniform(1, 1, -1e308, 1e308, dtype=torch.float64)


def test_a_float64_normal_is_box_muller_to_its_last_bits(backend):
    u = ao.stateless_uniform([200, 2], 5, dtype=torch.float64).tolist()
    with mpmath.workdps(40):
        want = [
            float(mpmath.sqrt(-2 * mpmath.log(first)) * wave(2 * mpmath.pi * second))
            for first, second in u
            for wave in (mpmath.sin, mpmath.cos)
        ]
    np.testing.assert_allclose(ao.stateless_normal(400, 5, dtype=torch.float64), want, rtol=1e-15)


@pytest.mark.parametrize("name", ["uniform", "normal", "trunc_normal"])
def test_float64_is_the_same_on_every_backend_and_in_every_form(backend, name):
    draw = getattr(ao, f"stateless_{name}")
    with ao.use_backend("torch"):
        want = draw([7, 1001], 3, 0.1, 0.7, dtype=torch.float64)
    assert_same(draw([7, 1001], 3, 0.1, 0.7, dtype=torch.float64), want)
    assert_same(draw([3, 70], 3, 0.1, 0.7, dtype=torch.float64, whole=[7, 1001], start=[2, 5]), want[2:5, 5:75])
    assert_same(draw([2, 1001], [9, 3], 0.1, 0.7, dtype=torch.float64)[1], want[0])
    strided = torch.empty(1001, 7, dtype=torch.float64).t()
    assert_same(getattr(ao, f"stateless_{name}_")(strided, 3, 0.1, 0.7), want)
    assert len(want.unique()) == want.numel() and (want != want.float()).all()
    assert (want - draw([7, 1001], 3, 0.1, 0.7)).abs().median() < 2e-7


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16])
@pytest.mark.parametrize(("a", "b"), [(0, math.inf), (-math.inf, -3), (-math.inf, math.inf), (-1, 1e300)])
def test_a_truncation_may_be_open(dtype, a, b):
    values = ao.stateless_trunc_normal(50_000, 4, 0.0, 1.0, a, b, dtype=dtype)
    assert values.isfinite().all() and a <= values.min() and values.max().item() <= b
    assert stats.kstest(values.double(), stats.truncnorm(a, min(b, 50)).cdf).pvalue > (
        0.001 if dtype.itemsize > 2 else 0
    )
    near = ao.stateless_trunc_normal(50_000, 4, 0.0, 1.0, max(a, -500), min(b, 500), dtype=dtype)
    assert_same(values, near)


def test_the_float64_exponential_refines_the_float32_one(backend):
    got = fill_wide_exponential(torch.empty(3000, dtype=torch.float64), 7, 0.3)
    lanes = np.arange(3000)
    first, second = (oracle.philox((0, 0, lanes, 0), 7 ^ mask)[0] for mask in oracle.DIGIT_SEEDS[:2])
    u = [Fraction(int(a) << 21 | int(b) >> 11, 2**53) for a, b in zip(first, second)]
    np.testing.assert_allclose(got, [-math.log(each) / 0.3 for each in u], rtol=1e-15)
    with refused("unsupported dtype torch.float64"):
        ao.stateless_exponential_(got, 7)
