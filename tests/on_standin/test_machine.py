"""Every machine gives the CPU's results, and says once what it lacks."""

import re

import oracle
import pytest
import torch
from cann_standin import control
from helpers import assert_same
from machine import IS_950, IS_A2, IS_OLD_CHIP, OPERATOR, RELEASE, TENSOR_SEEDS, compile_mode, only_if

import torch_ascend_ops as ao
from torch_ascend_ops.doctor.cases import CASES

ON_THE_HOST = "runs through the host instead: each call syncs"
if IS_OLD_CHIP:
    WARNING = f"the (310P|310B|910) has no kernel for this.*{ON_THE_HOST}"
elif OPERATOR is None:
    WARNING = ("this chip has no such kernel" if IS_950 else "lacks the symbol aclnnSimThread") + f".*{ON_THE_HOST}"
elif IS_950 and RELEASE != "current":
    WARNING = f"lacks the symbol {TENSOR_SEEDS}.*through aclnnSimThreadExponential instead: .* costs a sync"
else:
    WARNING = None


def assert_every_function_agrees():
    for info in CASES:
        for there, here in zip(info.samples(torch.device("npu")), info.samples(torch.device("cpu")), strict=True):
            assert_same(info.function(*there), info.function(*here))
    x, prompt = torch.rand(3, 50), torch.zeros(3, 4, dtype=torch.int64)
    sampler = ao.SeededSampler([1, 2, 3], 2, 0.7, 5, 0.9)
    assert_same(sampler(prompt, x.npu()), sampler(prompt, x))
    torch.testing.assert_close(ao.gumbel_softmax(x.npu(), 1, 4, 0.5).cpu(), ao.gumbel_softmax(x, 1, 4, 0.5))
    assert_same(ao.stateless_exponential(330_000, 7, device="npu"), oracle.noise((330_000,), 7))


def assert_warned_as_expected(caught):
    messages = [str(each.message) for each in caught]
    assert len(messages) == (WARNING is not None), messages
    assert all(re.match(f"stateless_exponential_?: .*{WARNING}", message) for message in messages), messages


def test_every_function_gives_the_cpus_results_with_one_warning_at_most(first_use):
    assert_every_function_agrees()
    assert_warned_as_expected(first_use)


@only_if(not IS_OLD_CHIP)
def test_in_short(first_use):
    """For the machines that differ from a fully tested one only in their exponential kernel or their cores."""
    x, seed = torch.rand(3, 50), torch.tensor([7])
    assert_same(ao.stateless_exponential(170_000, seed.npu()), oracle.noise((170_000,), 7))
    for function in (
        lambda x, seed: ao.sample_from_logits(x, [1, 2, 3], 4, 0.7, -1, 0.9, 0.5),
        lambda x, seed: ao.stateless_normal(x.shape, 7, device=x.device),
        lambda x, seed: ao.stateless_dropout(x, seed, 0.3),
        lambda x, seed: ao.stateless_randint(x.shape, [1, 2, 3], -5, 9, device=x.device),
    ):
        assert_same(function(x.npu(), seed.npu()), function(x, seed))
    assert_warned_as_expected(first_use)


@only_if(IS_OLD_CHIP)
@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("jit_compile", [True, False])
def test_an_old_chip_is_asked_for_nothing_but_copies(first_use, backend, jit_compile):
    """One failed op would make torch_npu drop all later ones, so not even a proof may try them."""
    x, seeds = torch.rand(3, 50).npu(), torch.arange(3).npu()
    with compile_mode(jit_compile), ao.use_backend(backend), control.launches() as launches:
        ao.sample_from_logits(x, seeds, seeds, 0.7, 5, 0.9), ao.sample_from_probs(x, seeds, 0), ao.multinomial(x, 3, 1)
        ao.fold_in(seeds, seeds), ao.stateless_exponential_(x, 1), ao.stateless_normal_(x, seeds)
        ao.token_logprobs(x, seeds, 0.7, 5), ao.filter_logits(x, min_p=0.1), ao.stateless_dropout(x, 1)
        ao.multinomial(x.copy_(torch.rand(3, 50)), 3, 1, replacement=True), ao.stateless_randperm(9, seeds[:1])
    assert {launch["op"] for launch in launches} <= {"aclnnInplaceCopy"}


@only_if(IS_OLD_CHIP)
def test_an_old_chip_agrees_without_jit_compile_too(first_use):
    with compile_mode(False):
        assert_every_function_agrees()


@only_if(IS_A2 and OPERATOR)
@pytest.mark.thorough
def test_jit_compile_may_be_turned_on_after_the_proofs(first_use):
    seeds = torch.tensor([2**40 + 1, -5])
    assert_same(ao.fold_in(seeds.npu(), 2**24 + 1), ao.fold_in(seeds, 2**24 + 1))
    with compile_mode(True):
        assert (seeds.npu() + (2**24 + 1)).tolist() != (seeds + (2**24 + 1)).tolist()
        assert_every_function_agrees()
    (warning,) = first_use
    assert re.search(f"jit_compile=True.*set_compile_mode.*{ON_THE_HOST}", str(warning.message))
    there = seeds.npu()
    with control.no_sync():
        ao.fold_in(there, 3)
