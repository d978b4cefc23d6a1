"""What is remembered for a signature never stands in for a check of something that can change."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
import torch
from fake_world import shard_of
from helpers import assert_same, refused, state

import torch_ascend_ops as ao
from torch_ascend_ops.ops import plans
from torch_ascend_ops.ops.draws import plan
from torch_ascend_ops.ops.plans import Plans

X, SEEDS, P = torch.empty(2, 3), torch.arange(2), torch.full([3], 0.3)
REPEATED = {
    "a seed for each row": lambda: ao.stateless_normal_(X, SEEDS),
    "a list of seeds": lambda: ao.stateless_normal([2, 3], [1, 2]),
    "NumPy's numbers": lambda: ao.stateless_uniform_(X, np.int64(3), np.float64(0.5)),
    "a block": lambda: ao.stateless_randint([2], 1, 0, 9, whole=[5], start=(1,)),
    "an op": lambda: torch.ops.ascend.stateless_uniform_(X, SEEDS),
    "a tensor p": lambda: ao.stateless_bernoulli_(X, 1, P),
    "dropout": lambda: ao.stateless_dropout(torch.ones(2, 3, requires_grad=True), SEEDS).sum().backward(),
    "a strided tensor": lambda: ao.stateless_exponential_(X.t(), 1, 8),
}


@pytest.mark.parametrize("name", REPEATED)
def test_a_repeated_call_checks_nothing_again(name, monkeypatch):
    REPEATED[name]()
    monkeypatch.setattr(plan, "check_operand", None)
    REPEATED[name]()
    with ao.use_backend("torch"), pytest.raises(TypeError, match="NoneType"):
        REPEATED[name]()


def test_a_dtensor_is_planned_for_each_rank():
    want = ao.stateless_normal([4, 3], 1)
    for rank in (0, 1, 0):
        with shard_of(torch.empty(2, 3), 0, rank, 2) as x:
            before = x._version
            assert_same(ao.stateless_normal_(x, 1).to_local(), want[2 * rank : 2 * rank + 2])
            assert x._version > before


def test_values_are_checked_on_every_call():
    x, offset, p = torch.zeros(4), state(0), torch.full([4], 0.5)
    ao.stateless_exponential_(x[::2], 1, offset), ao.stateless_exponential_(x[::2], 1, 4)
    ao.stateless_bernoulli_(x, 1, p)
    for bad in (offset.fill_(3), 3, -4):
        with refused("the total offset", x):
            ao.stateless_exponential_(x[::2], 1, bad)
    with refused("p must be from 0 to 1, got 2", x):
        ao.stateless_bernoulli_(x, 1, p.fill_(2))


def test_what_can_change_in_a_tensor_is_checked_on_every_call():
    def warmed():
        return ao.stateless_normal_(torch.empty(2, 3), SEEDS)

    with refused("must not be a leaf that requires grad"):
        ao.stateless_normal_(warmed().requires_grad_(), SEEDS)
    with refused("overlap itself"):
        ao.stateless_normal_(warmed().as_strided_((2, 3), (1, 1)), SEEDS)
    x, seeds = warmed(), SEEDS.clone()
    seeds.untyped_storage().resize_(8)
    with refused("seed needs 16 bytes"):
        ao.stateless_normal_(x, seeds)
    x.untyped_storage().resize_(0)
    with refused("self needs 24 bytes"):
        ao.stateless_normal_(x, SEEDS)
    with torch.inference_mode():
        x = warmed()
    with refused("inference tensor"):
        ao.stateless_normal_(x, SEEDS)
    with torch.no_grad():
        x = ao.stateless_normal_(torch.empty(2, 3, requires_grad=True), SEEDS)
    with refused("must not be a leaf that requires grad"):
        ao.stateless_normal_(x, SEEDS)


def test_constants_count_by_value_and_by_kind():
    start, m = [1], torch.from_numpy(oracle.line(9, 1))
    assert_same(ao.stateless_uniform([2], 1, whole=[9], start=start), m[1:3])
    start[0] = 5
    assert_same(ao.stateless_uniform([2], 1, whole=[9], start=start), m[5:7])
    ao.stateless_randint([2], 1, 0, 1)
    for high in (1.0, True):
        with refused("high must be an integer"):
            ao.stateless_randint([2], 1, 0, high)
    torch.set_default_dtype(torch.float64)
    try:
        assert ao.stateless_uniform([2], 1, whole=[9], start=start).dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_plan_keeps_no_tensor_alive():
    x, p, seeds = torch.empty(5, 7), torch.rand(5, 7), torch.arange(5)
    ao.stateless_bernoulli_(x, seeds, p), ao.stateless_dropout(p, seeds, 0.123)
    storages = [weakref.ref(each.untyped_storage()) for each in (x, p, seeds)]
    del x, p, seeds
    gc.collect()
    assert [each() for each in storages] == [None] * 3


def test_the_number_of_plans_is_bounded(monkeypatch):
    monkeypatch.setattr(plans, "MOST_PLANS", 8)
    made = []

    def make(x, number):
        made.append(weakref.ref(run := lambda x: number))
        return run

    remembered = Plans(make)
    assert [remembered.try_run((X,), (number // 2,)) for number in range(100)] == [n // 2 for n in range(100)]
    assert len(made) == 50 and sum(each() is not None for each in made) <= 8


def test_threads_share_plans_and_keep_their_own_backend(monkeypatch):
    monkeypatch.setattr(plans, "MOST_PLANS", 4)

    def draw(thread):
        with ao.use_backend("torch" if thread == 0 else "native"):
            return [ao.stateless_uniform(count, thread).tolist() for count in [*range(1, 12)] * 5]

    with ThreadPoolExecutor(4) as pool:
        for thread, got in enumerate(pool.map(draw, range(4))):
            assert got == [oracle.line(count, thread).tolist() for count in range(1, 12)] * 5
