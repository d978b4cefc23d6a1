"""Launching beside torch_npu: its queue, streams, devices and threads, and failures."""

import gc
from concurrent.futures import ThreadPoolExecutor

import oracle
import pytest
import torch
import torch_npu
from cann_standin import control
from helpers import assert_same, refused, state
from machine import IS_950, IS_A2, OPERATOR, fills, only_if

import torch_ascend_ops as ao

pytestmark = pytest.mark.usefixtures("exponential_proved")


@pytest.mark.parametrize("device", ["npu:0", "npu:1"])
def test_a_launch_waits_for_the_ops_queued_before_it(device):
    """The current device stays npu:0, so for npu:1 this also shows which queue is drained."""
    x = torch.zeros(8).to(device)
    with control.switched(worker_delay_us=1000):
        for value in range(1, 11):
            assert ao.stack([x.fill_(value)]).cpu().tolist() == [[value] * 8]
            assert_same(ao.stateless_exponential_(x.zero_(), value), oracle.noise((8,), value))
    assert torch.npu.current_device() == 0


def test_a_launch_goes_to_its_tensors_device_and_the_current_stream():
    for index in (0, 1):
        x = torch.ones(3).to(f"npu:{index}")
        for stream in (torch.npu.Stream(index), torch.npu.Stream(index)):
            with control.launches() as launches, torch.npu.stream(stream), torch.npu.device(1 - index):
                ao.any(x)
                ao.stateless_exponential_(x, 1)
                with torch.npu.device(index):
                    handle = stream.npu_stream
            assert {(each["device"], each["stream"]) for each in [launches[0], *fills(launches)]} == {(index, handle)}


def test_threads():
    tensors = [torch.empty(100, device=f"npu:{i % 2}") for i in range(4)]

    def work(i):
        for seed in range(10 * i, 10 * i + 10):
            noise = ao.stack([ao.stateless_exponential_(tensors[i], seed)])
            assert_same(noise, oracle.noise((1, 100), seed))

    with control.switched(worker_delay_us=100), ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_the_workspace_comes_from_torchs_allocator():
    x, out = torch.ones(3).npu(), torch.empty((), dtype=torch.bool, device="npu")
    torch.npu.reset_peak_memory_stats()
    gc.collect()
    before = torch.npu.memory_allocated()
    with control.switched(workspace_bytes=100_000):
        assert ao.any(x, out=out).item()
    assert torch.npu.max_memory_allocated() >= before + 100_000 and torch.npu.memory_allocated() == before


@pytest.mark.parametrize(
    ("switch", "status", "message"),
    [
        (
            "fail_create",
            561103,
            r"phase 1 of aclnnStack failed in aclCreateTensor.*injected.*\[ACLNN_ERR_INNER_NULLPTR",
        ),
        (
            "fail_phase1",
            561002,
            r"phase 1 .* aclnnStackGetWorkspaceSize.*injected.*\[ACLNN_ERR_INNER_TILING_ERROR 561002\]",
        ),
        ("fail_phase2", 361001, r"phase 2 .*injected failure of phase 2 失败 .*\[ACLNN_ERR_RUNTIME_ERROR 361001\]"),
    ],
)
def test_a_failed_call_says_why_and_the_next_works(switch, status, message):
    x = torch.ones(3).npu()
    with control.switched(**{switch: 1}), pytest.raises(ao.AclnnCallError, match=f"^stack: {message}") as caught:
        ao.stack([x, x])
    assert caught.value.status == status
    assert_same(ao.stack([x, x]), torch.ones(2, 3))


def test_no_memory_for_the_workspace():
    x = torch.ones(3).npu()
    with control.switched(workspace_bytes=2**50), pytest.raises(RuntimeError, match="out of memory"):
        ao.any(x)
    assert ao.any(x).item()


def test_a_stale_cache_key_is_cleared():
    x = torch.ones(3).npu()
    control.leave_stale_cache_key()
    ao.any(x)
    assert control.get("stale_cache_keys_used") == 0


@only_if(not IS_950 and not IS_A2)
def test_private_formats_are_refused():
    x = torch_npu.empty_with_format((20, 20), dtype=torch.float16, device="npu", acl_format=29)
    plain = torch.empty(20, 20, dtype=torch.float16, device="npu")
    for call in (
        lambda: ao.stateless_exponential_(x, 1),
        lambda: ao.stack([plain, x]),
        lambda: ao.any(x),
        lambda: ao.stack(list(plain), out=x),
    ):
        with refused("format ND, got FRACTAL_NZ.*npu_format_cast"):
            call()
    with pytest.raises(ao.OperandError, match="ND at index 0 and FRACTAL_NZ at index 1"):
        ao.checks.check_binary_operands(plain, x)


@only_if(OPERATOR)
@pytest.mark.thorough
def test_a_thousand_calls_leak_nothing():
    """conftest.py checks the stand-in's counts of descriptors and executors."""
    x, seed, offset = torch.empty(4, device="npu"), state(1, "npu"), state(0, "npu")
    gc.collect()
    before = torch.npu.memory_allocated()
    with control.switched(workspace_bytes=64):
        for _ in range(1000):
            ao.any(ao.stack([torch.ops.ascend.stateless_exponential_(x, seed, offset), x]))
    assert torch.npu.memory_allocated() == before
