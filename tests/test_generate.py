"""SeededSampler, alone and in transformers' generate."""

import math

import oracle
import pytest
import torch
from helpers import ROOT, assert_same, python, refused
from transformers import AutoModelForCausalLM

import torch_ascend_ops as ao

MODEL = "distilbert/distilgpt2"


def test_the_example_gives_the_same_text_alone_batched_and_reordered():
    first, second, _, verdict = python(ROOT / "examples/generate.py", "--model", MODEL).splitlines()
    assert verdict.startswith("The same") and first[8:] != second[8:]


def test_generate_draws_the_tokens_of_the_definition():
    model, prompt = AutoModelForCausalLM.from_pretrained(MODEL), torch.tensor([[464, 6193, 1909]])
    sampler = ao.SeededSampler([7], prompt.shape[1])
    tokens = model.generate(prompt, do_sample=False, logits_processor=[sampler], max_new_tokens=8)[0]
    probs = model(tokens[None]).logits[0, 2:-1].detach().softmax(-1)
    assert_same(tokens[3:], oracle.tokens(probs, [7] * 8, range(8)))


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
