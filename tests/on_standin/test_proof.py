"""A route is trusted once it has given the CPU's answers, and only then."""

import oracle
import pytest
import torch
from cann_standin import control
from helpers import assert_same, state
from machine import CAN_CAPTURE, OPERATOR, TENSOR_SEEDS, captured, fills, only_if

import torch_ascend_ops as ao
from torch_ascend_ops.routes import choice

pytestmark = pytest.mark.thorough


def test_a_wrong_logarithm_is_refused(first_use):
    logits = torch.rand(4, 300)
    with control.switched(log_error_ulps=1000):
        assert_same(ao.stateless_exponential(50, 3, device="npu"), oracle.noise((50,), 3))
        assert_same(ao.sample_from_logits(logits.npu(), range(4), 0), ao.sample_from_logits(logits, range(4), 0))
    (warning,) = first_use
    assert "through the host instead" in str(warning.message)
    assert not OPERATOR or "differed from the CPU's by up to 1,000 ulps" in str(warning.message)


@only_if(OPERATOR)
def test_a_logarithm_that_is_off_in_its_last_bits_is_accepted(first_use):
    x = torch.rand(4, 300)
    with control.switched(log_error_ulps=2):
        noise = ao.stateless_exponential(50, 3, device="npu").cpu()
        for sample in (ao.sample_from_logits, ao.sample_from_probs):
            assert_same(sample(x.npu(), range(4), 0), sample(x, range(4), 0))
        assert_same(ao.multinomial(x.npu(), 5, 1), ao.multinomial(x, 5, 1))
        assert_same(ao.gumbel_softmax(x.npu(), 1, hard=True), ao.gumbel_softmax(x, 1, hard=True))
    assert (noise.view(torch.int32) - oracle.noise((50,), 3).view(torch.int32)).abs().tolist() == [2] * 50
    assert not first_use


@only_if(OPERATOR)
def test_an_argmax_that_breaks_ties_wrongly_is_refused(first_use):
    with control.switched(argmax_takes_last=1):
        assert ao.sample_from_logits(torch.tensor([[0.0, 1, 1]]).npu(), 1, 0, 0).tolist() == [1]
    (warning,) = first_use
    assert str(warning.message).startswith("sample_from_logits: torch_npu's ops cannot be used: tokens of 300 differed")


@only_if(OPERATOR)
def test_a_kernel_that_fails_in_its_proof_gives_way(first_use):
    with control.switched(fail_phase1=3 if OPERATOR == TENSOR_SEEDS else 1):  # after those that make its seed tensors
        assert_same(ao.stateless_exponential(50, 3, device="npu"), oracle.noise((50,), 3))
    (warning,) = first_use
    assert f"{OPERATOR} cannot be used" in str(warning.message) and "injected failure" in str(warning.message)


@only_if(OPERATOR)
@pytest.mark.parametrize("count", [9, 200_000])
def test_a_failure_after_the_proof_raises(proved, count):
    x, seed, offset = torch.empty(count, device="npu"), state(1, "npu"), state(0, "npu")
    with control.switched(fail_phase2=1), pytest.raises(ao.AclnnCallError, match=f"phase 2 of {OPERATOR}.*injected"):
        ao.stateless_exponential_(x, seed, offset)
    with control.launches() as launches:
        ao.stateless_exponential_(x, seed, offset)
    assert len(fills(launches)) == 1
    assert_same(x, oracle.noise((count,), 1))


@only_if(OPERATOR and CAN_CAPTURE)
def test_a_first_use_inside_a_graph_says_how_to_warm_up(first_use):
    x, seeds = torch.rand(2, 9).npu(), torch.arange(2).npu()
    calls = [
        lambda: ao.stateless_exponential_(x, 1),
        lambda: ao.sample_from_logits(x, seeds, seeds),
        lambda: ao.sample_from_probs(x, seeds, seeds),
        lambda: ao.multinomial(x, 1, 1),
        lambda: ao.gumbel_softmax(x, 1),
        lambda: ao.fold_in(seeds, seeds),
    ]

    def attempts():
        for call in calls:
            with pytest.raises(ao.GraphCaptureError, match="Warm up: make the same call once before capturing"):
                call()
        return x.zero_()

    captured(attempts)
    calls[0]()
    graph, _ = captured(calls[0])
    x.zero_()
    graph.replay()
    assert_same(x, oracle.noise((2, 9), 1))
    assert not first_use


def test_the_route_and_a_rows_token_do_not_depend_on_the_batch(proved):
    """The other rows' settings decide between topk and a sort, and here the device's noise is not the CPU's."""
    logits, seeds = torch.randn(40, 2000).mul(2).round().npu(), list(range(40))
    settings = [0.7, 50, 0.9]
    mixed = [[each, *[other] * 39] for each, other in zip(settings, (2.0, 0, 0.5))]
    ao.sample_from_logits(logits[:1], 0, 0)
    chosen = dict(choice._chosen)
    with control.switched(log_error_ulps=10**6):
        together = ao.sample_from_logits(logits, seeds, 3, *settings).tolist()
        alone = [ao.sample_from_logits(logits[row : row + 1], row, 3, *settings).item() for row in seeds]
        among_others = [
            ao.sample_from_logits(logits.cpu().roll(-row, 0).npu(), [row] * 40, 3, *mixed) for row in range(3)
        ]
    assert together == alone and together[:3] == [tokens.tolist()[0] for tokens in among_others]
    assert {key: route for key, route in choice._chosen.items() if key[1].type == "npu"}.items() <= chosen.items()
