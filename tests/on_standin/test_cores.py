"""The A2's kernel on any number of cores: its race and its overrun."""

import contextlib

import oracle
import pytest
import torch
import torch_npu
from cann_standin import control
from helpers import assert_same
from machine import CAN_CAPTURE, HOST_SEEDS, IS_A2, captured, fills, only_if

import torch_ascend_ops as ao
from torch_ascend_ops.routes.ascend import a2, aclnn

pytestmark = pytest.mark.usefixtures("proved")
on_a2 = only_if(IS_A2)

LANES = 159_744
COUNT = LANES + 6000  # past the longest surplus
WANT = oracle.noise((COUNT,), 5) if IS_A2 else None


def all_cores():
    return torch.npu.get_device_limit(0)["vector_core_num"]


@contextlib.contextmanager
def limited(cores):
    before = all_cores()
    control.limit_vector_cores(0, cores)
    try:
        yield
    finally:
        control.limit_vector_cores(0, before)


def launch_bare(count):
    """The kernel as it is, on zeros that go on past its tensor."""
    memory = torch.zeros(count + 8000).npu()
    aclnn.launch("test", HOST_SEEDS, memory.device, aclnn.describe_alone(memory[:count]), count, 1.0, 5, 0)
    return memory.cpu()


@on_a2
@pytest.mark.parametrize(("cores", "wrong"), [(10, 1536), (20, 4096), (32, 4096), (40, 0)])
def test_the_bare_kernel_races(cores, wrong):
    with limited(cores):
        assert (launch_bare(COUNT)[:COUNT] != WANT).sum() == wrong
        with control.switched(lucky_race=1):
            assert_same(launch_bare(COUNT)[:COUNT], WANT)


@on_a2
def test_every_limit_gives_the_stream_in_one_launch_without_a_sync():
    x = torch.empty(COUNT, device="npu")
    for cores in range(1, all_cores() + 1):
        with limited(cores), control.launches() as launches, control.no_sync():
            ao.stateless_exponential_(x.zero_(), 5)
        (launch,) = fills(launches)
        assert cores * 2 / 3 <= launch["cores"] <= cores
        assert_same(x, WANT)


@on_a2
def test_a_limit_that_changes_at_the_last_moment():
    x = torch.empty(COUNT, device="npu")
    with limited(all_cores()), control.switched(late_core_limit=20):
        assert not torch.equal(launch_bare(COUNT)[:COUNT], WANT)
    with limited(all_cores()), control.switched(late_core_limit=20):
        assert_same(ao.stateless_exponential_(x, 5), WANT)


@on_a2
def test_a_streams_limit_is_kept_to_and_left_in_place():
    x, stream = torch.empty(COUNT, device="npu"), torch.npu.Stream()
    torch_npu.npu.set_stream_limit(stream, vector_num=10)
    with torch.npu.stream(stream), control.launches() as launches:
        ao.stateless_exponential_(x.zero_(), 5).mul_(1)
    torch_npu.npu.reset_stream_limit(stream)
    assert [launch["cores"] for launch in launches] == [10, 8, 10, 10]
    assert {launch["stream"] for launch in launches} == {stream.npu_stream}
    assert_same(x, WANT)


@only_if(IS_A2 and CAN_CAPTURE)
def test_a_graph_records_a_safe_launch():
    x = torch.empty(COUNT, device="npu")
    with limited(20):
        graph, _ = captured(lambda: ao.stateless_exponential_(x, 5))
        x.zero_()
        graph.replay()
    assert_same(x, WANT)


@on_a2
def test_long_rows_of_a_sampler():
    probs = torch.zeros(3, COUNT)
    probs[:, LANES:] = 1
    with limited(all_cores()):
        torch.npu.set_device_limit(0, vector_num=20)
        assert_same(ao.sample_from_probs(probs.npu(), range(3), 1), oracle.tokens(probs, range(3), [1] * 3))


@on_a2
@pytest.mark.thorough
def test_the_padding_covers_the_overrun_on_every_number_of_cores():
    overruns = set()
    for cores in range(1, all_cores() + 1):
        with limited(cores):
            for count in (1, 256, 1536, 1537, 256 * 7 * cores, 151_938, LANES):
                memory = launch_bare(count)
                overruns.add(memory.nonzero().max().item() + 1 - count)
                assert count > LANES or torch.equal(memory[:count], WANT[:count])
    assert max(overruns) == a2._OVERRUN
