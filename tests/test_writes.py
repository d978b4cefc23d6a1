"""Writes reach their tensor and nothing else, a refused call changes nothing, and autograd hears of each."""

import itertools

import oracle
import pytest
import torch
from helpers import ROOT, assert_same, needs_stored_graphs, refused, state
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts

import torch_ascend_ops as ao
from torch_ascend_ops.routes.slabs import SLAB

WRITERS = {
    "fill": lambda out: ao.stateless_exponential_(out, 1),
    "the op": lambda out: torch.ops.ascend.stateless_exponential_(out, state(1), state(0)),
    "stack": lambda out: ao.stack(list(oracle.noise(out.shape, 1)), out=out),
    "any": lambda out: ao.any(torch.ones(*out.shape, 2), -1, out=out),
}
views = st.lists(st.tuples(st.integers(1, 4), st.integers(0, 7)), min_size=1, max_size=4).map(lambda d: list(zip(*d)))


def storage_for(name):
    return torch.zeros(120, dtype=torch.uint8 if name == "any" else torch.float32)


def places(shape, strides, offset=0):
    return [offset + sum(map(int.__mul__, index, strides)) for index in itertools.product(*map(range, shape))]


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=150)
@given(view=views)
def test_a_view_is_refused_exactly_if_it_overlaps_itself(name, view):
    base, taken = storage_for(name), places(*view)
    out = base.as_strided(*view)
    if len(set(taken)) < len(taken):
        with refused("overlap itself", base):
            WRITERS[name](out)
    else:
        WRITERS[name](out)
        assert_same(out, torch.ones_like(out) if name == "any" else oracle.noise(out.shape, 1))
        assert base.count_nonzero() == len(taken)


@settings(max_examples=200)
@given(strides=st.tuples(*[st.integers(1, 9)] * 3), offset=st.integers(0, 12))
def test_out_is_refused_exactly_if_it_meets_an_input(strides, offset):
    base = torch.ones(40, dtype=torch.int16)
    x, out = base.as_strided((3, 2), strides[:2]), base.view(torch.uint8).as_strided((3,), strides[2:], offset)
    if {place // 2 for place in places((3,), strides[2:], offset)} & set(places((3, 2), strides[:2])):
        with refused("must not overlap an input", base):
            ao.any(x, 1, out=out)
    else:
        assert ao.any(x, 1, out=out).tolist() == [1, 1, 1]


def test_overlap_is_refused_under_transforms_and_when_compiled():
    base = torch.zeros(8)
    with refused("overlap itself", base):  # no one sample overlaps itself
        torch.vmap(ao.stateless_exponential_)(base.unfold(0, 4, 2), torch.arange(3))
    tracked = torch.ones(8, requires_grad=True) * 2
    with refused("overlap itself", tracked):
        ao.stateless_exponential_(tracked.unfold(0, 4, 2), 1)
    with pytest.raises(RuntimeError, match="overlap itself"):
        torch.compile(lambda x: ao.stateless_exponential_(x.unfold(0, 4, 2), 1), backend="aot_eager")(base)
    assert not base.any()


def test_a_refused_call_leaves_an_empty_out_empty():
    brain, x = torch.ones(2, dtype=torch.bfloat16), torch.ones(4, dtype=torch.bool)
    for out, call, message in [
        (torch.empty(0), lambda out: ao.stack([brain], out=out), "bfloat16"),
        (x.new_empty(0), lambda out: ao.any(brain, out=out), "bfloat16"),
        (x[1:1], lambda out: ao.stack([x[2:]], out=out), "overlap an input"),
        (x[:0], lambda out: ao.any(x, out=out), "overlap an input"),
        (torch.frombuffer(bytearray(1), dtype=torch.bool)[:0], lambda out: ao.stack([x], out=out), "cannot grow"),
    ]:
        version = out._version
        with ao.target("310P"), refused(message, x):
            call(out)
        assert (out.shape, out._version) == ((0,), version)


def test_a_refused_fill_leaves_values_and_history():
    x = torch.ones(2, 3)
    with refused("multiple of 4", x):  # the first sample is good
        torch.vmap(ao.stateless_exponential_)(x, torch.tensor([1, 2]), torch.tensor([0, 1]))
    leaf = torch.ones(3, requires_grad=True)
    tracked = leaf * 2
    with refused("multiple of 4", tracked):
        ao.stateless_exponential_(tracked, 1, state(1))
    assert torch.autograd.grad(tracked.sum(), leaf)[0].tolist() == [2, 2, 2]


@pytest.mark.parametrize("name", WRITERS)
def test_autograd_notices_that_a_saved_tensor_was_written(name):
    saved, x = storage_for(name).view(2, -1), torch.ones(2, 60, requires_grad=True)
    y = (x * saved).sum()
    WRITERS[name](saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def released_kernel(x):
    noise = torch.zeros_like(x)
    torch.ops.ascend._fill_exponential(noise, None, 1, None, 0, 1.0)
    return noise


def stored_graph(x):
    module = torch.export.load(ROOT / "tests/released/0.1.0/noise.whole.pt2").module()
    return module(torch.ones(6, 10), state(1), state(0))[0][:2, :3]


@pytest.mark.parametrize(
    "factor",
    [
        lambda x: ao.stateless_exponential(x.shape, 42),
        lambda x: torch.ops.ascend.stateless_exponential_(torch.zeros_like(x), state(1), state(0)),
        lambda x: ao.stack(list(x.detach() + 1), out=torch.zeros_like(x)),
        lambda x: ao.any(x[..., None], -1, out=torch.zeros_like(x, dtype=torch.bool)),
        lambda x: ao.gumbel_softmax(x.detach(), 1),
        lambda x: ao.multinomial(x, 3, 1),
        pytest.param(stored_graph, marks=needs_stored_graphs),
        released_kernel,
    ],
)
def test_selective_checkpointing_may_save_our_ops(factor):
    def policy(context, op, *args, **kwargs):
        return CheckpointPolicy.MUST_SAVE if op.namespace == "ascend" else CheckpointPolicy.PREFER_RECOMPUTE

    x = torch.ones(2, 3, requires_grad=True)
    y = checkpoint(
        lambda x: x * factor(x), x, use_reentrant=False, context_fn=lambda: create_selective_checkpoint_contexts(policy)
    )
    assert_same(torch.autograd.grad(y.sum(), x)[0], y.detach())


@pytest.mark.parametrize("step", [1, 2], ids=["dense", "strided"])
def test_probabilities_that_overlap_a_fill_of_more_than_a_slab_are_read_first(step):
    """The first slab's values would land on the probabilities of the second."""
    count = SLAB + 1000
    base = torch.rand(step * (count + 500))[::step]
    p, x = base[:count], base[500:]
    want = ao.stateless_bernoulli(count, 7, p.clone())
    assert torch.equal(ao.stateless_bernoulli_(x, 7, p), want)
