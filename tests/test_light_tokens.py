"""Tokens far lighter than the stream's smallest value get their true odds, and others keep their tokens."""

import math

import oracle
import pytest
import torch
from fake_world import shard_of
from helpers import assert_same
from scipy import stats
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_ascend_ops as ao

MODEL = "distilbert/distilgpt2"
VOCABULARY = 151_936
SEED, TOKEN = 69, 89_062  # the stream's smallest value

SAMPLERS = {
    "probs": lambda weights: ao.sample_from_probs(weights[None], [SEED], 0),
    "logits": lambda weights: ao.sample_from_logits(weights[None].log(), [SEED], 0),
    "top-p": lambda weights: ao.sample_from_logits(weights[None].log() * 2, [SEED], 0, 2.0, 2, [1.0]),
    "multinomial": lambda weights: ao.multinomial(weights, 1, SEED),
    "gumbel": lambda weights: ao.gumbel_softmax(weights.log(), SEED, hard=True).argmax(),
}


@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.parametrize("vocabulary", [TOKEN + 1, VOCABULARY, oracle.ROUND - 1])
def test_a_light_token_wins_exactly_where_the_fine_noise_says(backend, name, vocabulary):
    noise, weights = oracle.fine_noise((vocabulary,), SEED), torch.zeros(vocabulary)
    assert abs(noise[TOKEN] / 2**-24 - 1) > 0.01  # so the stream's own value would fail one of the two
    for factor, winner in ((0.999, 0), (1.001, TOKEN)):
        weights[0], weights[TOKEN] = noise[0], noise[TOKEN] * factor
        assert SAMPLERS[name](weights).item() == winner


def test_shards_have_the_whole_tensors_fine_noise(backend):
    shape = (2, 2 * (TOKEN - 20))
    noise = oracle.fine_noise(shape, SEED)
    for dim in (0, 1):
        for rank in (0, 1):
            want = noise.chunk(2, dim)[rank]
            with shard_of(want.log(), dim, rank, 2) as logits:  # so every sum is 0
                got = ao.gumbel_softmax(logits, SEED, dim=1 - dim).to_local()
            assert_same(got, torch.zeros_like(got).softmax(1 - dim))


def test_a_light_tail_is_drawn_as_often_as_its_mass_says():
    """The stream's own values would give a fiftieth of these hits, or none."""
    weights, draws = torch.full((VOCABULARY,), 8e-9), 15_000
    weights[0] = 1
    hits = ao.sample_from_probs(weights.expand(draws, -1), torch.arange(draws), 0).count_nonzero().item()
    assert stats.binomtest(hits, draws, 1 - 1 / weights.double().sum().item()).pvalue > 0.01


def test_a_very_long_row_does_not_favour_its_early_tokens():
    """Six of these tokens draw the stream's smallest value, and the first of six would win."""
    count = 2**26
    tokens = ao.sample_from_probs(torch.ones(1, 1).expand(24, count), ao.fold_in(1, torch.arange(24)), 0)
    assert stats.kstest(tokens / count, "uniform").pvalue > 0.01


def test_a_real_models_tokens_stay_those_of_the_streams_own_values():
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    text = "The lighthouse keeper climbed the stairs every evening before sunset. He trimmed the wick, wound the clock"
    logits = model(AutoTokenizer.from_pretrained(MODEL)(text, return_tensors="pt").input_ids).logits[0, :20].detach()
    rows = {None: logits.softmax(-1), 50: logits.where(logits >= logits.topk(50).values[:, -1:], -math.inf).softmax(-1)}
    moved = dict.fromkeys(rows, 0)
    for seed in range(150):
        seeds = ao.fold_in(seed, torch.arange(20))
        noise = torch.stack([ao.stateless_exponential(logits.shape[1], each) for each in seeds])
        for top_k, probs in rows.items():
            moved[top_k] += (ao.sample_from_logits(logits, seeds, 0, top_k=top_k) != (probs / noise).argmax(-1)).sum()
    assert stats.binomtest(int(moved[None]), 3000, 1e-3, "greater").pvalue > 0.05 and moved[50] == 0
