"""The kernels' results, against the NumPy oracle and the CPU's kernel."""

import math

import numpy as np
import oracle
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_cases import assert_same_kept, kept_by
from offline import IS_EMULATED, IS_INTERPRETED, RUNG
from oracle import LANES, ROUND
from rungs import RUNGS

from torch_ascend_ops.core.box import Box, Shard
from torch_ascend_ops.core.key import Key
from torch_ascend_ops.core.row_keys import RowKeys
from torch_ascend_ops.core.transfers import CPU
from torch_ascend_ops.definition.distributions import DISTRIBUTIONS, NOISE
from torch_ascend_ops.definition.sampler_settings import Settings
from torch_ascend_ops.definition.stream import WordOrder, offset_increment
from torch_ascend_ops.definition.tickets import INVALID_TICKET, NO_TICKET, tokens_of
from torch_ascend_ops.routes.choice import NATIVE_CPU, PLAIN_TORCH
from torch_ascend_ops.routes.jobs import FILLS, Job, Kind
from torch_ascend_ops.routes.plain import PlainTorch
from torch_ascend_ops.routes.proof import SMALLEST_SEED, SMALLEST_TOKEN, fault_of, ulps_apart
from torch_ascend_ops.routes.triton.fill import fill
from torch_ascend_ops.routes.triton.route import Triton

pytestmark = [pytest.mark.skipif(not RUNG.executes, reason="compiled only"), pytest.mark.usefixtures("device")]
emulated = pytest.mark.skipif(not IS_EMULATED, reason="too long for the interpreter")
some_examples = settings(max_examples=5 if IS_INTERPRETED else 150)

ROUTE, VOCABULARY = Triton(), 151_936
DEFINITION = PlainTorch(filler=NATIVE_CPU)
CARRYING = 2**34 - 4  # the next block carries into the counter's high word
INT64 = st.integers(-(2**63), 2**63 - 1)


def assert_same_noise(got, want):
    """The time model's logarithm is exact. The interpreter's is NumPy's, and it truncates to bfloat16."""
    assert ulps_apart(got, want) <= (0 if IS_EMULATED else 4 if got.dtype == torch.float32 else 1)


@pytest.mark.skipif(RUNG is not RUNGS["a2"], reason="a proof compiles every dtype")
@pytest.mark.parametrize("kind", Kind)
def test_the_route_passes_the_proof_of_all_that_it_serves(kind):
    jobs = [Job(kind, name) for name in DISTRIBUTIONS] if kind in FILLS else [Job(kind)]
    served = [job for job in jobs if ROUTE.serves(job, CPU)] or pytest.skip("not served")
    assert {job: fault_of(ROUTE, NATIVE_CPU, job, CPU) for job in served} == dict.fromkeys(served)


def keys_for(rows, columns, seeds=None, positions=None):
    seeds = torch.arange(-2, rows - 2) * 0x123456789ABCDEF if seeds is None else torch.tensor(seeds)
    positions = torch.arange(rows) * (2**31 + 1) if positions is None else torch.tensor(positions)
    return RowKeys("test", seeds, positions, offset_increment(columns))


def filled_box(box, total, seed, offset, dtype=torch.float32):
    out = torch.full((1, box.numel + 1), -1, dtype=dtype)
    fill(out[:, :-1], seed, offset, None, NOISE, Shard(box, total))
    assert out[0, -1] == -1
    return out[0, :-1]


@pytest.mark.parametrize("count", [1, 1025, pytest.param(ROUND + LANES + 7, marks=emulated)])
def test_a_fill_with_a_key_for_each_row(count, dtype):
    seeds, offsets = [-5, 2**40 + 1], [CARRYING - 8, 2**62]
    out = torch.full((2, count + 3), -1, dtype=dtype)
    fill(out[:, :count], torch.tensor(seeds), 8, torch.tensor(offsets), NOISE._replace(parameters=(0.7,)))
    for row, seed, offset in zip(out, seeds, offsets):
        assert_same_noise(row[:count], oracle.noise((count,), seed, offset + 8, 0.7, dtype))
    assert (out[:, count:] == -1).all()


