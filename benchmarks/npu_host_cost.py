"""The host's cost of one call on an NPU, beside torch_npu's own op. It runs on the stand-in, with idle kernels:

python tests/cann_standin/build.py python benchmarks/npu_host_cost.py
"""

import argparse
import cProfile
import pstats
import statistics
import time

import torch
import torch_npu
from cann_standin import control
from timing import Call, duration, table

import torch_ascend_ops  # noqa: F401

CALLS = 5000


def on_idle_queue(call: Call) -> tuple[float, float]:
    """Seconds until the call returns, and until its launch has reached CANN."""
    start = time.perf_counter()
    call()
    returned = time.perf_counter()
    torch_npu._C._npu_getCurrentRawStream(0)  # waits for the worker thread
    return returned - start, time.perf_counter() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profile", action="store_true", help="also profile our call")
    x, seed, offset = torch.empty(8, device="npu"), torch.tensor([1]).npu(), torch.tensor([0]).npu()
    calls = {"torch_npu": x.exponential_, "ours": lambda: torch.ops.ascend.stateless_exponential_(x, seed, offset)}
    calls["ours"]()  # its proof needs kernels that work
    with control.switched(idle_kernels=1):
        runs = [[on_idle_queue(call) for call in calls.values()] for _ in range(CALLS)]
        rows = []
        for column, label in enumerate(("the call returns", "the launch has reached CANN")):
            for summary in (statistics.median, min):
                theirs, ours = (summary(run[i][column] for run in runs) for i in range(2))
                rows.append([f"{label} ({summary.__name__})", duration(theirs), duration(ours), f"{ours / theirs:.1f}"])
        table(torch.npu.get_device_name(), ["Until", "torch_npu's `exponential_`", "Ours", "Ours / theirs"], rows)
        if parser.parse_args().profile:
            with cProfile.Profile() as profile:
                for _ in range(CALLS):
                    calls["ours"]()
            pstats.Stats(profile).strip_dirs().sort_stats("tottime").print_stats(15)
