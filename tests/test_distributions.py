"""The values of uniform, normal, trunc_normal, bernoulli, randint, randperm and multinomial with replacement."""

import itertools
import math
from collections import Counter

import mpmath
import numpy as np
import oracle
import pytest
import torch
from helpers import FLOATS, assert_same, refused, seeds
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import torch_ascend_ops as ao
from torch_ascend_ops.definition import exact
from torch_ascend_ops.definition.distributions import Draw

EVERY_M = torch.arange(2**23) * 2.0**-23
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]


def transformed(name, m, *parameters, dtype=torch.float32):
    draw = Draw.of("test", name, dtype, *parameters)
    return torch.cat([draw.distribution.transform(part, *draw.parameters) for part in m.split(2**15)]).to(dtype)


@pytest.mark.parametrize("case", oracle.VECTORS["draws"], ids=lambda case: f"{case['function']}, {case['source']}")
def test_known_answers(backend, case):
    drawn = getattr(ao, case["function"])(case["numel"], case["seed"], *case["parameters"])
    got = [drawn[int(index)].item() for index in case["values"]]
    assert got == pytest.approx(list(case["values"].values()), rel=0, abs=case.get("within", 0))


@given(
    seed=seeds,
    count=st.integers(0, 3000),
    low=st.floats(-1e3, 1e3),
    width=st.floats(20, 1e4),
    dtype=st.sampled_from(FLOATS),
)
def test_uniform_is_the_formula_or_the_nearest_value_inside(backend, seed, count, low, width, dtype):
    high = low + width
    got = ao.stateless_uniform(count, seed, low, high, dtype=dtype).double()
    formula = oracle.line(count, seed) * (np.float32(high) - np.float32(low)) + np.float32(low)
    rounded = torch.from_numpy(formula).to(dtype)
    toward_middle = rounded.nextafter(torch.full_like(rounded, low + width / 2)).double()
    is_inside = (rounded.double() >= low) & (rounded.double() < min(high, float(np.float32(high))))
    assert_same(got, torch.where(is_inside, rounded.double(), toward_middle))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("low", "high"), [(0, 1), (-1, 0), (0.7, 0.9), (-0.1, 0.7), (1, 1.01), (0, 1e-7)])
def test_uniform_reaches_its_ends_and_stays_within(dtype, low, high):
    least, greatest = transformed("uniform", EVERY_M[[0, -1]], low, high, dtype=dtype).tolist()
    info = torch.finfo(dtype)
    step = max(abs(low), abs(high), info.tiny) * info.eps * 2
    assert low <= least <= low + step and high - step <= greatest < high


def test_the_normal_is_within_its_bound_for_every_pair():
    first, second = EVERY_M.clamp(min=1e-7), EVERY_M.double() * (2 * math.pi)
    radius = torch.cat([exact.root(exact.log(*exact.split(part)) * -2) for part in first.split(2**15)])
    sine, cosine = map(torch.cat, zip(*map(exact.sine_and_cosine, EVERY_M.split(2**15))))
    radius_error = (radius - (-2 * first.double().log()).sqrt()).abs().max()
    wave_error = max((sine - second.sin()).abs().max(), (cosine - second.cos()).abs().max())
    assert radius_error + radius.max() * (wave_error + 2**-24) < 2e-6 and radius.max() == pytest.approx(
        5.6777, abs=1e-4
    )


@given(
    seed=seeds, count=st.integers(0, 3000), mean=st.floats(-9, 9), std=st.floats(0, 9), dtype=st.sampled_from(FLOATS)
)
def test_normal_is_box_muller_scaled_and_rounded_once(backend, seed, count, mean, std, dtype):
    z = ao.stateless_normal(count, seed)
    np.testing.assert_allclose(z, oracle.normal(count, seed), rtol=0, atol=4e-6)
    assert_same(ao.stateless_normal(count, seed, mean, std, dtype=dtype), (z * std + mean).to(dtype))


def test_the_shapes_and_tails():
    count = 2**22
    z, u = ao.stateless_normal(count, 1), ao.stateless_uniform(count, 1, -3, 5)
    assert stats.kstest(z[: 2**19], "norm").pvalue > 0.001
    assert stats.kstest(u[: 2**19], "uniform", (-3, 8)).pvalue > 0.001
    for side in (z, -z):
        assert stats.binomtest((side > 4).sum().item(), count, stats.norm.sf(4)).pvalue > 0.001
    assert torch.corrcoef(z.view(-1, 4).t().double()).fill_diagonal_(0).abs().max() < 4.5 / 2**10


TRUNCATIONS = [
    (0, 1, -2, 2),
    (0, 0.02, -2, 2),
    (0.5, 2, -1, 30),
    (0, 1, 3, 3.5),
    (0, 1, -12, -10),
    (-1e4, 1, 0, 1),
    (-1e30, 1e10, 0, 1e-9),
    (0, 1, -1e-6, 2e-6),
    (0, 1e30, 0, 1e-30),
    (0, 1e-30, -3e38, 3e38),
    (5, 1, 0, 1e-3),
]


