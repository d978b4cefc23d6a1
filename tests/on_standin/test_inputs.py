"""Bad input is refused before anything reaches CANN, and settings hold in the backward thread."""

import math
import threading

import pytest
import torch
from cann_standin import control
from helpers import refused, state
from machine import HAS_BFLOAT16, OPERATOR, fills, only_if

import torch_ascend_ops as ao
from torch_ascend_ops.core.chips import target_chip
from torch_ascend_ops.core.placement import UNSHARDED

pytestmark = pytest.mark.usefixtures("proved")
ops = torch.ops.ascend


@pytest.mark.parametrize("step", [1, 2, 3, 5])
def test_offset_equals_step_is_refused_beside_a_device_offset(step):
    x, seed, offset = torch.ones(3).npu(), state(1, "npu"), state(0, "npu")
    with control.launches() as launches, refused("multiple of 4.*offset=step", x):
        ops.stateless_exponential_(x, seed, offset, step)
    assert not launches


@pytest.mark.parametrize(
    "setting",
    [
        {"temperature": 1e39},
        {"temperature": [1, 1e39]},
        {"top_p": 1e-50},
        {"top_p": [1e-50, 1]},
        {"top_k": -2},
        {"min_p": 2},
    ],
)
def test_a_setting_that_the_cpu_refuses(setting):
    logits, seeds = torch.ones(2, 3).npu(), torch.arange(2).npu()
    with control.launches() as launches, refused(f"{next(iter(setting))} must be"):
        ao.sample_from_logits(logits, seeds, seeds, **setting)
    assert not launches


@pytest.mark.parametrize("row", [[0, math.nan], [0, math.inf], [-math.inf, -math.inf]])
def test_the_processor_raises_on_a_bad_row(row):
    scores = torch.tensor([[0, 1], row]).npu()
    with refused("SeededSampler: row 1 "):
        ao.SeededSampler([1, 2], 0)(scores, scores)


def freed(tensor):
    tensor.untyped_storage().resize_(0)
    return tensor


def hidden_calls():
    """Each hidden kernel, and good arguments for it."""
    rows, seeds, one = (lambda: torch.ones(4, 9).npu()), (lambda: torch.arange(4).npu()), (lambda: state(4, "npu"))
    return [
        (ops._tokens_from_probs, rows, seeds, seeds),
        (
            lambda x, s, p, t: ops._logits_tokens(x, s, p, [0, 0, 1], [t, None, None]),
            rows,
            seeds,
            seeds,
            lambda: rows()[:, 0],
        ),
        (lambda x, s, o: ops._top_tokens(x, 2, s, 0, o, 0), rows, one, one),
        (
            lambda x, s, o: ops._draw(x, None, "op", "exponential", [1.0], None, [], s, 0, o, 0, *UNSHARDED),
            rows,
            one,
            one,
        ),
        (lambda s, o: ops._fine_noise(torch.empty(4, device="npu"), s, 0, o, 0, *UNSHARDED), one, one),
        (ops._fold_seeds, seeds, seeds),
    ]


@pytest.mark.parametrize("which", range(6))
@pytest.mark.parametrize("fault", ["dtype", "shape", "storage"])
def test_a_hidden_kernel_checks_each_tensor(which, fault):
    kernel, *makers = hidden_calls()[which]
    kernel(*(make() for make in makers))
    for place in range(len(makers)):
        arguments = [make() for make in makers]
        good = arguments[place]
        arguments[place] = {
            "dtype": lambda good: good.cpu().int().npu(),
            "shape": lambda good: good.new_empty((3,) if good.dim() == 1 else (1,) * 9),
            "storage": freed,
        }[fault](good)
        with control.launches() as launches, pytest.raises(ao.AscendError):
            kernel(*arguments)
        assert not launches


def test_stack_and_any_refuse_freed_storage():
    x, gone = torch.ones(3).npu(), freed(torch.ones(3).npu())
    no_out = freed(torch.empty(1, 3, device="npu"))
    with control.launches() as launches:
        for call in (lambda: ao.stack([x, gone]), lambda: ao.any(gone), lambda: ao.stack([x], out=no_out)):
            with refused("storage"):
                call()
    assert not launches


@only_if(OPERATOR and HAS_BFLOAT16)
def test_use_backend_and_target_hold_in_the_backward_thread():
    seen = []

    def hook(gradient):
        seen.append((threading.current_thread() is threading.main_thread(), target_chip().family))
        ao.stateless_exponential(4, 1, device="npu")

    def fills_in_backward():
        x = torch.ones(3).npu().requires_grad_()
        x.register_hook(hook)
        with control.launches() as launches:
            (x * 2).backward(torch.ones(3).npu())
        return len(fills(launches))

    with ao.use_backend("torch"), ao.target("310P"):
        assert fills_in_backward() == 0
    assert fills_in_backward() == 1
    assert seen == [(False, "310P"), (False, "950")]
