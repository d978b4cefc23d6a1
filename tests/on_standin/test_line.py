"""Uniform, normal, dropout and the other draws of the layout `line`."""

import contextlib

import oracle
import pytest
import torch
from cann_standin import control
from helpers import assert_same, state
from hypothesis import given, settings
from hypothesis import strategies as st
from machine import CAN_CAPTURE, IS_950, IS_OLD_CHIP, UNIFORMS, captured, only_if

import torch_ascend_ops as ao
from torch_ascend_ops.routes import choice
from torch_ascend_ops.routes.ascend import aclnn, uniform

pytestmark = pytest.mark.usefixtures("proved")
with_kernels = only_if(not IS_OLD_CHIP)

DRAWS = {
    "uniform": lambda x, seed, **block: ao.stateless_uniform_(x, seed, **block),
    "bounded": lambda x, seed, **block: ao.stateless_uniform_(x, seed, -0.02, 0.02, **block),
    "normal": lambda x, seed, **block: ao.stateless_normal_(x, seed, 0.5, 2.3, **block),
    "trunc_normal": lambda x, seed, **block: ao.stateless_trunc_normal_(x, seed, 0, 1, -1, 3, **block),
    "bernoulli": lambda x, seed, **block: ao.stateless_bernoulli_(x, seed, 0.3, **block),
    "bernoulli of a tensor": lambda x, seed, **block: ao.stateless_bernoulli_(x, seed, x, **block),
    "dropout": lambda x, seed, **block: ao.stateless_dropout(x, seed, 0.1, **block),
    "randint": lambda x, seed, **block: ao.stateless_randint(x.shape, seed, -3, 2**62, device=x.device, **block),
}


def m_of(count, seed):
    return torch.as_tensor(oracle.line(count, seed), dtype=torch.float32)


def uniforms(launches):
    return [launch["op"] for launch in launches if launch["op"] in UNIFORMS]


def the_routes():
    return choice._A5_UNIFORMS if IS_950 else choice._A2_UNIFORMS


@settings(max_examples=70)
@given(
    name=st.sampled_from(list(DRAWS)),
    shape=st.sampled_from([(1,), (5,), (3, 7), (2, 3, 9), (2, 64), (0, 3)]),
    dtype=st.sampled_from([torch.float32, torch.float16]),
    seeds=st.sampled_from(["int", "device", "rows", "device rows"]),
    is_transposed=st.booleans(),
    padding=st.sampled_from([0, 0, 0, 1, 3]),
)
def test_every_draw_is_the_cpus_with_no_sync(name, shape, dtype, seeds, is_transposed, padding):
    x = torch.rand(shape[::-1] if is_transposed else shape).to(dtype)
    here, there = (each.transpose(0, -1) if is_transposed else each for each in (x, x.npu()))
    is_per_row = "rows" in seeds and len(here) > 1
    seed = torch.arange(len(here)) * -(2**60) + 1 if is_per_row else 2**64 - 3 if seeds == "int" else torch.tensor(-3)
    block = {"whole": [size + 2 * padding for size in here.shape], "start": [padding] * here.dim()} if padding else {}
    seed_there = seed.npu() if "device" in seeds else seed
    with control.launches() as launches, contextlib.nullcontext() if IS_OLD_CHIP else control.no_sync():
        got = DRAWS[name](there, seed_there, **block)
    assert_same(got, DRAWS[name](here, seed, **block))
    by_cann = x.numel() and not (IS_OLD_CHIP or is_per_row or padding)
    digits = 3 if "bernoulli" in name else 1  # a device makes the later ones without looking whether any is needed
    assert uniforms(launches) == ([UNIFORMS["device" in seeds]] * digits if by_cann else [])


@with_kernels
@pytest.mark.parametrize("name", ["normal", "dropout", "randint"])
def test_slabs_may_start_anywhere_in_a_block(monkeypatch, name):
    monkeypatch.setattr(uniform, "_SLAB_BLOCKS", 6)
    for shape in ((7, 7), (2, 33)):
        x = torch.rand(shape)
        assert_same(DRAWS[name](x.npu(), 5), DRAWS[name](x, 5))


@with_kernels
def test_a_fill_beyond_the_kernels_bound_goes_to_the_next_route():
    bound = the_routes()[0].most_words
    for count, seed in ((bound, 5), (bound + 1, 5), (bound + 1, state(5, "npu"))):
        with control.launches() as launches, control.no_sync(), control.switched(idle_kernels=1):
            ao.stateless_uniform(count, seed, device="npu")
        assert len(uniforms(launches)) == (count == bound)


