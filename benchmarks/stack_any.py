"""stack and any beside torch's own."""

import argparse
from collections.abc import Iterator
from functools import partial

import torch
from timing import compare, duration, options, table

import torch_ascend_ops as ao

# The least that any op written in Python can cost: these only call torch's.
FORWARDING = torch.library.Library("forwarding", "DEF")
FORWARDING.define("stack(Tensor[] tensors, int dim=0) -> Tensor")
FORWARDING.define("any(Tensor x, int[1]? dim=None) -> Tensor")
FORWARDING.impl("stack", torch.stack, "CompositeImplicitAutograd")
FORWARDING.impl("any", torch.any, "CompositeImplicitAutograd")


def row(label: str, name: str, *arguments: object) -> list[object]:
    owners = {"torch": torch, "op": torch.ops.ascend, "wrapper": ao, "floor": torch.ops.forwarding}
    times = compare({key: partial(getattr(owner, name), *arguments) for key, owner in owners.items()}, rounds=31)
    return [
        label,
        duration(times["torch"]),
        *(f"{times[key] / times['torch']:.2f}" for key in ("wrapper", "op", "floor")),
    ]


def rows() -> Iterator[list[object]]:
    for power in (20, 24):
        parts = [torch.rand(2 ** (power - 12), 1024) for _ in range(4)]
        for dim in (0, 1):
            yield row(f"stack, 4 inputs, 2^{power} float32 in all, dim {dim}", "stack", parts, dim)
    yield row("stack, 1,000 inputs of 4 float32", "stack", [torch.rand(4) for _ in range(1000)])
    for power in (20, 24):
        for dtype in ("bool", "float32"):
            x = torch.zeros(2 ** (power - 10), 1024, dtype=getattr(torch, dtype))
            yield row(f"any, 2^{power} {dtype}, all dims", "any", x)
            yield row(f"any, 2^{power} {dtype}, dim 1", "any", x, 1)


if __name__ == "__main__":
    options(argparse.ArgumentParser(description=__doc__))
    table(
        "Time as a multiple of torch's",
        ["Case", "torch", "`ao`", "`torch.ops.ascend`", "An op that only forwards"],
        rows(),
    )