@pytest.mark.parametrize("shard", [None, Shard(Box.within((9, 2000), (2, 5), (6, 300)), 18_000)])
def test_a_grid_may_have_other_lanes(shard):
    draw, key = NOISE._replace(order=WordOrder(3072)), Key.of_ints("test", 7, 8)
    got, want = torch.empty(2, shard.box.numel if shard else 18_000)
    ROUTE.fill(got, draw, key, shard)
    NATIVE_CPU.fill(want, draw, key, shard)
    assert_same_noise(got, want)


@pytest.mark.parametrize(("offset", "read_as"), [(5, 8), (-4, 2**64 - 4)])
def test_an_offset_on_the_device_is_unsigned_and_rounded_up(offset, read_as):
    out = torch.empty(1, 9)
    fill(out, 2**64 - 1, 0, torch.tensor([offset]), NOISE)
    assert_same_noise(out[0], oracle.noise((9,), 2**64 - 1, read_as))


@pytest.mark.parametrize(
    ("whole", "starts", "shape"),
    [
        ((9, LANES + 1), (0, LANES - 5), (9, 6)),
        ((3, 4, 70_000), (1, 1, 33), (2, 2, 1100)),
        ((3, 4, 5, 6, 7), (1, 1, 1, 1, 1), (2, 2, 3, 4, 5)),
        ((2 * ROUND,), (ROUND - 100,), (200,)),
        pytest.param((3 * ROUND,), (ROUND - 100,), (ROUND + 200,), marks=emulated),
        ((3, 2**29 + 5), (0, 2**28 - 9), (3, 30)),
        ((2**31 + 11,), (2**30 - 20,), (50,)),
        ((2**10, 2**20 - 1), (0, 5), (2**10, 1)),
    ],
)
def test_a_shard(whole, starts, shape, dtype):
    ranges = np.ix_(*(range(start, start + size) for start, size in zip(starts, shape)))
    want = oracle.noise_of_large(np.ravel_multi_index(ranges, whole), math.prod(whole), 7, CARRYING, dtype=dtype)
    assert_same_noise(filled_box(Box.within(whole, starts, shape), math.prod(whole), 7, CARRYING, dtype), want)


