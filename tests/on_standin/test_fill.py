"""stateless_exponential_ on each route."""

import gc
import re

import oracle
import pytest
import torch
from cann_standin import control
from fake_world import expected_noise, shard_of
from helpers import FLOATS, assert_same, refused, shapes, state, strided
from hypothesis import given, settings
from hypothesis import strategies as st
from machine import (
    CAN_CAPTURE,
    HOST_SEEDS,
    IS_950,
    IS_A2,
    IS_RECENT,
    OPERATOR,
    TENSOR_SEEDS,
    captured,
    compile_mode,
    fills,
    on_npu,
    only_if,
)
from oracle import ROUND

import torch_ascend_ops as ao
from torch_ascend_ops.routes.ascend import a2, cann, fill

pytestmark = pytest.mark.usefixtures("exponential_proved")

op = torch.ops.ascend.stateless_exponential_


def test_known_answers():
    for case in oracle.VECTORS["exponential"]:
        if case["numel"] < 200_000:
            dtype = getattr(torch, case["dtype"])
            x = ao.stateless_exponential(
                case["numel"], case["seed"], case["offset"], case["lambd"], dtype=dtype, device="npu"
            ).cpu()
            assert {index: x[int(index)].item() for index in case["values"]} == case["values"]


@settings(max_examples=40)
@given(shape=shapes(), dtype=st.sampled_from(FLOATS), lambd=st.sampled_from([1.0, 0.3, float("inf")]), data=st.data())
def test_any_strides_with_seeds_anywhere(shape, dtype, lambd, data):
    x, places = on_npu(data.draw(strided(shape, dtype))), st.sampled_from(["cpu", "npu"])
    with control.launches() as launches:
        assert op(x, state(-5, data.draw(places)), state(2**40, data.draw(places)), 8, lambd) is x
    assert_same(x, oracle.noise(shape, -5, 2**40 + 8, lambd, dtype))
    assert [launch["op"] for launch in fills(launches)] == ([OPERATOR] if OPERATOR and x.numel() else [])


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_memory_next_to_self_survives(dtype):
    base = torch.zeros(4000, dtype=dtype).npu()
    ao.stateless_exponential_(base[100:233], 1)
    assert_same(base, torch.cat([torch.zeros(100), oracle.noise((133,), 1), torch.zeros(3767)]).to(dtype))


@pytest.mark.parametrize("lambd", [1.0, 0.3])
@pytest.mark.parametrize("seeds_on", ["cpu", "npu"])
def test_a_seed_for_each_row(monkeypatch, lambd, seeds_on):
    monkeypatch.setattr(a2, "WINDOW", 250)  # two rows at a time
    seeds, base = [1, -1, 7, 2**62, 5], torch.zeros(7, 3, 40, dtype=torch.float16).npu()
    want = torch.stack([oracle.noise((3, 40), seed, 8, lambd, torch.float16) for seed in seeds])
    there = torch.tensor(seeds).to(seeds_on)
    with control.launches() as launches:
        ao.stateless_exponential_(base[1:6], there, 8, lambd)
    assert_same(base, torch.cat([want[:1] * 0, want, want[:1] * 0]))
    assert len(fills(launches)) == (5 if OPERATOR else 0)
    block = base[:5, :2, :9]
    ao.stateless_exponential_(block, there, 8, lambd, whole=(5, 3, 40), start=(0, 1, 30))
    assert_same(block, want[:, 1:, 30:39])


@only_if(IS_A2)
def test_the_overrun_stays_inside_our_scratch():
    x = torch.empty(1024, device="npu")
    gc.collect()
    torch.npu.reset_peak_memory_stats()
    before = torch.npu.memory_allocated()
    ao.stateless_exponential_(x, 1)
    assert torch.npu.max_memory_allocated() - before >= 4 * (1024 + 1536)


@only_if(OPERATOR == TENSOR_SEEDS)
def test_one_launch_and_no_sync_even_for_sliced_seeds_and_a_strided_self():
    x, both = torch.empty(4, 6, device="npu").t(), torch.tensor([9, 7, 8]).npu()
    with control.launches() as launches, control.no_sync():
        op(x, both[1:2], both[2:])
    assert len(launches) == 1
    assert_same(x, oracle.noise((6, 4), 7, 8))


@only_if(OPERATOR)
def test_seeds_on_the_host_cost_no_sync():
    x, y = torch.empty(2, 5, device="npu")
    with control.no_sync():
        ao.stateless_exponential_(x, 2**64 - 1, 4)
        op(y, state(-1), state(4))
    assert_same(x, oracle.noise((5,), -1, 4))
    assert_same(y, x)


def test_bad_input_never_reaches_cann():
    x, seed, elsewhere = torch.ones(3).npu(), state(1, "npu"), state(1, "npu:1")
    with control.launches() as launches:
        with refused("multiple of 4", x):
            op(x, seed, state(2))
        with refused("seed must be on the CPU or on the device of self, npu:0, got npu:1", x):
            op(x, elsewhere, state(0))
        with refused("got npu:0"):
            op(torch.ones(3), seed, state(0))
        if OPERATOR != TENSOR_SEEDS:  # the offset is read back anyway
            with refused("multiple of 4", x):
                op(x, seed, state(2, "npu"))
    assert not launches


def test_the_torch_backend_needs_no_kernel():
    with ao.use_backend("torch"), control.launches() as launches:
        x = ao.stateless_exponential(50, state(3, "npu"))
    assert x.device.type == "npu" and not launches
    assert_same(x, oracle.noise((50,), 3))


