"""min_p_first, which applies min-p before top-k and top-p."""

import inspect
import math

import numpy as np
import oracle
import pytest
import torch
from helpers import FLOATS, assert_same, refused
from hypothesis import given
from hypothesis import strategies as st
from kernel_cases import awkward_rows

import torch_ascend_ops as ao
from torch_ascend_ops.definition.sampling import exp_exactly


def in_vllms_order(logits, temperature, top_k, top_p, min_p):
    scaled = logits / temperature
    probs = scaled.double().softmax(-1)
    scaled = scaled.masked_fill(probs < min_p * probs.amax(-1, keepdim=True), -math.inf)
    rising, tokens = scaled.sort()
    if top_k:
        rising = rising.masked_fill(rising < rising[:, -top_k, None], -math.inf)
    is_in_tail = rising.double().softmax(-1).cumsum(-1) <= 1 - top_p
    return rising.masked_fill(is_in_tail, -math.inf).gather(-1, tokens.argsort())


@pytest.mark.parametrize(
    "settings", [(1.0, 0, 0.9, 0.05), (0.7, 50, 0.8, 0.02), (2.0, 400, 0.5, 0.1), (1.3, 5, 0.7, 0.4)]
)
def test_the_distribution_is_vllms(backend, settings):
    logits = 2 * torch.randn(16, 3000)
    want = in_vllms_order(logits, *settings)
    assert_same(ao.filter_logits(logits, *settings, min_p_first=True), want)
    assert not torch.equal(ao.filter_logits(logits, *settings), want)

    logits.requires_grad_()
    tokens = logits.topk(2).indices[:, 1]
    got = ao.token_logprobs(logits, tokens, *settings, min_p_first=True)
    expected = in_vllms_order(logits, *settings).log_softmax(-1).gather(-1, tokens[:, None])[:, 0]
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each[each > -math.inf].sum(), logits) for each in (got, expected)))


@given(
    count=st.integers(1, 700),
    dtype=st.sampled_from(FLOATS),
    temperature=st.sampled_from([1.0, 3.0, 3e38]),
    top_k=st.sampled_from([0, 1, 7, 300]),
    top_p=st.sampled_from([1.0, 0.95, 0.5, 1e-3]),
    min_p=st.sampled_from([0.0, 1e-45, 0.01, 0.7, 1.0]),
)
def test_light_tokens_count_as_minus_infinity(backend, count, dtype, temperature, top_k, top_p, min_p):
    logits = torch.stack(list(awkward_rows(oracle.fine_noise([count], 1)).values()))
    logits = logits.clamp(-6e4, 6e4).to(dtype)
    survivors = logits.masked_fill(ao.filter_logits(logits, temperature, min_p=min_p).isinf(), -math.inf)
    for function, tokens in ((ao.filter_logits, []), (ao.token_logprobs, [logits.argmax(-1)])):
        got = function(logits, *tokens, temperature, top_k, top_p, min_p, min_p_first=True)
        assert_same(got, function(survivors, *tokens, temperature, top_k, top_p))


def test_top_k_passes_over_a_larger_logit_that_weighs_less(backend):
    """Among neighbouring floats, a weight sometimes falls as its logit rises."""
    falling = -0.12 - torch.arange(5000) * 2.0**-27
    weights = exp_exactly(falling)
    place = int((weights[1:] > weights[:-1]).nonzero()[0])
    logits = torch.cat([torch.zeros(1), falling[place : place + 2]])
    filtered = ao.filter_logits(logits, top_k=2, min_p=weights[place + 1], min_p_first=True)
    assert filtered.isfinite().tolist() == [True, False, True]


def test_it_is_one_bool():
    logits, settings = torch.randn(2, 2, 300), {"top_p": 0.8, "min_p": 0.2}
    want = ao.filter_logits(logits, **settings, min_p_first=True)
    for same in (np.True_, 1):
        assert_same(ao.filter_logits(logits, **settings, min_p_first=same), want)
    for bad in ("yes", 2, [True, False], [1, 0], torch.tensor(True)):
        with refused("^filter_logits: min_p_first must be True or False, for all rows"):
            ao.filter_logits(logits, min_p_first=bad)
    with refused("in a graph, min_p_first must be a number"):
        torch.ops.ascend._filter_logits(logits[0], [1.0] * 5, [None] * 4 + [torch.ones(2, dtype=torch.bool)])
    assert "min_p_first" not in inspect.signature(ao.sample_from_logits).parameters


@pytest.mark.parametrize(
    ("settings", "stored"),
    [({}, [1]), ({"top_k": 5}, [1, 5]), ({"min_p": 0.5}, [1, 0, 1, 0.5]), ({"min_p_first": True}, [1, 0, 1, 0, 1])],
)
def test_a_graph_stores_no_neutral_settings_at_the_end(settings, stored):
    class Filter(torch.nn.Module):
        def forward(self, logits):
            return ao.filter_logits(logits, **settings)

    logits = torch.randn(2, 30)
    exported = torch.export.export(Filter(), (logits,))
    (node,) = exported.graph.find_nodes(op="call_function", target=torch.ops.ascend._filter_logits.default)
    assert node.args[1:] == (stored, [None] * len(stored))
    assert_same(exported.module()(logits), Filter()(logits))
