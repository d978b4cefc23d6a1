"""What one decoding step costs on an NPU, counted on the stand-in for CANN. It says nothing of time.

    STANDIN_SOC=Ascend910B3 python tests/cann_standin/build.py python benchmarks/decode_step.py

A launch is one aclnn operator, which may run several kernels, or one Triton kernel. Scratch is what torch allocates:
the stand-in asks for no workspace, where real operators do.
"""

import argparse
import os
from collections.abc import Callable
from typing import NamedTuple

import torch
from cann_standin import control
from fake_world import shard_of
from timing import table

import torch_ascend_ops as ao
from torch_ascend_ops.routes.choice import route_for
from torch_ascend_ops.routes.jobs import Job, Kind

DEVICE = torch.device("npu", 0)
FILLS = ("aclnnStatelessExponentialTensor", "aclnnSimThreadExponential")


class Cost(NamedTuple):
    launches: int
    scratch_bytes: int
    sorts: int
    on_ai_cpu: int
    syncs: int
    drawn: int  # elements, by CANN's fills


def cost_of(call: Callable[[], object]) -> Cost:
    call()  # the first use proves the route
    torch.npu.synchronize()
    torch.npu.reset_peak_memory_stats()
    memory, syncs = torch.npu.memory_allocated(), control.get("syncs")
    with control.launches() as launches:
        call()
    return Cost(
        len(launches),
        torch.npu.max_memory_allocated() - memory,
        sum(launch["op"] == "aclnnSort" for launch in launches),
        sum(launch["ai_cpu"] for launch in launches),
        control.get("syncs") - syncs,
        sum(torch.Size(launch["args"][0]["shape"]).numel() for launch in launches if launch["op"] in FILLS),
    )


def calls_on(logits: torch.Tensor) -> dict[str, Callable[[], object]]:
    rows = len(logits)
    seeds, positions = torch.arange(rows).to(DEVICE), torch.zeros(rows, dtype=torch.int64).to(DEVICE)
    on_device = [torch.full((rows,), value).to(DEVICE) for value in (0.7, 50, 0.95)]

    def step(*settings: object) -> Callable[[], object]:
        return lambda: ao.sample(logits, seeds, positions, *settings)  # type: ignore[arg-type]

    return {
        "sample: temperature 0.7, top-k 50, top-p 0.95": step(0.7, 50, 0.95),
        "the same, as tensors on the device": step(*on_device),
        "temperature and top-p": step(0.7, None, 0.95),
        "temperature and min-p": step(0.7, None, None, 0.05),
        "temperature alone": step(0.7),
        "all rows greedy": step(0),
        "sample_from_logits, all three": lambda: ao.sample_from_logits(logits, seeds, positions, 0.7, 50, 0.95),
        "sample_from_probs": lambda: ao.sample_from_probs(logits, seeds, positions),
        "multinomial of 1": lambda: ao.multinomial(logits, 1, seeds[0]),
        "multinomial of 8": lambda: ao.multinomial(logits, 8, seeds[0]),
        "multinomial of 8, with replacement": lambda: ao.multinomial(logits, 8, seeds[0], replacement=True),
        "token_logprobs, top-k 50, top-p 0.95": lambda: ao.token_logprobs(logits, positions, 0.7, 50, 0.95),
        "filter_logits, top-k 50, top-p 0.95": lambda: ao.filter_logits(logits, 0.7, 50, 0.95),
        "the same at temperature 1": lambda: ao.filter_logits(logits, 1.0, 50, 0.95),
        "fold_in": lambda: ao.fold_in(seeds, positions),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=64)
    parser.add_argument("--vocabulary", type=int, default=151_936)
    parser.add_argument("--dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    options = parser.parse_args()
    rows, vocabulary = options.rows, options.vocabulary
    logits = torch.rand(rows, vocabulary).to(getattr(torch, options.dtype)).to(DEVICE)
    ranks = 8
    local = torch.empty(rows, vocabulary // ranks, device=DEVICE)
    seed = torch.zeros(1, dtype=torch.int64).to(DEVICE)
    # A route's proof needs kernels that work, and a row of the real length. Idle ones then do for the counting.
    for call in calls_on(logits[:2]).values():
        call()
    with shard_of(local, 1, ranks - 1, ranks) as sharded:
        of_shard = cost_of(lambda: ao.stateless_exponential_(sharded, seed))
    calls = calls_on(logits)
    with control.switched(idle_kernels=1):
        costs = {name: cost_of(call) for name, call in calls.items()}

    machine = f"{torch.npu.get_device_name()} with CANN {os.environ['STANDIN_RELEASE']}"
    through = route_for("decode_step", Job.of(Kind.SAMPLE, logits), DEVICE).name
    table(
        f"{rows} x {vocabulary:,} {options.dtype}, seeds and positions on the device. {machine}, through {through}",
        ["Call", "Launches", "Scratch, in sizes of the logits", "Full sorts", "On the AI CPU", "Syncs"],
        (
            [name, cost.launches, f"{cost.scratch_bytes / logits.nbytes:.1f}", cost.sorts, cost.on_ai_cpu, cost.syncs]
            for name, cost in costs.items()
        ),
    )
    print(
        f"\nThe fill of a column shard, one of {ranks}: {of_shard.launches} launches, in which CANN's kernel draws "
        f"{of_shard.drawn / local.numel():.1f} times the shard's elements."
    )


if __name__ == "__main__":
    main()
