"""The repair of a device's quotients, against NumPy's IEEE division. Here the CPU pretends to be such a device."""

import contextlib

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from near_ties import assert_same_bits, hardest_fractions, ieee_quotients
from torch.overrides import TorchFunctionMode

from torch_ascend_ops.definition import division

ERRORS = pytest.mark.parametrize("ulps", [-1, 0, 1])
SMALLEST_NORMAL, LARGEST = 2.0**-126, torch.finfo(torch.float32).max


class SpoiledDivision(TorchFunctionMode):
    """Moves each quotient by `ulps`, and takes denormals for 0 as a 950 does."""

    def __init__(self, ulps):
        super().__init__()
        self.ulps, self.divisions = ulps, 0

    def __torch_function__(self, function, types, arguments=(), options=None):
        if "div" not in function.__name__:
            return function(*arguments, **(options or {}))
        self.divisions += 1
        quotients = flushed(function(*map(flushed, arguments)))
        moved = (quotients.view(torch.int32) + self.ulps).view(torch.float32)
        return torch.where(quotients.isfinite() & (quotients != 0), moved, quotients)


def flushed(x):
    return torch.where(x.abs() < SMALLEST_NORMAL, x * 0, x)


@contextlib.contextmanager
def on_a_device(ulps):
    with pytest.MonkeyPatch.context() as patch, SpoiledDivision(ulps) as spoiled:
        patch.setattr(division, "divides_exactly", lambda tensor: False)
        yield
    assert spoiled.divisions == 1


def fractions_of_any_size():
    """Each significand is random, short (so that quotients are exact or tie), next to a power of two, or hardest."""
    generator = np.random.default_rng(0)
    pairs = [
        generator.integers(2**23, 2**24, (2, 200_000)),
        generator.integers(8, 16, (2, 100_000)) << 20,
        generator.choice([2**23, 2**23 + 1, 2**23 + 4095, 2**24 - 2, 2**24 - 1], (2, 100_000)),
        np.tile(hardest_fractions(2000), 50),
    ]
    significands = np.concatenate(pairs, 1)
    values = np.ldexp(significands.astype(float), generator.integers(-149, 128, significands.shape) - 23)
    return torch.from_numpy(values.astype(np.float32))


@ERRORS
def test_divide_is_ieee_over_all_of_float32(ulps):
    dividends, divisors = fractions_of_any_size()
    dividends[::2] *= -1
    with on_a_device(ulps):
        got = division.divide(dividends, divisors)
    assert_same_bits(got, ieee_quotients(dividends, divisors))


@ERRORS
@given(st.lists(st.floats(width=32), min_size=1), st.floats(2.0**-149, LARGEST, width=32))
@example([0.0, -0.0, np.inf, -np.inf, np.nan, LARGEST, 2.0**-149], 2.0**-149)
@example([LARGEST, -LARGEST, LARGEST * (1 - 2.0**-24)], 1 - 2.0**-24)
@example([n * 2.0**-149 for n in range(-30, 30)], 6.0)  # ties go to the even neighbour
def test_divide_is_ieee_for_any_row(ulps, row, divisor):
    dividends, divisors = torch.tensor([row]), torch.tensor([[divisor]])
    with on_a_device(ulps):
        got = division.divide(dividends, divisors)
    assert_same_bits(got, ieee_quotients(dividends, divisors))


@ERRORS
@pytest.mark.parametrize(
    ("function", "sign", "least", "greatest"),
    [(division.divide_moderate_, 1, 2.0**-100, 2.0**127), (division.divide_exponents_, -1, 2.0**-98, np.inf)],
)
def test_the_cheaper_forms_are_ieee_in_their_ranges(ulps, function, sign, least, greatest):
    sizes, divisors = fractions_of_any_size()
    sizes[:100], sizes[100:200] = 0, np.inf
    want = ieee_quotients(sizes, divisors)
    is_moderate = (sizes >= least) & (want >= least) & (want <= greatest)
    in_range = (is_moderate | (sizes == 0) | sizes.isinf()) & (divisors >= SMALLEST_NORMAL)
    with on_a_device(ulps):
        got = function(sizes * sign, divisors)
    assert in_range.sum() > 200_000
    assert_same_bits(got[in_range], want[in_range] * sign)


@pytest.mark.parametrize("function", [division.divide, division.divide_moderate_, division.divide_exponents_])
def test_a_cpu_only_divides(function):
    dividends, divisors = torch.zeros(3), torch.ones(3)
    with torch.profiler.profile() as profile:
        function(dividends, divisors)
    assert [event.name.rstrip("_") for event in profile.events()] == ["aten::div"]
