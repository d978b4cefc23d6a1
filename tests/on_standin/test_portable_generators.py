"""use_portable_random beside the NPUs' own generators: what it must refuse, and what it must let through."""

import contextlib
import threading
from unittest import mock

import pytest
import torch
from fake_world import mesh_of
from helpers import assert_same, python, refused
from portable_cases import SEEDS, portable, seeds_taken
from torch.utils.checkpoint import checkpoint

import torch_ascend_ops as ao

pytestmark = pytest.mark.thorough


@pytest.fixture
def on():
    with portable():
        yield


def draw(device="npu"):
    return torch.rand(8, device=device)


def save_all():
    return torch.get_rng_state(), torch.npu.get_rng_state()


def restore_all(states):
    torch.set_rng_state(states[0])
    torch.npu.set_rng_state(states[1])


@pytest.mark.parametrize("seed", [5000, 2**40, 2**64 - 1])
@pytest.mark.parametrize("draws_first", [None, "cpu", "npu"])
def test_a_seed_of_the_devices_own_is_refused(on, seed, draws_first):
    if draws_first:
        draw(draws_first)
    shared = torch.npu.get_rng_state()
    torch.npu.manual_seed(seed)
    x = torch.ones(8).to("npu")
    for function in (torch.Tensor.uniform_, torch.nn.functional.dropout, torch.nn.init.trunc_normal_, torch.poisson):
        with refused("the generator of npu:0 .* Seed all generators with torch.manual_seed", x):
            function(x)
    assert seeds_taken() == bool(draws_first)
    # Draws that it would not have served go on, and so do the others once it is put back.
    torch.rand(8, device="npu", generator=torch.Generator())
    torch.npu.set_rng_state(shared)
    assert_same(draw(), ao.stateless_uniform(8, SEEDS[bool(draws_first)]))


def test_a_seed_from_before_the_mode_is_refused_too():
    torch.npu.manual_seed(5000)
    with portable(), refused("has the seed 5000, and the CPU's 0"):
        draw()


@pytest.mark.parametrize("draws_first", [0, 2])
def test_putting_back_only_the_devices_state_is_refused(on, draws_first):
    for _ in range(draws_first):
        draw()
    state = torch.npu.get_rng_state()
    draw()
    draw("cpu")
    torch.npu.set_rng_state(state)
    with refused("npu:0 was set without the CPU's"):
        draw()


def seed_each_by_hand():
    torch.default_generator.manual_seed(0)
    torch.npu.manual_seed(0)


def seed_twice():
    torch.manual_seed(0)
    torch.npu.manual_seed_all(0)


@pytest.mark.parametrize("seed", [seed_twice, seed_each_by_hand, lambda: torch.default_generator.manual_seed(0)])
def test_seeding_every_generator_alike_or_only_the_cpus(on, seed):
    for _ in range(2):
        seed()
        assert_same(draw(), ao.stateless_uniform(8, SEEDS[0]))


def test_a_step_of_torch_npus_own_is_no_setting(on):
    draw()
    generator = torch.npu.default_generators[0]
    generator.set_offset(generator.get_offset() + 12)
    draw()
    ao.use_portable_random(False)
    assert generator.get_offset() == 12


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("draws_between", [None, "cpu", "npu"])
@pytest.mark.parametrize("restore", [restore_all, lambda states: torch.set_rng_state(states[0])])
def test_a_resume_with_every_state_or_only_the_cpus(on, restore, draws_between, ranks):
    with mesh_of(0, ranks):
        for step in range(3):
            assert_same(draw(), ao.stateless_uniform(8, SEEDS[step]))
            states = save_all()
            torch.manual_seed(1 + step)
            if draws_between:
                draw(draws_between)
            restore(states)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_resume_of_other_seeds_from_a_run_without_the_mode(ranks):
    torch.empty((), dtype=torch.int64).random_()
    torch.npu.manual_seed(5000)
    states = save_all()
    torch.manual_seed(1)
    with portable(), mesh_of(0, ranks):
        restore_all(states)
        with refused("has the seed 5000") if ranks > 1 else contextlib.nullcontext():
            assert_same(draw(), ao.stateless_uniform(8, SEEDS[1]))


def test_a_process_that_seeds_nothing():
    program = (
        "import torch, torch_ascend_ops as ao; ao.use_portable_random(True); print(torch.rand(2, device='npu').shape)"
    )
    assert "torch.Size([2])" in python("-c", program)


def noisy(x):
    return x * torch.rand_like(x)


@pytest.mark.parametrize("use_reentrant", [True, False])
def test_steps_with_checkpoints_on_each_device_in_turn(on, use_reentrant):
    for device in ("npu:0", "npu:1", "npu:0"):
        ones = torch.ones(8).to(device)
        x = ones.clone().requires_grad_()
        y = checkpoint(noisy, checkpoint(noisy, x, use_reentrant=use_reentrant), use_reentrant=use_reentrant)
        y.backward(ones)
        assert_same(x.grad, y.detach())
    assert seeds_taken() == 6


def on_two_devices(block):
    inputs = [torch.ones(8).to(f"npu:{index}").requires_grad_() for index in range(2)]
    return inputs, [checkpoint(block, x, use_reentrant=False) for x in inputs]


def test_two_devices_may_not_recompute_at_once(on):
    first_recomputes, second_has_tried = threading.Event(), threading.Event()
    set_state = torch.set_rng_state

    def set_state_in_turn(state):
        """npu:0 sets its state, and waits until npu:1 has tried to."""
        if torch.npu.current_device() == 0:
            set_state(state)
            first_recomputes.set()
            assert second_has_tried.wait(60)
            return
        assert first_recomputes.wait(60)
        try:
            set_state(state)
        finally:
            second_has_tried.set()

    inputs, outputs = on_two_devices(noisy)
    with mock.patch("torch.set_rng_state", set_state_in_turn), refused("another device's backward pass"):
        torch.autograd.backward(outputs, [x.detach() for x in inputs])


def test_two_devices_may_recompute_in_one_thread(on):
    inputs, outputs = on_two_devices(noisy)
    with torch.autograd.set_multithreading_enabled(False):
        torch.autograd.backward(outputs, [x.detach() for x in inputs])
    for x, y in zip(inputs, outputs):
        assert_same(x.grad, y.detach())
    assert seeds_taken() == 2