@only_if(CAN_CAPTURE and OPERATOR == TENSOR_SEEDS)
def test_a_graph_replays_with_the_current_seed_and_offset():
    x, seed, offset = torch.empty(9, device="npu"), state(1, "npu"), state(0, "npu")
    ao.fold_in(seed, 3)
    graph, _ = captured(lambda: (op(x, ao.fold_in(seed, 3), offset), offset.add_(4)))
    for step, value in enumerate((1, 1, -8)):
        seed.fill_(value)
        graph.replay()
        assert_same(x, oracle.noise((9,), ao.fold_in(value, 3), 4 * step))


@only_if(CAN_CAPTURE)
def test_a_graph_records_nothing_stale_and_never_syncs():
    x, on_device = torch.empty(9, device="npu"), state(4, "npu")

    def attempts():
        for seed, offset in [(state(4), on_device), (on_device, state(4))]:
            with pytest.raises(ao.GraphCaptureError, match="is on the host"):
                op(x, seed, offset)
        if OPERATOR != TENSOR_SEEDS:
            with pytest.raises(ao.GraphCaptureError, match="would sync"):
                op(x, on_device, on_device)
        if OPERATOR:
            return ao.stateless_exponential_(x, 5, 4)
        with pytest.raises(ao.GraphCaptureError, match="computes on the host"):
            ao.stateless_exponential_(x, 5, 4)
        return x.fill_(2)

    with compile_mode(False):  # no graph can hold a legacy operator
        captured(attempts)[0].replay()
    assert_same(x, oracle.noise((9,), 5, 4) if OPERATOR else torch.full((9,), 2.0))


@only_if(IS_950 and CAN_CAPTURE and IS_RECENT)
@pytest.mark.parametrize("dtype", FLOATS)
def test_torch_npus_own_op_makes_the_same_call(dtype):
    """It calls one operator outside a graph, and the other inside. Both must match ours."""
    x = torch.empty(30, dtype=dtype, device="npu")
    torch.npu.manual_seed(77)
    with control.launches() as theirs:
        if OPERATOR == HOST_SEEDS:
            x.exponential_(0.3)
        else:
            captured(lambda: x.exponential_(0.3))[0].replay()
    values = x.cpu()
    with control.launches() as ours:
        op(x.zero_(), state(77, "npu"), state(0, "npu"), 0, 0.3)
    assert_same(x, values)

    def call(launches):
        (launch,) = fills(launches)
        return launch["op"], [each | {"data": None} if isinstance(each, dict) else each for each in launch["args"]]

    assert call(ours) == call(theirs)


@only_if(OPERATOR and not IS_A2)
def test_a_tensor_above_2_gib_is_launched_in_pieces():
    x, seed, base = torch.empty(2**29 + 1, device="npu"), state(1, "npu"), state(0, "npu")
    with control.switched(idle_kernels=1), control.launches() as launches:
        op(x, seed, base, 12)
    offset_at = 3 if OPERATOR == TENSOR_SEEDS else 4
    found = [
        (
            (each["args"][0]["data"] - x.data_ptr()) // 4 + each["args"][0]["offset"],
            *each["args"][0]["shape"],
            each["args"][offset_at] - 12,
        )
        for each in launches
    ]
    assert found == oracle.pieces(x.numel(), 4)[0]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("shape", "dim", "rank", "ranks"),
    [
        ((40, 7, 1500), 2, 2, 3),
        ((3, 300_001), 0, 1, 2),
        ((700, 1001), 0, 511, 1023),
        ((2, 1, 2, 2, 1, 2, 2, 1), 7, 1, 3),
    ],
)
def test_a_shard_is_filled_through_bounded_windows(monkeypatch, shape, dim, rank, ranks):
    monkeypatch.setattr(fill, "WINDOW", ROUND)
    local = torch.empty(shape, device="npu")
    with shard_of(local, dim, rank, ranks) as sharded:
        torch.npu.reset_peak_memory_stats()
        before = torch.npu.memory_allocated()
        ao.stateless_exponential_(sharded, state(5, "npu"), 12, 0.3)
    assert torch.npu.max_memory_allocated() - before < 4 * ROUND + 2**20
    assert_same(local, expected_noise(local, dim, rank, ranks, 5, 12, 0.3))


@pytest.mark.thorough
def test_compiled():
    def function(x, seed, offset):
        noise = op(x * 2, seed, offset)
        return ao.stack([noise, x]), ao.any(x, 0)

    compiled, x = torch.compile(function, fullgraph=True, backend="aot_eager"), torch.ones(2, 3).npu()
    for seed in (1, 2):
        stacked, found = compiled(x, state(seed, "npu"), state(4, "npu"))
        assert_same(stacked, torch.stack([oracle.noise((2, 3), seed, 4), torch.ones(2, 3)]))
        assert found.tolist() == [True] * 3


@only_if(OPERATOR == TENSOR_SEEDS)
@pytest.mark.parametrize("name", ["Ascend350", "Ascend960DT_966B7", "Ascend999"])
def test_chips_that_torch_npu_does_not_know_yet(first_use, name):
    """It refuses these names when it starts, so the stand-in changes its name afterwards."""

    def become(soc):
        control.set_soc(soc)
        cann.chip.cache_clear()

    x, original = torch.empty(4, device="npu"), cann.device_name("test")
    become(name)
    try:
        if name == "Ascend999":
            assert_same(ao.stateless_exponential_(x, 1), oracle.noise((4,), 1))
            (warning,) = first_use
            assert re.search("aclrtGetSocName gives 'Ascend999'.*310P.*the host instead", str(warning.message))
        else:
            with control.launches() as launches:
                assert_same(ao.stateless_exponential_(x, 1), oracle.noise((4,), 1))
            assert launches[-1]["op"] == TENSOR_SEEDS
    finally:
        become(original)
