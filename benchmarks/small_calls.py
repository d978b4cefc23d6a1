"""The cost of a call that has almost no work to do, as a multiple of torch's own fill of 8 elements."""

import argparse
import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.distributed as dist
from timing import Call, compare, duration, options, table
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

import torch_ascend_ops as ao

ascend = torch.ops.ascend


class Case(NamedTuple):
    label: str
    call: Call
    target: float | None  # the most that it should cost
    is_portable: bool = False  # whether it runs under use_portable_random


def fills() -> Iterator[Case]:
    x, rows, integers = torch.empty(8), torch.empty(4, 8), torch.empty(4, 8, dtype=torch.int64)
    seed, offset, seeds = torch.tensor([1234]), torch.tensor([0]), torch.arange(4)
    block = {"whole": (8, 32), "start": (4, 16)}
    yield Case("`stateless_exponential_`, int seed", lambda: ao.stateless_exponential_(x, 1234), 3)
    yield Case("The same as an op", lambda: ascend.stateless_exponential_(x, seed, offset), 3.5)
    yield Case("`stateless_normal_`, int seed", lambda: ao.stateless_normal_(x, 1234), 12)
    yield Case("The same, a seed for each row", lambda: ao.stateless_normal_(rows, seeds), 12)
    yield Case("The same, with a list of seeds", lambda: ao.stateless_normal_(rows, [1, 2, 3, 4]), 12)
    yield Case("The same, `whole=`", lambda: ao.stateless_normal_(rows, 1234, **block), 12)
    yield Case("A new trunc_normal, rows and `whole=`", lambda: ao.stateless_trunc_normal((4, 8), seeds, **block), 12)
    yield Case("A new exponential, a seed for each row", lambda: ao.stateless_exponential((4, 8), seeds, 4), 12)
    yield Case("`torch.ops` uniform", lambda: ascend.stateless_uniform_(x, seed), 20)
    yield Case("`torch.ops` randint, a seed for each row", lambda: ascend.stateless_randint_(integers, seeds, 0, 9), 20)
    yield Case("`torch.ops` new normal, `whole=`", lambda: ascend.stateless_normal((4, 8), seed, **block), 20)
    yield Case("`torch.ops` new exponential", lambda: ascend.stateless_exponential((4, 8), seeds, offset), 20)
    p = torch.rand(4, 8)
    yield Case("Bernoulli, a tensor `p`", lambda: ao.stateless_bernoulli_(rows, 1234, p), 40)
    shard = distribute_tensor(torch.empty(4, 8), init_device_mesh("cpu", (1,)), [Shard(0)])
    yield Case("A DTensor", lambda: ao.stateless_normal_(shard, 1234), 40)


def training() -> Iterator[Case]:
    x, learned, seeds = torch.ones(4, 8), torch.ones(4, 8, requires_grad=True), torch.arange(4)
    yield Case("Dropout, a seed for each row", lambda: ao.stateless_dropout(x, seeds, 0.1), 20)
    yield Case("The same, with a gradient to come", lambda: ao.stateless_dropout(learned, seeds, 0.1), 20)
    yield Case("`fold_in` of three ints", lambda: ao.fold_in(1234, 100, 3), 2)
    yield Case("`fold_in` with a string", lambda: ao.fold_in(1234, "layer.0.dropout", 3), 3)
    yield Case("Portable `uniform_`", torch.empty(8).uniform_, 20, is_portable=True)
    yield Case("Portable `randn`", lambda: torch.randn(8), 20, is_portable=True)
    yield Case("Portable dropout", lambda: torch.nn.functional.dropout(x, 0.1), 20, is_portable=True)


def samplers() -> Iterator[Case]:
    logits, probs, seeds, tokens = torch.randn(1, 8), torch.rand(1, 8), torch.tensor([1234]), torch.tensor([0])
    filters = 0.8, 5, 0.9
    yield Case("torch's softmax and `multinomial`", lambda: torch.multinomial(logits.softmax(-1), 1), None)
    yield Case("`sample`, filtered", lambda: ao.sample(logits, seeds, tokens, *filters), None)
    lists = [1234], [0], [0.8], [5], [0.9]
    yield Case("The same, all from lists", lambda: ao.sample(logits, *lists), 40)
    draft, places = torch.randn(2, 3, 8), torch.arange(3)[None]
    yield Case("The same, with leading dims", lambda: ao.sample(draft, [1, 2], places, *filters), 40)
    yield Case("`sample_from_probs`", lambda: ao.sample_from_probs(probs, seeds, 0), None)
    yield Case("`multinomial`", lambda: ao.multinomial(probs, 2, 1234), 40)
    yield Case("The same, with replacement", lambda: ao.multinomial(probs, 2, 1234, replacement=True), 40)
    yield Case("`gumbel_softmax`", lambda: ao.gumbel_softmax(logits, 1234), 40)
    yield Case("`token_logprobs`", lambda: ao.token_logprobs(logits, tokens), 40)
    yield Case("The same, filtered", lambda: ao.token_logprobs(logits, tokens, *filters), 40)
    yield Case("`filter_logits`", lambda: ao.filter_logits(logits, *filters), 40)


def measure(cases: list[Case], is_portable: bool) -> Iterator[list[object]]:
    """The mode replaces torch's fill, so under it the unit is an op that it leaves alone, timed beside that fill."""
    x = torch.empty(8)
    unit, other = x.exponential_, functools.partial(torch.add, x, x)
    if is_portable:
        times = compare({"unit": unit, "other": other}, rounds=31)
        unit, units_in_it = other, times["other"] / times["unit"]
    else:
        units_in_it = 1
    ours = [case for case in cases if case.is_portable == is_portable]
    ao.use_portable_random(is_portable)
    times = compare({"unit": unit} | {case.label: case.call for case in ours}, rounds=31)
    ao.use_portable_random(False)
    if not is_portable:
        yield ["torch's `exponential_`", duration(times["unit"]), 1, ""]
    for case in ours:
        multiple = times[case.label] / times["unit"] * units_in_it
        yield [case.label, duration(times[case.label]), f"{multiple:.1f}", case.target or ""]


if __name__ == "__main__":
    options(argparse.ArgumentParser(description=__doc__))
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    cases = [*fills(), *training(), *samplers()]
    rows = [*measure(cases, is_portable=False), *measure(cases, is_portable=True)]
    table("Small calls", ["Call", "Time", "Multiple", "Target"], rows)
    dist.destroy_process_group()