@pytest.mark.parametrize(("mean", "std", "a", "b"), TRUNCATIONS)
def test_trunc_normal_inverts_its_distribution_function(mean, std, a, b):
    m = torch.cat([EVERY_M[[0, 9, 999]], EVERY_M[50_000::250_000], EVERY_M[[-1000, -10, -1]]])
    values = transformed("trunc_normal", m, mean, std, a, b)
    assert a <= values.min().item() and values.max().item() <= b and (values.diff() >= 0).all()
    with mpmath.workdps(120):

        def beyond(x):  # counted on the side of the mean where it has digits
            z = (mpmath.mpf(x) - mean) / std
            return mpmath.erfc(max(-1e30, min(1e30, z if a > mean else -z)) / mpmath.sqrt(2))

        reached = [float((beyond(x) - beyond(a)) / (beyond(b) - beyond(a))) for x in values.tolist()]
    u, rounding = m.double() + 2**-24, 1e-5 if b < -9 else 1e-6  # of the values themselves, where they are dense
    assert ((torch.tensor(reached, dtype=torch.float64) - u).abs() <= 1e-3 * torch.minimum(u, 1 - u) + rounding).all()
    assert (torch.tensor(reached) - u).abs().max() < 5e-5


@pytest.mark.parametrize("dtype", FLOATS)
def test_trunc_normal_piles_nothing_on_its_bounds_and_keeps_within_them(backend, dtype):
    values = ao.stateless_trunc_normal(200_000, 1, 0.1, 0.3, -0.7, 0.7, dtype=dtype)
    assert_same(
        values, transformed("trunc_normal", torch.from_numpy(oracle.line(200_000, 1)), 0.1, 0.3, -0.7, 0.7, dtype=dtype)
    )
    assert values.double().abs().max() <= 0.7
    if dtype == torch.float32:
        assert stats.kstest(values, stats.truncnorm(-8 / 3, 2, 0.1, 0.3).cdf).pvalue > 0.001
        assert len(transformed("trunc_normal", EVERY_M[-20:], 0.1, 0.3, -0.7, 0.7).unique()) == 20


def test_one_value_where_there_is_no_room(backend):
    assert ao.stateless_uniform(2, 1, 3, 3).tolist() == ao.stateless_normal(2, 1, 3, 0).tolist() == [3, 3]
    assert ao.stateless_trunc_normal(2, 1, 0, 1, 3, 3).tolist() == [3, 3]
    assert ao.stateless_trunc_normal(2, 1, 9, 0, -3, 3).tolist() == [3, 3]


@pytest.mark.parametrize("dtype", [*FLOATS, torch.bool, *INTEGERS])
def test_bernoulli_is_m_below_p(backend, dtype):
    m = torch.from_numpy(oracle.line(3003, 7)).view(3, -1)
    for p in (0, 1, 0.3, m[0, 0].item(), torch.rand(1001), torch.rand(3, 1).double(), m, [[0], [1], [0.5]]):
        assert_same(ao.stateless_bernoulli(m.shape, 7, p, dtype=dtype), (m < torch.as_tensor(p).float()).to(dtype))


@pytest.mark.parametrize("size", [50, 1700], ids=["one slab", "several"])
def test_bernoulli_may_overwrite_its_own_p(size):
    x = torch.rand(size, size)
    want = ao.stateless_bernoulli(x.shape, 1, x.t())
    assert_same(ao.stateless_bernoulli_(x, 1, x.t()), want)


@given(seed=seeds, dtype=st.sampled_from(INTEGERS), data=st.data())
def test_randint_is_the_formula(backend, seed, dtype, data):
    info = torch.iinfo(dtype)
    low = data.draw(st.integers(info.min, info.max) | st.just(info.min))
    high = data.draw(st.integers(low + 1, info.max + 1) | st.just(info.max + 1))
    assert ao.stateless_randint(133, seed, low, high, dtype=dtype).tolist() == oracle.integers(133, seed, low, high)


@pytest.mark.parametrize(("low", "high"), [(-3, 4), (0, 3 * 2**22), (-(2**63), 2**62)])
def test_randint_has_no_bias_in_its_high_or_low_digits(low, high):
    values, parts = ao.stateless_randint(300_000, 3, low, high), 7 if high == 4 else 3
    assert values.dtype == torch.int64 and low <= values.min() and values.max() < high
    for digits in (((values.double() - low) * parts / (high - low)).long(), values % parts):
        assert stats.chisquare(digits.bincount(minlength=parts)).pvalue > 0.001


def test_randperm_is_the_order_of_random_integers(backend):
    want = np.argsort(oracle.integers(200, 5, 0, 2**63), kind="stable").tolist()
    assert ao.stateless_randperm(200, 5).tolist() == ao.stateless_randperm(200, 5, dtype=torch.uint8).tolist() == want
    assert torch.ops.ascend.stateless_randperm(200, torch.tensor([5]), dtype=torch.int32).tolist() == want