@some_examples
@given(st.integers(1, 200), st.integers(1, 2**21), st.integers(1, 1500), INT64, st.integers(0, 2**60))
def test_any_column_shard(rows, before, width, seed, block):
    rows, columns = min(rows, 4000 // width), before + width
    want = oracle.noise_at(np.arange(rows)[:, None] * columns + before + np.arange(width), seed, 4 * block)
    box = Box.within((rows, columns), (0, before), (rows, width))
    assert_same_noise(filled_box(box, rows * columns, seed, 4 * block), want)


@pytest.mark.parametrize(
    ("seed_shape", "id_shape"),
    [((), ()), ((), (257,)), ((600,), ()), ((3, 1), (5,)), ((2, 1, 4), (3, 1)), ((2, 1, 3, 1), (4, 1, 2))],
)
@pytest.mark.parametrize("step", [1, 3])
def test_fold_in(seed_shape, id_shape, step):
    seeds, ids = torch.broadcast_tensors(
        *(torch.randint(-(2**63), 2**63 - 1, (*shape, step))[..., -1] for shape in (seed_shape, id_shape))
    )
    got = ROUTE.fold_in(seeds, ids)
    assert got.shape == seeds.shape
    for folded, seed, identifier in zip(*(each.flatten().tolist() for each in (got, seeds, ids))):
        low, high, _, _ = oracle.philox((identifier % 2**32, identifier % 2**64 >> 32, 0, 1), seed)
        assert folded % 2**64 == int(high) * 2**32 + int(low)


@pytest.mark.parametrize("columns", [1, 1500, pytest.param(ROUND + 5, marks=emulated)])
def test_tokens_from_probs(columns, dtype):
    probs, keys = (torch.rand(3, columns + 7) + 0.01).to(dtype)[:, 3:-4], keys_for(3, columns)
    want = oracle.tokens(probs, keys.seeds.tolist(), keys.positions.tolist())
    assert torch.equal(ROUTE.sample_probs(probs, keys), want)


def test_bad_and_extreme_weights():
    probs = torch.rand(1100, 10).t()
    probs[0, 1099], probs[1, 0], probs[2, 1024], probs[3] = math.nan, -1e-45, math.inf, 0
    probs[6], probs[7], probs[8, 1050], probs[9, ::2] = probs[6] * 3e38, probs[7] * 1e-43, 2.0**16, -0.0
    keys = keys_for(10, 1100, positions=[0, 0, 0, 0, -1, 2**61, 2**61 - 1, 1, 2, 3])
    want = NATIVE_CPU.sample_probs(probs[6:], keys.rows(slice(6, None)))
    assert ROUTE.sample_probs(probs, keys).tolist() == [-1] * 6 + want.tolist()
    assert ROUTE.probs_tickets(probs, keys, 0, 1100)[:6].tolist() == [INVALID_TICKET] * 3 + [0] + [INVALID_TICKET] * 2


@pytest.mark.parametrize(
    ("first", "vocabulary"),
    [
        (0, 5000),
        (LANES - 700, 2 * LANES - 1),
        (SMALLEST_TOKEN - 3, VOCABULARY),
        (2**29 - 9, 2**30),
        (2**31 - 1401, 2**31 - 1),
    ],
)
def test_tickets_of_a_shard(first, vocabulary):
    probs, keys = torch.rand(3, 1400), keys_for(3, vocabulary, [SMALLEST_SEED, 1, 2], [0, 1, 2**40])
    probs[2, -1] = 1e30
    got, want = (route.probs_tickets(probs, keys, first, vocabulary) for route in (ROUTE, NATIVE_CPU))
    assert torch.equal(got, want) or not IS_EMULATED
    assert torch.equal(ROUTE.decide("test", "probs", got), tokens_of(want))


@emulated
def test_close_races_against_the_finest_noise():
    """Every score is about 1, so each of the finest values wins only if it is right to a few bits in a million."""
    noise = oracle.fine_noise((VOCABULARY,), SMALLEST_SEED)
    finest = noise.argsort()[:6]
    probs = noise.repeat(12, 1)
    probs[torch.arange(12), finest.repeat(2)] *= torch.tensor([1 + 2e-6] * 6 + [1 - 2e-6] * 6)
    keys = keys_for(12, VOCABULARY, [SMALLEST_SEED] * 12, [0] * 12)
    assert ROUTE.sample_probs(probs, keys).tolist() == finest.tolist() + [0] * 6


def assert_same_tokens(logits, chosen, keys=None, definition=DEFINITION):
    """Both those that are drawn and those that are kept."""
    keys = keys or keys_for(*logits.shape)
    want = tokens_of(definition.logits_tickets(logits, keys, chosen))
    assert ROUTE.sample_logits(logits, keys, chosen).tolist() == want.tolist()
    assert_same_kept(kept_by(ROUTE, logits, chosen), kept_by(PLAIN_TORCH, logits, chosen))


def test_settings_for_each_row(dtype):
    logits = (torch.randn(8, 1300) * 2).to(dtype)[:, :1200]
    logits[3], logits[4, ::3], logits[5] = logits[3].round(), -math.inf, 0
    logits[5, ::2] = -0.0
    temperature = torch.tensor([0, 1, 0.5, 2, 3e38, 1, 1e-40, 0.7])
    top_k, top_p = torch.tensor([0, -1, 7, 9, 1199, 2, 2**62, 50]), torch.tensor([1, 1, 1, 0.5, 0.3, 0.9, 1e-30, 0.95])
    min_p = torch.tensor([1, 0.3, 0, 0.6, 0, 1, 0, 0.2])
    for min_p_first in (False, True):
        assert_same_tokens(logits, Settings(temperature, top_k, top_p, min_p, min_p_first))


def test_a_bad_row_or_setting_gives_no_token():
    logits, positions = torch.randn(16, 40), [0, 0, 0, -1, 2**61] + [0] * 11
    logits[0, 39], logits[1, 0], logits[2] = math.nan, math.inf, -math.inf
    temperature, top_k, top_p, min_p = torch.ones(16), torch.full((16,), -1), torch.ones(16), torch.zeros(16)
    temperature[5:8], top_k[8] = torch.tensor([-1, math.nan, math.inf]), -2
    top_p[9:12], min_p[12:15] = torch.tensor([[0, 1.5, math.nan], [-0.1, 1.5, math.nan]])
    temperature[15], chosen = 0, Settings(temperature, top_k, top_p, min_p)
    tokens = ROUTE.sample_logits(logits, keys_for(16, 40, positions=positions), chosen)
    assert tokens.tolist() == [-1] * 15 + [logits[15].argmax()]
    masses = kept_by(ROUTE, logits, chosen)[1].tolist()
    assert masses[:3] + masses[5:] == [INVALID_TICKET] * 2 + [NO_TICKET] + [INVALID_TICKET] * 10 + [2**38]


EDGY = [0.0, -0.0, 1e-45, -1e-45, 1.0, 1.0000001, -1.0, -90.0, 3e38, -3e38, -math.inf]
TEMPERATURES = st.sampled_from([0.0, 1e-45, 0.3, 1.0, 50.0, 2.0**100, 3e38])
TOP_PS = st.sampled_from([1.0, 1 - 2.0**-24, 0.5, 0.25, 1e-45]) | st.floats(2.0**-7, 1, width=32)


@some_examples
@given(
    st.lists(st.sampled_from(EDGY) | st.floats(-8, 8, width=32), min_size=1, max_size=24),
    st.builds(
        Settings,
        TEMPERATURES,
        st.integers(-1, 12),
        TOP_PS,
        st.sampled_from([0.0, 1e-45, 0.05, 0.5, 1.0]),
        st.booleans(),
    ),
)
def test_any_short_row(row, chosen):
    assert_same_tokens(torch.tensor(row).expand(2 if IS_INTERPRETED else 16, -1), chosen)


def long_rows(kind, rows, columns):
    logits = torch.randn(rows, columns) * 3
    if kind == "one lane":  # more of the largest logits in one lane than a shortlist can hold
        logits[:, 5:20_000:1024] += 14
    elif kind == "ties":
        logits = logits.round().clamp(max=9)
    elif kind == "masked":
        logits[:, 3 : columns - 20] = -math.inf
    elif kind == "flat":
        logits[:] = 1
    return logits


@pytest.mark.parametrize("kind", ["plain", "one lane"])
def test_a_row_with_shortlists(kind):
    assert_same_tokens(long_rows(kind, 1, 41_000).bfloat16(), Settings(2.0, 12, 0.9))


@emulated
@pytest.mark.parametrize("kind", ["plain", "one lane", "ties", "masked", "flat"])
def test_long_rows(kind, dtype, device):
    device.programs = 7
    temperature = torch.tensor([0, 1, 9, 9, 0.7, 0.5, 2, 1])
    top_k, top_p = torch.tensor([0, 0, 12, 50, 50, 0, 5000, 0]), torch.tensor([1, 1, 1, 0.95, 0.95, 0.9, 0.8, 0.4])
    logits = long_rows(kind, 8, LANES + 9000).to(dtype)
    assert_same_tokens(logits, Settings(temperature, top_k, top_p), definition=NATIVE_CPU)
    assert_same_tokens(logits[:4], Settings(2.0, top_k[4:], top_p[4:], 0.02, True), definition=NATIVE_CPU)


@emulated
@pytest.mark.parametrize("columns", [5000, 85_000])
@pytest.mark.parametrize(("top_k", "top_p", "kept"), [(3, 1.0, 9), (0, 0.5, 5), (0, 0.61, 6), (2, 0.3, 3)])
def test_exactly_these_ties_stay(columns, top_k, top_p, kept):
    """Over many seeds, every token that stays is drawn, and no other."""
    logits = torch.randn(columns) - 60
    tokens = [4998, 7, 2047, 2048, 2049, 3000, 4095, 4096, columns - 1]
    logits[tokens] = torch.tensor([1.001] + [1.0] * 8)
    got = ROUTE.sample_logits(logits.expand(70, -1), keys_for(70, columns), Settings(1.0, top_k, top_p))
    assert set(got.tolist()) == set(tokens[:kept])


@emulated
def test_a_token_depends_neither_on_the_batch_nor_on_the_cores(device):
    logits, keys, chosen = long_rows("plain", 5, 50_000), keys_for(5, 50_000), Settings(1.5, 400, 0.99)
    together = ROUTE.sample_logits(logits, keys, chosen)
    for row, device.programs in enumerate([1, 2, 10, 40, 48]):
        assert ROUTE.sample_logits(logits[row : row + 1], keys.rows(slice(row, row + 1)), chosen) == together[row]
