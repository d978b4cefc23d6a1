"""torch_npu's compile backends capture at the first call, so the routes are proved while the call is traced."""

from unittest import mock

import pytest
import torch
from cann_standin import control
from helpers import assert_same
from machine import CAN_CAPTURE, IS_OLD_CHIP, IS_RECENT, OPERATOR, TENSOR_SEEDS, captured, only_if
from torch._subclasses import FakeTensorMode

import torch_ascend_ops as ao
from torch_ascend_ops.routes import choice
from torch_ascend_ops.routes.jobs import Size

pytestmark = pytest.mark.thorough
never_syncs = only_if(CAN_CAPTURE and IS_RECENT and OPERATOR == TENSOR_SEEDS)
BACKENDS = ["npugraphs", "npugraph_ex"]


@pytest.fixture(autouse=True)
def _nothing_is_compiled():
    yield
    torch.compiler.reset()


@pytest.fixture
def proofs(first_use, monkeypatch):
    """The variants that were proved. To save time, the large ones pass without their trials."""
    made, fault_of = [], choice.fault_of

    def recorded(route, cpu, job, device):
        made.append(job)
        return fault_of(route, cpu, job, device) if job.variant.size is Size.SMALL else None

    monkeypatch.setattr(choice, "fault_of", recorded)
    yield made
    assert not first_use


# `x` is a matrix of weights, and `seeds` has one for each row. No two calls need the same proofs.
CALLS = [
    lambda x, seeds: ao.stateless_exponential(x.shape, seeds[0], seeds[1] * 4, dtype=torch.float16),
    lambda x, seeds: ao.stateless_exponential_(x.clone(), seeds),
    lambda x, seeds: ao.stateless_uniform(x.shape, 7, device=x.device),
    lambda x, seeds: ao.stateless_uniform_(x.clone(), seeds[0], whole=(99, 99_999), start=(1, 2)),
    lambda x, seeds: ao.stateless_normal(x.shape, seeds, whole=(99, 99_999), start=(0, 4)),
    lambda x, seeds: ao.stateless_normal_(x.bfloat16(), seeds[0]),
    lambda x, seeds: ao.stateless_trunc_normal(x.shape, seeds[0]),
    lambda x, seeds: ao.stateless_trunc_normal_(x.clone(), 7),
    lambda x, seeds: ao.stateless_bernoulli(x.shape, seeds[0], 0.3, dtype=torch.bool),
    lambda x, seeds: ao.stateless_bernoulli_(x.clone(), seeds[0], x),
    lambda x, seeds: ao.stateless_randint(x.shape, seeds[0], 0, 9, dtype=torch.int32),
    lambda x, seeds: ao.stateless_randint_(x.long(), 7, 0, 9),
    lambda x, seeds: ao.stateless_randperm(x.shape[1], seeds[0]),
    lambda x, seeds: ao.stateless_dropout(x, seeds, 0.1),
    lambda x, seeds: ao.sample_from_probs(x, seeds, seeds),
    lambda x, seeds: ao.sample_from_logits(x, seeds, seeds, 0.8, 50, 0.9),
    lambda x, seeds: ao.sample(x, seeds, seeds, 0.8, 50, 0.9),
    lambda x, seeds: ao.filter_logits(x, 0.5, 50),
    lambda x, seeds: ao.token_logprobs(x.bfloat16(), seeds, 0.5),
    lambda x, seeds: ao.multinomial(x, 2, seeds),
    lambda x, seeds: ao.multinomial(x, 2, seeds, replacement=True),
    lambda x, seeds: ao.gumbel_softmax(x, seeds[0], hard=True),
    lambda x, seeds: ao.fold_in(seeds, seeds[:, None], "text"),
    lambda x, seeds: ao.any(ao.stack([x > 0.5, x > 0.9]), 0, out=x.new_empty(x.shape, dtype=torch.bool)),
]


class Drop(torch.nn.Module):
    def forward(self, x):
        return ao.stateless_dropout(x, 1)


def every_function(x, seeds):
    return [call(x, seeds) for call in CALLS]


