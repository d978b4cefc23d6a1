"""One rank's share of a sharded fill beside a plain fill of as many elements, on torch's fake process group."""

import argparse
import tracemalloc
from collections.abc import Iterator

import torch
import torch.distributed as dist
from timing import Call, compare, duration, options, table
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.profiler import ProfilerActivity, profile
from torch.testing._internal.distributed.fake_pg import FakeStore

import torch_ascend_ops as ao


def scratch_bytes(call: Call) -> int:
    """All that torch allocates during the call, plus the peak of Python's own heap."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call()
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak + sum(max(0, event.self_cpu_memory_usage) for event in profiler.events())


def cell(local: torch.Tensor, ranks: int, dim: int) -> str:
    sharded = DTensor.from_local(local, init_device_mesh("cpu", (ranks,)), [Shard(dim)])
    calls = {
        "plain": lambda: ao.stateless_exponential_(local, 1),
        "shard": lambda: ao.stateless_exponential_(sharded, 1),
    }
    times = compare(calls)
    kilobytes = scratch_bytes(calls["shard"]) / 1000
    return f"{duration(times['shard'])}, {times['shard'] / times['plain']:.2f}x, {kilobytes:.0f} kB"


def rows() -> Iterator[list[object]]:
    for ranks in (2, 4, 8, 64, 1024):
        dist.init_process_group("fake", rank=ranks - 1, world_size=ranks, store=FakeStore())
        yield [f"{ranks:,}", *(cell(torch.empty(height, 4096), ranks, dim) for height in (256, 4096) for dim in (0, 1))]
        dist.destroy_process_group()


if __name__ == "__main__":
    options(argparse.ArgumentParser(description=__doc__))
    header = ["Ranks", *(f"2^{power}, `Shard({dim})`" for power in (20, 24) for dim in (0, 1))]
    table("The last rank's time, that time over a plain fill's, and its scratch memory", header, rows())
