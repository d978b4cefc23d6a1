import numpy as np
import oracle
import pytest
import torch
from helpers import assert_same, refused, seeds
from hypothesis import given
from hypothesis import strategies as st

import torch_ascend_ops as ao


def bits(values):
    return torch.tensor([value % 2**64 for value in values], dtype=torch.uint64).view(torch.int64)


def expected(seed, identifier):
    low, high, _, _ = oracle.philox((identifier % 2**32, identifier % 2**64 >> 32, 0, 1), seed)
    return int(high) << 32 | int(low)


@pytest.mark.parametrize("case", oracle.VECTORS["fold_in"], ids=str)
def test_known_answers(backend, case):
    assert ao.fold_in(case["seed"], *case["ids"]) == case["result"]
    assert_same(ao.fold_in(bits([case["seed"]]), *case["ids"]), bits([case["result"]]))
    assert_same(ao.fold_in(case["seed"], *(bits([each]) for each in case["ids"])), bits([case["result"]]))


@given(st.lists(seeds, max_size=4), st.lists(seeds, max_size=4))
def test_tensors_broadcast_and_agree_with_ints(backend, first, second):
    want = [expected(seed, each) for seed in first for each in second]
    assert [ao.fold_in(seed, each) for seed in first for each in second] == want
    assert_same(ao.fold_in(bits(first)[:, None], bits(second)), bits(want).view(len(first), len(second)))


def test_other_spellings(backend):
    assert ao.fold_in(np.int64(42), np.uint8(1), 2) == 13564471017765392747
    assert ao.fold_in(-1) == 2**64 - 1
    assert_same(ao.fold_in(torch.tensor(42), torch.tensor(1, dtype=torch.int32), 2), bits([13564471017765392747])[0])
    assert_same(ao.fold_in(42, np.arange(3)), bits([expected(42, each) for each in range(3)]))


def test_a_string_is_its_digest():
    """From `printf layers.0 | b2sum -l 64`, and the same for the other."""
    first, second = (int.from_bytes(bytes.fromhex(each), "little") for each in ("84cee03bf5c43b6e", "efdedba9d9425bf2"))
    assert ao.fold_in(42, "layers.0", 3) == ao.fold_in(42, first, 3)
    assert_same(ao.fold_in(42, ["layers.0", "\u5c42", 7]), bits([expected(42, each) for each in (first, second, 7)]))
    compiled = torch.compile(lambda seed, name: ao.fold_in(seed, name), fullgraph=True, backend="eager")
    for name, digest in (("layers.0", first), ("\u5c42", second)):
        assert_same(compiled(bits([42]), name), bits([expected(42, digest)]))


def test_vmap():
    first, second = torch.arange(3), torch.arange(8).view(2, 4)
    assert_same(torch.vmap(ao.fold_in, in_dims=(0, None))(first, second), ao.fold_in(first[:, None, None], second))
    assert_same(torch.vmap(ao.fold_in, in_dims=(None, 1))(5, second), ao.fold_in(5, second.t()))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2**64, 1), "seed must fit 64 bits"),
        (("layer", 1), "seed must be an integer, got 'layer'"),
        ((1, b"layer"), "each id must be an integer"),
        ((1, torch.ones(2)), "each id must hold integers"),
        ((torch.arange(2), torch.arange(3)), "do not broadcast"),
    ],
)
def test_bad_input(arguments, message):
    with refused(f"^fold_in: .*{message}"):
        ao.fold_in(*arguments)
