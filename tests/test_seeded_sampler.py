"""SeededSampler, alone and in transformers' generate."""

import math

import oracle
import pytest
import torch
from helpers import assert_same, refused
from language_models import PROMPT, draft_model, load
from transformers import WatermarkingConfig

import torch_ascend_ops as ao

WIDTH = PROMPT.shape[1]


def generate(sampler, after=(), **options):
    options = {"inputs": PROMPT, "do_sample": False, "max_new_tokens": 8} | options
    return load("gpt2").generate(logits_processor=[sampler, *after], **options)


@pytest.mark.parametrize("min_p", [None, 0.2])
def test_generate_draws_the_tokens_of_the_definition(min_p):
    tokens = generate(ao.SeededSampler([7], WIDTH, min_p=min_p))[0]
    probs = load("gpt2")(tokens[None]).logits[0, WIDTH - 1 : -1].detach().softmax(-1)
    probs[probs < (min_p or 0) * probs.amax(-1, keepdim=True)] = 0
    assert_same(tokens[WIDTH:], oracle.tokens(probs, [7] * 8, range(8)))


def test_harmless_options_are_served():
    sampler = ao.SeededSampler([7], WIDTH, 0.8, 50)
    want = generate(sampler)
    assert_same(generate(sampler, assistant_model=draft_model()), want)
    got = generate(sampler, renormalize_logits=True, output_logits=True, return_dict_in_generate=True)
    assert_same(got.sequences, want)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"do_sample": True, "top_k": 1}, "do_sample must be False"),
        ({"num_beams": 2}, "num_beams must be 1"),
        ({"watermarking_config": WatermarkingConfig()}, "WatermarkLogitsProcessor would be ignored"),
        ({"after": [lambda ids, scores: scores]}, "must be the last logits processor"),
        ({"output_scores": True, "return_dict_in_generate": True}, "output_scores must be False"),
        ({"inputs": PROMPT.repeat(1, 2)}, "prompt_length must be the width .* 6, got 3"),
        ({"inputs": None, "inputs_embeds": torch.zeros(1, 3, 768)}, "prompt_length must be the width .* 0, got 3"),
    ],
)
def test_a_call_that_would_go_wrong_is_refused(options, message):
    with refused(message):
        generate(ao.SeededSampler([7], WIDTH), **options)


def test_sampling_that_the_models_config_turns_on_is_refused(monkeypatch):
    monkeypatch.setattr(load("gpt2").generation_config, "do_sample", True)
    with refused("do_sample must be False"):
        load("gpt2").generate(PROMPT, logits_processor=[ao.SeededSampler([7], WIDTH)], max_new_tokens=1)


def test_the_sampler_keeps_no_state_and_compiles():
    sampler, scores = ao.SeededSampler(iter([42, 42]), 5), torch.tensor([[0.1, 0.2, 0.3, 0.4]] * 2).log()
    compiled = torch.compile(sampler, fullgraph=True)
    for step, (position, token) in enumerate([(3, 0), (2, 2), (7, 3), (4, 1), (0, 2), (1, 0), (3, 0)]):
        input_ids = torch.zeros(2, 5 + position, dtype=torch.int64)
        want = torch.full((2, 4), -math.inf).index_fill(1, torch.tensor(token), 0)
        assert_same(sampler(input_ids, scores), want)
        with torch.compiler.set_stance("default" if step < 2 else "fail_on_recompile"):
            assert_same(compiled(input_ids, scores), want)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1], -1), "prompt_length must not be negative"),
        (([1], 4), "prompt_length must be at most the width of input_ids, 3, got 4"),
        (([1], 3, -1.0), "temperature"),
        (([1, 2], 3), "seeds must have one value for each of the 1 rows"),
    ],
)
def test_bad_input(arguments, message):
    with refused(message):
        ao.SeededSampler(*arguments)(torch.zeros(1, 3), torch.zeros(1, 4))
