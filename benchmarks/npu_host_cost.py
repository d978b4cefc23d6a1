"""The host's cost of one call on an NPU, beside torch_npu's own op. It runs on the stand-in, with idle kernels:

python tests/cann_standin/build.py python benchmarks/npu_host_cost.py
"""

import argparse
import cProfile
import pstats
import statistics
import time
from collections.abc import Iterator

import torch
import torch_npu
from cann_standin import control
from timing import Call, duration, table

import torch_ascend_ops as ao

CALLS = 5000


def on_idle_queue(call: Call) -> tuple[float, float]:
    """Seconds until the call returns, and until its launch has reached CANN."""
    start = time.perf_counter()
    call()
    returned = time.perf_counter()
    torch_npu._C._npu_getCurrentRawStream(0)  # waits for the worker thread
    return returned - start, time.perf_counter() - start


def cases() -> dict[str, tuple[Call, Call]]:
    """torch_npu's call, and ours."""
    x, seed, offset = torch.empty(8, device="npu"), torch.tensor([1]).npu(), torch.tensor([0]).npu()
    return {
        "The exponential op": (x.exponential_, lambda: torch.ops.ascend.stateless_exponential_(x, seed, offset)),
        "Uniform, int seed": (x.uniform_, lambda: ao.stateless_uniform_(x, 1)),
        "Uniform, seed on the device": (x.uniform_, lambda: ao.stateless_uniform_(x, seed)),
    }


def measure(label: str, calls: tuple[Call, Call]) -> Iterator[list[object]]:
    calls[1]()  # its proof needs kernels that work
    with control.switched(idle_kernels=1):
        runs = [[on_idle_queue(call) for call in calls] for _ in range(CALLS)]
    for column, until in enumerate(("the call returns", "the launch has reached CANN")):
        theirs, ours = (statistics.median(run[i][column] for run in runs) for i in range(2))
        yield [label, until, duration(theirs), duration(ours), f"{ours / theirs:.1f}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="also profile our calls")
    wants_profile = parser.parse_args().profile
    rows = (row for label, calls in cases().items() for row in measure(label, calls))
    table(torch.npu.get_device_name(), ["Call", "Until", "torch_npu's", "Ours", "Ours / theirs"], rows)
    for _, ours in cases().values() if wants_profile else ():
        with control.switched(idle_kernels=1), cProfile.Profile() as profile:
            for _ in range(CALLS):
                ours()
        pstats.Stats(profile).strip_dirs().sort_stats("tottime").print_stats(15)