def assert_agrees(function, step, rows, columns):
    x, seeds = torch.rand(rows, columns), torch.randint(columns, (rows,))
    for got, want in zip(function(x.npu(), seeds.npu()), step(x, seeds), strict=True):
        torch.testing.assert_close(got.cpu(), want, rtol=1e-6, atol=0)  # a log-probability has the device's logarithm


@never_syncs
# npugraphs cannot be trusted with dynamic shapes, whatever the ops.
@pytest.mark.parametrize(("backend", "dynamic"), [("npugraphs", False), ("npugraph_ex", False), ("npugraph_ex", True)])
def test_every_function_is_captured_at_its_first_call(proofs, backend, dynamic):
    compiled = torch.compile(every_function, backend=backend, fullgraph=True, dynamic=dynamic)
    for _ in range(2):
        assert_agrees(compiled, every_function, 3, 70)
    with control.launches() as launches:
        assert_agrees(compiled, every_function, 3, 70)
    assert {launch["op"] for launch in launches} <= {"aclnnForeachCopy", "aclnnInplaceCopy"}  # it was replayed
    if dynamic:  # a larger size, which nothing traces again
        before = len(proofs)
        with torch.compiler.set_stance("fail_on_recompile"):
            assert_agrees(compiled, every_function, 2, Size.SMALL + 1)
        assert len(proofs) == before


@never_syncs
@pytest.mark.parametrize("call", CALLS[:-1], ids=range(len(CALLS) - 1))
def test_tracing_a_call_proves_all_that_it_needs(first_use, monkeypatch, call):
    """Alone, so that no other call's proofs can stand in for its own."""
    made = []
    monkeypatch.setattr(choice, "fault_of", lambda route, cpu, job, device: made.append(job))
    x, seeds = torch.rand(3, 6000).npu(), torch.arange(3).npu()
    torch.compile(call, backend=lambda graph, inputs: lambda *inputs: [None], fullgraph=True)(x, seeds)
    while_traced = list(made)
    with control.switched(idle_kernels=1):
        call(x, seeds)
    assert made == while_traced != []


@never_syncs
@pytest.mark.parametrize("backend", BACKENDS)
def test_the_backward_pass_is_captured_too(proofs, backend):
    def step(x, seeds):
        dropped = ao.stateless_dropout(x, seeds[0], 0.25) * ao.stateless_dropout(x.t(), 5, 0.5).t()
        results = [dropped, ao.gumbel_softmax(x, seeds, hard=True), ao.stateless_normal_(x * 2, seeds) * x]
        results += [ao.filter_logits(x, 0.5, 9), ao.token_logprobs(x, seeds, 0.5, 9)[:, None].expand(x.shape)]
        return ao.stack(results)

    compiled = torch.compile(step, backend=backend, fullgraph=True)
    for _ in range(3):
        x, seeds = torch.rand(3, 12), torch.randint(12, (3,))
        here, there = x.clone().requires_grad_(), x.npu().requires_grad_()
        want = step(here, seeds)
        gradient = torch.rand(want.shape)
        want.backward(gradient)
        compiled(there, seeds.npu()).backward(gradient.npu())
        torch.testing.assert_close(there.grad.cpu(), here.grad)


@never_syncs
@pytest.mark.parametrize("backend", BACKENDS)
def test_an_input_is_filled_in_place(proofs, backend):
    x = torch.empty(3, 9, device="npu")
    compiled = torch.compile(ao.stateless_normal_, backend=backend, fullgraph=True)
    for seed in range(3):
        compiled(x, torch.tensor([seed]).npu())
        assert_same(x, ao.stateless_normal(x.shape, seed))


