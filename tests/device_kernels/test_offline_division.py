"""The emulator's division has the chip's error, and the kernels give the CPU's results in spite of it."""

import ctypes
import os

import oracle
import pytest
import torch
import triton.language as tl
from near_ties import assert_same_bits, hardest_fractions, ieee_quotients, photo_finishes
from offline import IS_EMULATED

from torch_ascend_ops.core.box import Box, Shard
from torch_ascend_ops.core.row_keys import RowKeys
from torch_ascend_ops.definition.distributions import NOISE
from torch_ascend_ops.definition.sampler_settings import Settings
from torch_ascend_ops.definition.stream import offset_increment
from torch_ascend_ops.routes.choice import NATIVE_CPU
from torch_ascend_ops.routes.proof import SMALLEST_SEED, SMALLEST_TOKEN
from torch_ascend_ops.routes.triton.division import repair
from torch_ascend_ops.routes.triton.fill import fill
from torch_ascend_ops.routes.triton.launch import TILE, kernel
from torch_ascend_ops.routes.triton.route import Triton

pytestmark = [pytest.mark.skipif(not IS_EMULATED, reason="only the emulator errs"), pytest.mark.usefixtures("device")]

ROUTE = Triton()


@pytest.fixture(params=["the chip's", "harsh"])
def division(request):
    is_harsh = ctypes.c_bool.in_dll(ctypes.CDLL(os.environ["EMULATOR_LIBRARY"]), "harsh_division")
    is_harsh.value = request.param == "harsh"
    yield request.param
    is_harsh.value = False


@kernel
def divide_both_ways(rough: tl.tensor, repaired: tl.tensor, dividends: tl.tensor, divisors: tl.tensor, count: tl.int64):
    for start in range(0, count, TILE):
        places = tl.arange(0, TILE)
        a, b = tl.load(dividends + start + places), tl.load(divisors + start + places)
        quotients = tl.div_rn(a, b)
        tl.store(rough + start + places, quotients)
        tl.store(repaired + start + places, repair(quotients, a, b))


def keys_at_start(seeds, columns):
    return RowKeys("test", torch.tensor(seeds), torch.zeros(len(seeds), dtype=torch.int64), offset_increment(columns))


def test_quotients_are_off_until_repaired(device, division):
    significands = torch.cat([torch.randint(2**23, 2**24, (2, 2**15)), torch.tensor(hardest_fractions(2**12))], 1)
    dividends, divisors = significands * 2.0 ** torch.randint(-72, 25, significands.shape)
    rough, repaired = torch.empty(2, len(dividends))
    device.run(divide_both_ways, 1, rough, repaired, dividends, divisors, len(dividends))
    want = ieee_quotients(dividends, divisors)
    errors = rough.view(torch.int32) - want.view(torch.int32)
    assert errors.unique().tolist() == [-1, 0, 1]
    assert errors.abs().float().mean().item() == pytest.approx(2 / 3 if division == "harsh" else 0.06, abs=0.01)
    assert_same_bits(repaired, want)


@pytest.mark.parametrize("scale", [1e-30, 1.0, 1e36])
def test_photo_finishes(division, scale):
    weights, order = photo_finishes(24, 3000, scale)
    assert torch.equal(ROUTE.sample_probs(weights, keys_at_start(range(24), 3000)), order[:, 0])


def test_a_later_tile_wins_by_one_ulp(device, division):
    """One worker has both tiles, and may take the second's rough score for a tie with the first's."""
    device.programs = 1
    noise = torch.stack([oracle.fine_noise((2048,), seed) for seed in range(100)])
    weights = torch.zeros_like(noise)
    weights[:, 0] = noise[:, 0]
    weights[:, -1] = noise[:, -1].nextafter(torch.tensor(torch.inf))
    want = ieee_quotients(weights, noise).argmax(-1)
    assert (want == 2047).all()
    assert torch.equal(ROUTE.sample_probs(weights, keys_at_start(range(100), 2048)), want)


def test_the_finest_noise_has_the_cpus_place_in_its_cell(division):
    """Each vocabulary puts two other values after the row. The ticket holds the score, and so shows the noise."""
    for vocabulary in range(SMALLEST_TOKEN + 1, SMALLEST_TOKEN + 100):
        arguments = torch.ones(1, 1), keys_at_start([SMALLEST_SEED], vocabulary), SMALLEST_TOKEN, vocabulary
        assert ROUTE.probs_tickets(*arguments) == NATIVE_CPU.probs_tickets(*arguments)


@pytest.mark.parametrize("temperature", [1e-44, 2.0**-140, 1e-36, 1e-19, 0.7, 1.0, 3e19, 2.0**124, 3e37])
def test_masses_and_photo_finishes_of_logits(division, temperature):
    logits = (photo_finishes(24, 300)[0].double().log() * temperature).float()
    keys, settings = keys_at_start(range(24), 300), Settings(temperature)
    got, want = (route.find_cutoffs("test", logits, settings, needs_mass=True) for route in (ROUTE, NATIVE_CPU))
    assert torch.equal(got.mass, want.mass)
    assert torch.equal(ROUTE.sample_logits(logits, keys, settings), NATIVE_CPU.sample_logits(logits, keys, settings))


@pytest.mark.parametrize("width", [1, 3, 41, 1000])
def test_a_shards_integer_quotients_are_exact(division, width):
    """They come from a float division. In this shard some elements lie exactly at the start of a row of the stream."""
    rows, columns = 3000 // width, oracle.LANES
    out = torch.empty(1, rows * width)
    fill(out, 7, 0, None, NOISE, Shard(Box.within((rows, columns), (0, 0), (rows, width)), rows * columns))
    places = torch.arange(rows)[:, None] * columns + torch.arange(width)
    assert torch.equal(out[0], oracle.noise_at(places.flatten().numpy(), 7, 0))
