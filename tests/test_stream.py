"""The values of the stream, on every backend."""

import hashlib

import numpy as np
import oracle
import pytest
import torch
from helpers import FLOATS, assert_same, offsets, refused, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import LANES, ROUND, VECTORS
from scipy import stats

import torch_ascend_ops as ao
from torch_ascend_ops.core.box import Box, Shard
from torch_ascend_ops.core.key import Key
from torch_ascend_ops.definition import fill as in_torch
from torch_ascend_ops.definition import philox, stream
from torch_ascend_ops.definition.distributions import NOISE
from torch_ascend_ops.routes import slabs
from torch_ascend_ops.routes.choice import route_for
from torch_ascend_ops.routes.jobs import Job

SMALL = [case for case in VECTORS["exponential"] if "sha256" in case]
LARGE = [case for case in VECTORS["exponential"] if "sha256" not in case]
RANDOM123 = [
    ((0, 0, 0, 0), 0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((0xFFFFFFFF,) * 4, 2**64 - 1, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        0x299F31D0A4093822,
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


def fill(x, seed, offset, shard):
    key = Key.of_ints("test", seed, offset)
    route_for("test", Job.of_fill(x, NOISE, key, shard), x.device).fill(x, NOISE, key, shard)


def draw(case):
    dtype = getattr(torch, case["dtype"])
    x = ao.stateless_exponential(case["numel"], case["seed"], case["offset"], case["lambd"], dtype=dtype)
    assert {index: x[int(index)].item() for index in case["values"]} == case["values"]
    return x


def digest(x):
    return hashlib.sha256(x.view(torch.uint8).numpy()).hexdigest()


@pytest.mark.parametrize(("counter", "key", "words"), RANDOM123)
def test_philox_gives_the_random123_answers(counter, key, words):
    assert philox.philox(counter, key) == words
    assert oracle.philox(counter, key) == words
    tensors = philox.TensorPhilox(key, 3, torch.device("cpu"))(counter[0] + (counter[1] << 32), *counter[2:])
    assert [word.tolist() for word in tensors] == [[word] * 3 for word in words]


@pytest.mark.parametrize("case", SMALL, ids=lambda case: case["note"])
def test_known_answers(backend, case):
    assert digest(draw(case)) == case["sha256"]


def test_the_oracle_gives_the_known_answers():
    for case in SMALL:
        x = oracle.noise((case["numel"],), case["seed"], case["offset"], case["lambd"], getattr(torch, case["dtype"]))
        assert digest(x) == case["sha256"]


@pytest.mark.parametrize("case", LARGE, ids=lambda case: f"{case['note']}, {case['dtype']}")
def test_known_answers_from_2_gib(case):
    x = draw(case)
    index = np.arange(0, case["numel"], 99_991)
    assert_same(x[index], oracle.noise_of_large(index, case["numel"], case["seed"], case["offset"], dtype=x.dtype))


def test_pieces_are_filled_alike_by_every_backend(backend, monkeypatch):
    """With a lower limit, so that it takes no gigabytes. The sizes are 3 * ROUND / 4 + 1, or 1 fewer."""
    monkeypatch.setattr(stream, "piece_limit", lambda dtype: ROUND)
    sizes = [3 * ROUND // 4 + extra for extra in (0, 1, 1, 1)]
    x = torch.empty(sum(sizes))
    fill(x, 3, 8, Shard.whole(len(x)))
    assert_same(x, torch.cat([oracle.noise((size,), 3, 8 + 16 + 4 * i) for i, size in enumerate(sizes)]))


def test_a_real_gpus_uniform_values(backend):
    printed = torch.tensor([0.3990, 0.5167, 0.0249, 0.9401, 0.9459])
    torch.testing.assert_close(ao.stateless_exponential(5, 0).neg().exp(), printed, rtol=0, atol=5e-5)


@settings(max_examples=25)
@given(
    numel=st.integers(0, 700)
    | st.sampled_from([LANES, 2 * LANES, ROUND]).flatmap(lambda n: st.integers(n - 70, n + 70)),
    seed=seeds,
    offset=offsets,
    lambd=st.floats(1e-45, 1e39) | st.floats(0.01, 100),
    dtype=st.sampled_from(FLOATS),
    threads=st.integers(1, 5),
)
def test_every_backend_and_thread_count_gives_the_definition(backend, numel, seed, offset, lambd, dtype, threads):
    torch.set_num_threads(min(threads, 2) if backend == "torch" else threads)
    padded = torch.full((numel + 64,), -1, dtype=dtype)
    ao.stateless_exponential_(padded[3 : 3 + numel], seed, offset, lambd)
    assert_same(padded[3 : 3 + numel], oracle.noise((numel,), seed, offset, lambd, dtype))
    assert (padded[:3] == -1).all() and (padded[3 + numel :] == -1).all()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("lambd", [float("inf"), 1e39, 3e38, 1e4, 3e-4, 1e-38, 1e-39, 1e-45])
def test_rates_that_overflow_or_underflow(backend, dtype, lambd):
    assert_same(ao.stateless_exponential(5000, 1, 0, lambd, dtype=dtype), oracle.noise((5000,), 1, 0, lambd, dtype))


@st.composite
def blocks(draw):
    whole = draw(
        st.lists(st.sampled_from([1, 2, 5, 37, 300, 4096, 170_001]), min_size=1, max_size=4).filter(
            lambda s: np.prod(s, dtype=float) < 2**36
        )
    )
    starts, shape, room = [], [], 200_000
    for extent in reversed(whole):
        shape.insert(0, draw(st.integers(1, min(extent, room)) | st.just(min(extent, room))))
        starts.insert(0, draw(st.integers(0, extent - shape[0])))
        room //= shape[0]
    return whole, starts, shape


@given(block=blocks(), dtype=st.sampled_from(FLOATS), threads=st.integers(1, 2))
def test_any_block_of_a_tensor_can_be_filled_alone(backend, block, dtype, threads):
    torch.set_num_threads(threads)
    whole, starts, shape = block
    index = np.ravel_multi_index(np.ix_(*(range(start, start + size) for start, size in zip(starts, shape))), whole)
    x, total = torch.empty(shape, dtype=dtype), int(np.prod(whole))
    fill(x, 9, 12, Shard(Box.within(whole, starts, shape), total))
    assert_same(x.flatten(), oracle.noise_of_large(index, total, 9, 12, dtype=dtype))


@pytest.mark.parametrize("slab", [1, 7, 40, 100])
def test_a_strided_tensor_is_filled_a_slab_at_a_time(backend, monkeypatch, slab):
    monkeypatch.setattr(slabs, "SLAB", slab)
    x = torch.empty(9, 5, 3).permute(2, 1, 0)
    fill(x, 9, 12, Shard(Box.within((4, 5, 20), (1, 0, 6), x.shape), 400))
    assert_same(x, oracle.noise((4, 5, 20), 9, 12)[1:, :, 6:15])


@given(block=blocks(), data=st.data())
def test_a_range_of_a_box_splits_into_boxes(block, data):
    box = Box.within(*block)
    begin = data.draw(st.integers(0, box.numel - 1))
    end = data.draw(st.integers(begin + 1, box.numel))
    parts = [part.global_index(torch.arange(part.numel)) for _, part in box.parts(begin, end)]
    assert len(parts) < 2 * len(box.sizes)
    assert_same(torch.cat(parts), box.global_index(torch.arange(begin, end)))


@pytest.mark.parametrize(("hidden", "effective"), [(8, 8), (1, 4), (3, 4), (-3, 0), (-4, 2**64 - 4)])
def test_the_torch_implementation_takes_tensors_as_an_npu_does(hidden, effective):
    """A GPU keeps its seed and offset in tensors, unchecked."""
    x = torch.empty(LANES + 5)
    in_torch.fill(x, NOISE, Key("test", torch.tensor([-7]), 0, torch.tensor([hidden - 4]), 4), None)
    assert_same(x, oracle.noise(x.shape, -7, effective))


@given(
    st.integers(0, 2**22)
    | st.integers(0, 2**38)
    | st.builds(lambda k, d: 2**k + d, st.integers(29, 36), st.integers(-3, 70)),
    st.sampled_from(FLOATS),
)
def test_offset_increment_and_pieces(numel, dtype):
    pieces, used = oracle.pieces(numel, dtype.itemsize)
    assert ao.offset_increment(numel, dtype) == used
    found = [(piece.begin, piece.end - piece.begin, piece.offset) for piece in stream.pieces(numel, dtype, 0, numel)]
    assert found == (pieces if numel else [])


def test_offset_increment_of_odd_input():
    assert ao.offset_increment(np.int32(ROUND + 1)) == 8
    assert ao.offset_increment(2**62) == oracle.increment(2**62) + 2**33 * oracle.increment(2**29)
    with refused("offset_increment: numel must not be negative, got -1"):
        ao.offset_increment(-1)
    with refused("numel must be an integer, got 2.0"):
        ao.offset_increment(2.0)
    with refused("float64"):
        ao.offset_increment(2, torch.float64)


def test_stepping_by_the_increment_continues_the_stream():
    steps = [ao.stateless_exponential(2 * ROUND, 1, step * ao.offset_increment(2 * ROUND)) for step in range(2)]
    assert_same(torch.cat(steps), ao.stateless_exponential(4 * ROUND, 1))


@pytest.mark.parametrize("lambd", [1.0, 0.25, 7.0])
def test_the_distribution_is_exponential(lambd):
    x = ao.stateless_exponential(1_000_000, 2024, 0, lambd).double()
    assert stats.kstest(x, "expon", args=(0, 1 / lambd)).pvalue > 0.001


def test_neighbouring_seeds_offsets_and_rows_are_uncorrelated():
    draws = [ao.stateless_exponential(LANES, seed, offset) for seed in (0, 1, 2, 2**32) for offset in (0, 4, 8)]
    draws += [
        *ao.stateless_exponential((4, LANES), 0)[1:],
        draws[0].roll(1),
        ao.stateless_exponential(LANES, ao.fold_in(0, 0)),
    ]
    correlations = torch.corrcoef(torch.stack(draws).double()) - torch.eye(len(draws))
    assert correlations.abs().max() < 4.5 / LANES**0.5
