"""The stand-in has the hazards that the other tests say the package avoids."""

import math

import pytest
import torch
from cann_standin import control
from machine import IS_950, IS_A2, SOC, compile_mode, only_if


@only_if(IS_A2)
def test_launches_on_the_ai_cpu_are_marked():
    x, index = torch.ones(8, 100_000).npu(), torch.zeros(8, 300, dtype=torch.int64).npu()
    mask = index == 0
    with control.launches() as slow:
        index.cumsum(-1), index.topk(2), x.gather(1, index), mask.scatter_(1, index, True), x > -math.inf
    with control.launches() as quick:
        index.cumsum(-1, dtype=torch.int32), x.topk(2), x.gather(1, index[:, :1]), x.scatter_(1, index, 1), x > 0
    assert [launch["ai_cpu"] for launch in slow + quick] == [True] * 5 + [False] * 5


def ulps_off(divide):
    """How far each of many quotients on the NPU lies from the CPU's."""
    dividends, divisors = torch.rand(2, 20_000, generator=torch.Generator().manual_seed(0)) + 0.1
    got = divide(dividends.npu(), divisors.npu()).cpu()
    return got.view(torch.int32) - divide(dividends, divisors).view(torch.int32)


@only_if(IS_A2)
@pytest.mark.parametrize("jit_compile", [False, True])
@pytest.mark.parametrize("divide", [torch.div, torch.Tensor.div_, lambda a, b: a / 0.7, lambda a, b: a.div_(0.7)])
def test_some_quotients_of_an_a2_are_one_ulp_off(divide, jit_compile):
    with compile_mode(jit_compile):
        errors = ulps_off(divide)
        assert torch.equal(errors, ulps_off(divide))
    assert errors.unique().tolist() == [-1, 0, 1]
    assert 0.05 < errors.abs().float().mean() < 0.07


@only_if(IS_A2)
def test_the_harsh_division_spoils_even_exact_quotients():
    assert not ulps_off(lambda a, b: a / a).any()
    with control.switched(harsh_division=1):
        assert ulps_off(lambda a, b: a / a).abs().float().mean() > 0.6


@only_if(IS_950)
def test_the_950_corrects_its_quotients():
    assert not ulps_off(torch.div).any()


@only_if(IS_950)
def test_the_950_divides_as_if_denormals_were_zero():
    x = torch.tensor([1e-40, 1.0]).npu()
    assert (x / x).cpu().isnan().tolist() == [True, False]


@only_if("310P" in SOC)
def test_the_310p_rounds_and_saturates_int64():
    assert (torch.tensor([0]).npu() + (2**24 + 1)).tolist() == [2**24]
    with compile_mode(False):
        assert torch.tensor([2.0**38]).npu().long().tolist() == [2**31 - 1]