def test_every_permutation_is_as_likely():
    seen = Counter(map(tuple, torch.vmap(lambda seed: ao.stateless_randperm(4, seed))(torch.arange(12_000)).tolist()))
    assert set(seen) == set(itertools.permutations(range(4))) and stats.chisquare(list(seen.values())).pvalue > 0.001


@pytest.mark.parametrize("scale", [1.0, 2.0**-149, 2.0**124])
def test_multinomial_with_replacement_searches_the_running_sum(backend, scale):
    weights = torch.tensor([[0, 1, 2, 0, 7, 3, 0], [5, 0, 0, 0, 0, 0, 1]])
    got = ao.multinomial((weights.double() * scale).float(), 500, 3, 8, replacement=True)
    draws = np.reshape(oracle.integers(1000, ao.fold_in(3, "multinomial", 8), 0, 2**62), (2, 500)) / 2**62
    assert got.tolist() == [
        np.searchsorted((w.cumsum(0) / w.sum().double()).numpy(), u, "right").tolist() for w, u in zip(weights, draws)
    ]


def test_multinomial_with_replacement_gives_light_tokens_their_odds():
    weights = torch.full((2**20,), 2e-10)
    weights[7] = 1
    hits = (ao.multinomial(weights, 500_000, 1, replacement=True) != 7).sum().item()
    assert stats.binomtest(hits, 500_000, 1 - 1 / weights.double().sum().item()).pvalue > 0.001


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("uniform", (2, 1), "low must not be above high, got 2.0 and 1.0"),
        ("uniform", (0, math.inf), "high must be finite in torch.float16"),
        ("uniform", (math.nan, 1), "low must be finite"),
        ("uniform", (0, 70_000), "high must be finite in torch.float16, within"),
        ("uniform", (1.0001, 1.0002), "torch.float16 has no value between low=1.0001 and high=1.0002"),
        ("uniform", ("0", 1), "low must be a real number"),
        ("normal", (0, -1), "std must not be negative, got -1.0"),
        ("normal", (math.inf, 1), "mean must be finite"),
        ("normal", (0, math.nan), "std must be finite"),
        ("trunc_normal", (0, 1, 2, -2), "a must not be above b"),
        ("trunc_normal", (0, -1), "std must not be negative"),
        ("trunc_normal", (0, 1, math.inf, math.inf), "a must be finite"),
        ("trunc_normal", (0, 1, 0, math.nan), "b must be finite"),
        ("bernoulli", (1.5,), "p must be from 0 to 1, got 1.5"),
        ("bernoulli", (math.nan,), "p must be from 0 to 1"),
        ("bernoulli", (torch.tensor([0, 0.5, -1]),), "p must be from 0 to 1, got -1.0"),
        ("bernoulli", (torch.tensor([0, math.nan, 1]),), "p must be from 0 to 1, got nan"),
        ("bernoulli", (torch.ones(2),), r"p must be .* broadcast to shape \[2, 3\]"),
        ("randint", (3, 3), "low must be below high, got 3 and 3"),
        ("randint", (0, 129), "low and high must be from -128 to 128 for torch.int8, got 0 and 129"),
        ("randint", (0, 2**63 + 1), "overflows int64"),
        ("randint", (0.0, 5), "low must be an integer"),
    ],
)
def test_bad_parameters(name, arguments, message):
    x = torch.ones(2, 3, dtype=torch.int8 if name == "randint" else torch.float16)
    with refused(f"^stateless_{name}_: .*{message}", x):
        getattr(ao, f"stateless_{name}_")(x, 1, *arguments)
    with refused(f"^stateless_{name}: .*{message}"):
        getattr(ao, f"stateless_{name}")(x.shape, 1, *arguments, dtype=x.dtype)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ao.stateless_uniform(2, 1, -3e38, 3e38), "high - low must be finite in float32"),
        (lambda: ao.stateless_normal(2, 1, dtype=torch.int32), "unsupported dtype torch.int32"),
        (lambda: ao.stateless_randint_(torch.ones(2), 1, 0, 2), "unsupported dtype torch.float32"),
        (lambda: ao.stateless_randperm(-1, 1), "n must be from 0"),
        (lambda: ao.stateless_randperm(257, 1, dtype=torch.uint8), "n must be from 0 to 256 for torch.uint8"),
        (lambda: ao.stateless_randperm(2, [1, 2]), "seed must be one int"),
        (lambda: ao.multinomial(torch.ones(2), 0, 1, replacement=True), "num_samples must be at least 1"),
        (lambda: ao.multinomial(torch.eye(2) - 1, 3, 1, replacement=True), "row 0 of probs has a NaN, a negative"),
        (lambda: ao.multinomial(torch.zeros(2), 3, 1, replacement=True), "row 0 of probs has nothing to choose"),
    ],
)
def test_other_bad_input(call, message):
    with refused(message):
        call()
