"""Results and errors do not follow the floating-point mode, the thread or the process that they come from."""

import ctypes
import ctypes.util
import math
import pickle
import platform
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import assert_same, refused, state
from scipy import stats

import torch_ascend_ops as ao
from torch_ascend_ops.core.chips import target_chip
from torch_ascend_ops.routes.choice import backend as current_backend

TOWARD_ZERO = 0xC00 if platform.machine() == "x86_64" else 0xC00000


def round_toward_zero():
    assert ctypes.CDLL(ctypes.util.find_library("m")).fesetround(TOWARD_ZERO) == 0


@pytest.mark.parametrize("enter", [lambda: torch.set_flush_denormal(True), round_toward_zero], ids=["flush", "round"])
def test_the_floating_point_mode_changes_nothing(backend, enter):
    weights = torch.randint(1, 9, (4, 40_000), dtype=torch.int32).view(torch.float32)  # denormal

    def draw(enter):
        torch.set_num_threads(2)
        enter()  # in a new thread, whose workers start later and inherit the mode
        mode = (weights[0, :9] / 3).view(torch.int32)
        with ao.use_backend("torch" if backend == "torch" else "native"):
            results = [
                ao.sample_from_probs(weights, range(4), 0),
                ao.sample_from_logits(weights, range(4), 0, 1e-45, 30_000, 0.9),
                ao.sample_from_logits(weights, range(4), 0, [1e-45] * 4),
                ao.multinomial(weights, 3, 1),
                ao.stateless_exponential(70_000, 1, 0, 3e38).view(torch.int32),
                ao.stateless_exponential(70_000, 1, 0, 0.3, dtype=torch.float16).view(torch.int16),
            ]
        assert_same((weights[0, :9] / 3).view(torch.int32), mode)  # the caller's mode is back
        return results

    def in_a_new_thread(enter):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(draw, enter).result()

    for got, want in zip(in_a_new_thread(enter), in_a_new_thread(lambda: None)):
        assert_same(got, want)


@pytest.mark.parametrize("temperature", [3e38, 2.0**127, 1e38])
def test_logits_whose_difference_overflows_keep_their_odds(backend, temperature):
    count = 300 if backend == "torch" else 20_000
    hits = ao.sample_from_logits(torch.tensor([[3e38, -3e38]]).expand(count, 2), torch.arange(count), 0, temperature)
    assert stats.binomtest(hits.sum().item(), count, 1 / (1 + math.exp(6e38 / temperature))).pvalue > 0.001


def test_gumbel_softmax_of_logits_whose_difference_overflows():
    got = ao.gumbel_softmax(torch.tensor([3e38, -3e38]), 1, tau=3e38)
    torch.testing.assert_close(got, torch.tensor([1.0, -1.0]).softmax(0))


def test_a_setting_holds_in_its_own_block_and_thread():
    with ao.use_backend(" Torch"), ao.target("A2"), ThreadPoolExecutor(1) as pool:
        with ao.use_backend("No-Triton"):
            assert current_backend() == "no_triton"
        assert (current_backend(), target_chip().family) == ("torch", "A2")
        assert pool.submit(lambda: (current_backend(), target_chip().family)).result() == ("native", "950")
    assert current_backend() == "native"
    with refused("use_backend: the backend must be 'native', 'no_triton' or 'torch', got 'cuda'"):
        ao.use_backend("cuda")


ERRORS = [
    ao.InvalidArgumentError("op", "problem [with] brackets\nand lines"),
    ao.OperandError("op", "problem", 0xC0001),
    ao.AclnnCallError("op", "problem", 561002),
    ao.GraphCaptureError("op", "problem"),
]


def fail(batch):
    raise ERRORS[batch[0]]


@pytest.mark.parametrize("index", range(len(ERRORS)))
def test_errors_keep_their_class_and_attributes_across_processes(index):
    error = ERRORS[index]
    with pytest.raises(type(error)) as caught:
        list(torch.utils.data.DataLoader([index], num_workers=1, collate_fn=fail))
    for copy in (caught.value, pickle.loads(pickle.dumps(error)), pickle.loads(pickle.dumps(caught.value))):
        assert type(copy) is type(error) and str(error) in str(copy)
        assert (copy.op, copy.status, getattr(copy, "code", 0)) == ("op", error.status, getattr(error, "code", 0))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("multinomial", lambda offset: ao.multinomial(torch.ones(3), 1, 1, offset)),
        ("gumbel_softmax", lambda offset: ao.gumbel_softmax(torch.ones(3), 1, offset)),
        ("stateless_exponential", lambda offset: ao.stateless_exponential(3, 1, offset)),
        ("stateless_exponential", lambda offset: torch.ops.ascend.stateless_exponential([3], offset, offset)),
        ("stateless_exponential_", lambda offset: ao.stateless_exponential_(torch.ones(3), 1, offset)),
    ],
)
def test_an_error_names_the_function_that_was_called(compiled, name, call):
    with refused(f"^{name}: the total offset"):
        (torch.compile(call, fullgraph=True, backend="aot_eager") if compiled else call)(state(1))