@with_kernels
@pytest.mark.parametrize("name", ["trunc_normal", "dropout", "randint"])
@pytest.mark.parametrize("seeds", ["one", "rows"])
def test_scratch_is_bounded(name, seeds):
    """At the longest fill that CANN is given. The stand-in asks for no workspace, so that much is left free."""
    count = the_routes()[0].most_words // (4 if name == "randint" else 1)
    x, seed = torch.empty(64, count // 64, device="npu"), 1 if seeds == "one" else torch.arange(64).npu()
    torch.npu.reset_peak_memory_stats()
    with control.switched(idle_kernels=1):
        result = DRAWS[name](x, seed)
    assert torch.npu.max_memory_allocated() - torch.npu.memory_allocated() < 64e6 and result.shape == x.shape


@only_if(CAN_CAPTURE and not IS_OLD_CHIP)
def test_a_graph_replays_with_the_current_seeds():
    x, seeds = torch.rand(3, 9), torch.arange(3)
    there, seeds_there = x.npu(), seeds.npu()

    def step(x, seeds):
        draws = [draw(x.clone(), seed) for draw in DRAWS.values() for seed in (7, seeds[1], seeds)]
        block = ao.stateless_normal(x.shape, seeds[0], whole=(9, 21), start=(1, 2))
        replaced = ao.multinomial(x, 4, seeds, replacement=True)
        return [*draws, block, replaced, ao.stateless_randperm(20, seeds[2]), ao.filter_logits(x, 0.5, 5, 0.9, 0.1)]

    copies = control.get("async_copies")
    graph, results = captured(lambda: step(there, seeds_there))
    assert control.get("async_copies") == copies  # a replay would read host memory that has been reused
    for _ in range(2):
        seeds_there.copy_(seeds.add_(5))
        graph.replay()
        for got, want in zip(results, step(x, seeds), strict=True):
            assert_same(got, want)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_dropouts_gradient(dtype):
    x = torch.ones(3, 37, dtype=dtype).npu().requires_grad_()
    ao.stateless_dropout(x, state(5, "npu"), 0.5).backward(x.detach())
    assert_same(x.grad, (m_of(111, 5).view(3, 37) >= 0.5).to(dtype) * 2)


@only_if(IS_950)
def test_torch_npu_may_flip_the_mode_at_any_time():
    def bare():
        x = torch.empty(9, device="npu")
        aclnn.launch("test", UNIFORMS[0], x.device, aclnn.describe_alone(x), 0.0, 1.0, 5, 0)
        return x.cpu()

    for mode in (0, 1):
        with control.switched(random_mode=mode):
            sets = control.get("random_mode_sets")
            assert torch.equal(bare(), m_of(9, 5)) == (mode == 0)
            for seed in (5, state(5, "npu")):
                assert_same(ao.stateless_uniform(9, seed, device="npu"), m_of(9, 5))
            assert control.get("random_mode_sets") == sets


@with_kernels
def test_only_a_device_offset_of_zero_means_the_same_on_every_chip():
    x, seed, one = torch.empty(8, device="npu"), state(5, "npu"), state(1, "npu")
    target, *key = map(aclnn.describe_alone, (x, seed, one))
    aclnn.launch("test", UNIFORMS[0], x.device, target, 0.0, 1.0, 5, 1)
    with_host_offset = x.cpu()
    aclnn.launch("test", UNIFORMS[1], x.device, target, 0.0, 1.0, *key, 0)
    assert torch.equal(x.cpu(), with_host_offset) != IS_950


@with_kernels
def test_a_generator_that_goes_wrong_late_in_a_fill_gives_way(first_use):
    with control.switched(uniform_restarts_at=2**18), control.launches() as launches:
        ao.stateless_normal(9, 5, device="npu")
    with control.launches() as later:
        assert_same(ao.stateless_normal(9, 5, device="npu"), ao.stateless_normal(9, 5))
    (warning,) = first_use
    assert "uniform values differed" in str(warning.message) and "through torch ops" in str(warning.message)
    assert uniforms(launches) and not uniforms(later)


def test_compiled_bernoulli_takes_probabilities_from_the_host():
    def draw(x, p):
        return ao.stateless_bernoulli_(x, 5, p)

    p = torch.linspace(0, 1, 40)
    want = (m_of(120, 5).view(3, 40) < p).float()
    for function in (draw, torch.compile(draw, backend="aot_eager", fullgraph=True)):
        assert_same(function(torch.empty(3, 40, device="npu"), p).cpu(), want)
