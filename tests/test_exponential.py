"""What stateless_exponential_ accepts and refuses."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import oracle
import pytest
import torch
from helpers import FLOATS, assert_same, refused, shapes, state, strided
from hypothesis import given
from hypothesis import strategies as st

import torch_ascend_ops as ao

op = torch.ops.ascend.stateless_exponential_


@given(shape=shapes(), dtype=st.sampled_from(FLOATS), data=st.data())
def test_values_follow_the_logical_index_whatever_the_strides(backend, shape, dtype, data):
    x = data.draw(strided(shape, dtype))
    assert op(x, state(5), state(4), 8, 0.5) is x
    assert_same(x, oracle.noise(shape, 5, 12, 0.5, dtype))


def test_the_gaps_of_a_view_are_left_alone(backend):
    base = torch.zeros(6, 6)
    ao.stateless_exponential_(base[1:, ::2], 1)
    assert not base[0].any() and not base[:, 1::2].any()


@pytest.mark.parametrize("inference", [False, True])
def test_a_lazily_negated_view(inference):
    with torch.inference_mode(inference):
        x = torch.zeros(1, dtype=torch.complex64).conj().imag
        assert x.is_neg() and x.is_contiguous()
        assert_same(ao.stateless_exponential_(x, 1).resolve_neg(), oracle.noise((1,), 1))


def test_the_functional_op():
    functional = torch.ops.ascend.stateless_exponential
    assert_same(
        functional([2, 3], state(-1), state(4), 4, 2.0, dtype=torch.float16),
        oracle.noise((2, 3), -1, 8, 2.0, torch.float16),
    )
    assert_same(functional([], state(1), state(0)), oracle.noise((), 1))
    assert functional([2], state(1, "meta"), state(0)).is_meta


@pytest.mark.parametrize(
    "seed",
    [
        -1,
        2**64 - 1,
        np.int8(-1),
        np.uint64(2**64 - 1),
        np.array(-1),
        torch.tensor(-1),
        torch.tensor([[-1]]),
        torch.tensor([2**64 - 1], dtype=torch.uint64),
        torch.tensor([5, -1])[1:],
    ],
    ids=repr,
)
def test_every_spelling_of_a_seed(seed):
    assert_same(ao.stateless_exponential(9, seed), oracle.noise((9,), 2**64 - 1))


@pytest.mark.parametrize("size", [(2, 3), [2, 3], torch.Size([2, 3]), np.array([2, 3]), (np.int64(2), 3)], ids=repr)
def test_every_spelling_of_the_other_arguments(size):
    assert_same(
        ao.stateless_exponential(size, 1, np.int32(8), np.float32(2), device="cpu"), oracle.noise((2, 3), 1, 8, 2)
    )
    assert_same(ao.stateless_exponential(size, 1, torch.tensor(8), 2), oracle.noise((2, 3), 1, 8, 2))


def test_torchs_defaults_do_not_change_the_values(backend):
    torch.set_default_dtype(torch.float64)
    try:
        with torch.device("meta"), torch.autocast("cpu"):
            x = ao.stateless_exponential(9, 1, 0, 0.3, dtype=torch.float32, device="cpu")
    finally:
        torch.set_default_dtype(torch.float32)
    assert_same(x, oracle.noise((9,), 1, 0, 0.3))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"self": torch.ones(3, dtype=torch.float64)},
            "self has the unsupported dtype torch.float64; supported: bfloat16",
        ),
        ({"self": torch.ones(0, dtype=torch.int32)}, "unsupported dtype torch.int32"),
        ({"self": torch.ones([1] * 9)}, "self must have 0 to 8 dims, got 9"),
        ({"self": torch.ones(1).expand(3)}, "self must not be expanded"),
        ({"self": torch.ones(3, requires_grad=True)}, "leaf that requires grad"),
        ({"self": torch.ones(3, requires_grad=True)[1:]}, "leaf that requires grad"),
        ({"lambd": float("nan")}, "lambd must be positive.*got nan"),
        ({"lambd": 0.0}, "lambd must be positive"),
        ({"lambd": -1.0, "self": torch.ones(0)}, "lambd must be positive"),
        ({"lambd": 2.0**-150}, "in float32 too"),
        (
            {"seed": torch.tensor([1], dtype=torch.int32)},
            r"seed must be an int64 tensor of shape \[1\], or \[3\] for a seed for each row, got a torch.int32",
        ),
        ({"seed": torch.tensor(1)}, r"seed must be .* got .* shape \[\]"),
        ({"offset_tensor": torch.tensor([0, 4])}, r"offset_tensor must be .* got .* shape \[2\]"),
        ({"seed": state(1, "meta")}, "seed must be on the CPU or on the device of self, cpu, got meta"),
        ({"offset_tensor": state(0, "meta")}, "offset_tensor must be on the CPU"),
        ({"offset": -4}, "is negative"),
        ({"offset_tensor": state(2**63 - 4), "offset": 4}, "overflows"),
        ({"offset": 1}, "multiple of 4, got 1.*offset_increment"),
        ({"offset_tensor": state(2), "self": torch.ones(0)}, "multiple of 4"),
        ({"offset_tensor": state(2), "self": torch.ones(3, requires_grad=True) * 2}, "multiple of 4"),
    ],
)
def test_bad_input_is_refused_before_any_write(backend, change, message):
    arguments = {"self": torch.ones(3), "seed": state(1), "offset_tensor": state(0), "offset": 0, "lambd": 1.0} | change
    with refused(f"^stateless_exponential_: .*{message}", arguments["self"]):
        op(*arguments.values())


def test_only_the_total_offset_matters():
    assert_same(op(torch.empty(4), state(1), state(11), -3), oracle.noise((4,), 1, 8))
    assert_same(op(torch.empty(700_000), state(1), state(2**63 - 4)), oracle.noise((700_000,), 1, 2**63 - 4))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((3, 2**64), "seed must fit 64 bits"),
        ((3, -(2**63) - 1), "seed must fit 64 bits"),
        ((3, 1.0), r"seed must be an integer, got 1.0 \(float\)"),
        ((3, True), "seed must be an integer"),
        ((3, None), "seed must be an integer"),
        ((3, torch.tensor([[1, 2]])), "seed must be an int or an int64 tensor of one element"),
        ((3, torch.tensor([1, 2])), r"or \[3\] for a seed for each row"),
        ((3, 1, 2**63), "offset overflows"),
        ((3, 1, 3), "offset_increment"),
        ((3, 1, 0, "2"), "lambd must be a real number"),
        ((3, 1, 0, 0), "lambd must be positive"),
        ((-3, 1), "size must not be negative"),
        (([1] * 9, 1), "size must have 0 to 8 dims"),
    ],
)
def test_the_wrappers_refuse_bad_input(arguments, message):
    with refused(f"^stateless_exponential: .*{message}"):
        ao.stateless_exponential(*arguments)


def test_other_things_than_ordinary_tensors_are_refused():
    with torch.inference_mode():
        frozen = ao.stateless_exponential(3, 1)
    with refused("inference tensor", frozen):
        ao.stateless_exponential_(frozen, 2)
    freed = torch.ones(3)
    freed.untyped_storage().resize_(0)
    with refused("storage has been freed"):
        ao.stateless_exponential_(freed, 2)
    with refused("dtype must be a torch.dtype"):
        ao.stateless_exponential(3, 2, dtype=np.float32)
    with refused("dense tensor"):
        ao.stateless_exponential_(torch.ones(3).to_sparse(), 2)
    with refused("x must be a tensor"):
        ao.stateless_exponential_(np.ones(3), 2)


def test_the_global_generator_and_the_arguments_are_untouched(backend):
    before, seed, offset = torch.get_rng_state(), state(1), state(4)
    op(torch.empty(100), seed, offset, 4)
    assert torch.equal(torch.get_rng_state(), before) and (seed.item(), offset.item()) == (1, 4)


def test_calls_from_several_threads():
    def draw(seed):
        torch.set_num_threads(2)
        with ao.use_backend(("native", "torch")[seed % 2]):
            return ao.stateless_exponential(200_000, seed)

    with ThreadPoolExecutor(4) as pool:
        for seed, x in enumerate(pool.map(draw, range(8))):
            assert_same(x, oracle.noise((200_000,), seed))


def test_the_kernel_releases_the_gil():
    x = torch.zeros(2**26)
    array, seen = x.numpy(), False
    worker = threading.Thread(target=ao.stateless_exponential_, args=(x, 1))
    worker.start()
    while worker.is_alive() and not seen:
        seen = array[0] != 0 and array[-1] == 0
    worker.join()
    assert seen