@never_syncs
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "step",
    [
        lambda x, seeds, seed, p: [ao.stateless_dropout(x, seed, p), ao.filter_logits(x, p)],
        lambda x, seeds, seed, p: [ao.sample(x, seeds, seeds, p, min_p=p)],
        lambda x, seeds, seed, p: [ao.stateless_dropout(x, seeds, p)],
        lambda x, seeds, seed, p: [ao.filter_logits(x, p)],
        lambda x, seeds, seed, p: [ao.stateless_dropout(x, seed, 0.5)],
    ],
    ids=["together", "sample", "p", "temperature", "seed"],
)
def test_a_number_that_changes_is_never_replayed_stale(proofs, backend, step):
    """Each alone too, since one call that makes a number a constant hides the fault in the others."""
    x, seeds, compiled = torch.rand(3, 9), torch.arange(3), torch.compile(step, backend=backend, fullgraph=True)
    for seed, p in enumerate((0.1, 0.3, 0.5, 0.7, 0.9)):
        for _ in range(3):  # the last is a replay
            for got, want in zip(compiled(x.npu(), seeds.npu(), seed, p), step(x, seeds, seed, p)):
                assert_same(got, want)


@never_syncs
def test_the_backend_of_the_caller_is_the_one_that_is_proved(proofs):
    def step(x, seeds):
        return [ao.stateless_dropout(x, seeds[0])]

    with ao.use_backend("torch"):
        assert_agrees(torch.compile(step, backend="npugraph_ex", fullgraph=True), step, 3, 70)


@never_syncs
def test_a_graph_from_a_cache_that_skips_tracing_needs_a_warm_up(proofs, tmp_path):
    from npugraph_ex.inference import cache_compile

    def load():
        torch.compiler.reset()
        choice.forget_choices()
        return cache_compile(Drop().forward, cache_dir=str(tmp_path), dynamic=False)

    x = torch.rand(3, 9)
    want = Drop()(x)
    assert_same(load()(x.npu()), want)
    with pytest.raises(ao.GraphCaptureError, match=r"ao\.warm_up\(\)"):
        load()(x.npu())
    loaded = load()
    with mock.patch.object(choice, "fault_of", return_value=None):
        ao.warm_up()
    assert_same(loaded(x.npu()), want)


@only_if(IS_RECENT and not IS_OLD_CHIP)
def test_compiled_calls_take_host_values_beside_a_device_tensor(proved):
    def step(x, p):
        return ao.stateless_dropout(x, [1, 2, 3], p), ao.sample_from_logits(x, [1, 2, 3], 4)

    x, compiled = torch.rand(3, 9), torch.compile(step, backend="aot_eager", fullgraph=True)
    for p in (0.1, 0.5):  # the second is symbolic
        for got, want in zip(compiled(x.npu(), p), step(x, p)):
            assert_same(got, want)


@only_if(IS_RECENT)
def test_what_will_not_run_proves_nothing(proofs):
    x = torch.ones(3).npu()
    with control.launches() as launches:
        torch.export.export(Drop(), (x,))
        with FakeTensorMode() as mode:
            Drop()(mode.from_tensor(x))
    assert not proofs and not launches


@never_syncs
def test_after_warm_up_any_call_can_be_captured(proofs):
    ao.warm_up()
    x, seeds = torch.rand(2, Size.SMALL + 1), torch.arange(2)
    there = x.npu(), seeds.npu()
    graph, results = captured(lambda: every_function(*there))
    graph.replay()
    for got, want in zip(results, every_function(x, seeds), strict=True):
        torch.testing.assert_close(got.cpu(), want, rtol=1e-6, atol=0)
    longest = torch.empty(Size.LARGER + 1, dtype=torch.float16, device="npu")
    graph, _ = captured(lambda: ao.stateless_uniform_(longest, 3))
    graph.replay()
    assert_same(longest[-99:], ao.stateless_uniform(longest.shape, 3, dtype=torch.float16)[-99:])


@never_syncs
@pytest.mark.parametrize("device", [1, "npu:1", " NPU:1", torch.device("npu", 1)], ids=repr)
def test_warm_up_takes_a_device_as_it_is_typed(first_use, monkeypatch, device):
    seen = set()
    monkeypatch.setattr(choice, "fault_of", lambda route, cpu, job, device: seen.add(device))
    ao.warm_up(device)
    assert seen == {torch.device("npu", 1)}
