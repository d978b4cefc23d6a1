"""A route is trusted once it has given the CPU's answers, and only then."""

import oracle
import pytest
import torch
from cann_standin import control
from helpers import assert_same, python, state
from machine import CAN_CAPTURE, IS_950, OPERATOR, TENSOR_SEEDS, captured, fills, only_if

import torch_ascend_ops as ao
from torch_ascend_ops.definition import division
from torch_ascend_ops.routes import choice
from torch_ascend_ops.routes.ascend.sampler import NpuSampler
from torch_ascend_ops.routes.jobs import Job, Kind, Size
from torch_ascend_ops.routes.proof import fault_of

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


@only_if(OPERATOR)
def test_a_small_call_proves_only_its_own_variant_and_syncs_no_other_stream(first_use):
    device_syncs = control.get("device_syncs")
    ao.stateless_exponential(9, 1, dtype=torch.float16, device="npu")
    assert [job.variant[:2] for _, job, _ in choice._faults] == [(torch.float16, Size.SMALL)]
    assert control.get("device_syncs") == device_syncs


@only_if(CAN_CAPTURE and OPERATOR == TENSOR_SEEDS)
def test_a_route_that_fails_in_long_rows_loses_its_short_rows_too(first_use, monkeypatch):
    """Only in that dtype. The short rows' next route is proved at once, so that they can still be captured."""
    rows, sample_probs = [], NpuSampler.sample_probs

    def wrong_in_long_rows(self, probs, keys):
        rows.append(probs.dtype)
        return sample_probs(self, probs, keys) + (probs.dtype == torch.bfloat16 and probs.shape[1] > Size.SMALL)

    monkeypatch.setattr(NpuSampler, "sample_probs", wrong_in_long_rows)
    short, long, seeds = torch.rand(2, 50), torch.rand(2, 20_000).bfloat16(), torch.arange(2)
    there, seeds_there = [short.bfloat16().npu(), short.npu()], seeds.npu()

    def sample_short_rows():
        return [ao.sample_from_probs(probs, seeds_there, seeds_there) for probs in there]

    sample_short_rows()
    state_before = choice.choice_state(seeds_there.device)
    assert not first_use
    assert_same(ao.sample_from_probs(long.npu(), seeds, seeds), ao.sample_from_probs(long, seeds, seeds))
    (warning,) = first_use
    assert "in torch.bfloat16 runs through torch ops" in str(warning.message)
    assert choice.choice_state(seeds_there.device) != state_before
    rows.clear()
    graph, tokens = captured(sample_short_rows)
    graph.replay()
    assert rows == [torch.float32]
    assert_same(tokens[0], ao.sample_from_probs(short.bfloat16(), seeds, seeds))


@only_if(OPERATOR and not IS_950)  # whose torch.div corrects itself
@pytest.mark.parametrize("kind", [Kind.PROBS, Kind.LOGITS, Kind.TOP_TOKENS, Kind.KEPT])
def test_a_sampler_that_trusts_the_chips_division_is_refused(proved, monkeypatch, kind):
    job, device = Job(kind).variants()[0], torch.device("npu", 0)
    route = choice.route_for("test", job, device)
    monkeypatch.setattr(division, "divides_exactly", lambda tensor: True)
    expected = "masses differed" if kind is Kind.KEPT else "near ties differed"
    assert fault_of(route, choice.NATIVE_CPU, job, device).startswith(expected)


DEAD_QUEUE = """
import contextlib, warnings, torch, torch_ascend_ops as ao
from cann_standin import control
warnings.simplefilter("error", ao.RouteWarning)
seeds, elsewhere = torch.arange(4).npu(), torch.arange(4).to("npu:1")
ao.stateless_uniform(4, 1, device="npu")
with contextlib.ExitStack() as stack:
    if {by_the_user}:  # so the proof meets no error, only wrong values
        with contextlib.suppress(Exception), control.switched(fail_phase2=1):
            (seeds + 1).cpu()
    else:
        stack.enter_context(control.switched(fail_phase2=3))
    for call in [lambda: ao.fold_in(seeds, seeds)] * 2 + [lambda: ao.stateless_uniform(4, 1, device="npu")]:
        try:
            call()
        except ao.AscendError as error:
            print("raised:", repr(error.problem))
print("elsewhere:", ao.fold_in(elsewhere, 1).tolist() == ao.fold_in(torch.arange(4), 1).tolist())
"""


@only_if(OPERATOR)
def test_a_proof_on_a_dead_queue_raises_and_so_does_every_later_call():
    """In a process of its own, which it ruins. The 950 and the A2 each try one way for the queue to die."""
    printed = python("-c", DEAD_QUEUE.format(by_the_user=IS_950))
    raised = [line for line in printed.splitlines() if line.startswith("raised:")]
    assert len(raised) == 3 and all("npu:0 has stopped working" in line for line in raised)
    assert ("differed" in raised[0]) == IS_950 and "elsewhere: True" in printed
