"""Interleaved timing, and Markdown tables."""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable, Mapping

import torch

from torch_ascend_ops import _cpu

Call = Callable[[], object]


def compare(calls: Mapping[str, Call], rounds: int = 15, wait: Call = lambda: None) -> dict[str, float]:
    """The median seconds of each call. They take turns, so that a change in the machine's speed hits all alike."""

    def run(call: Call, repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        wait()
        return (time.perf_counter() - start) / repeats

    repeats = {}
    for name, call in calls.items():
        run(call, 1)  # warm
        rough = max(1, int(0.002 / run(call, 1)))  # one short call is no measure of the next thousand
        repeats[name] = max(1, int(0.02 / run(call, rough)))
    times = [{name: run(call, repeats[name]) for name, call in calls.items()} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in times) for name in calls}


def table(title: str, header: list[str], rows: Iterable[list[object]]) -> None:
    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def duration(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} µs" if seconds < 0.9995e-3 else f"{seconds * 1e3:,.{2 if seconds < 0.1 else 0}f} ms"


def options(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Adds the option that every benchmark has, and applies it."""
    kernels = {each.name: each for each in _cpu.supported_kernels()}
    parser.add_argument(
        "--kernel", type=str.lower, choices=kernels, default=_cpu.current_kernels().name, help="the instruction set"
    )
    parsed = parser.parse_args()
    _cpu.use_kernels(kernels[parsed.kernel])
    torch.set_num_threads(1)
    print(f"torch {torch.__version__}, CPU kernel {parsed.kernel}, one thread unless stated")
    return parsed
