"""What differs between versions of transformers. scripts/test_old_transformers.sh runs this on the older ones.

The models are tiny and random, so nothing is downloaded.
"""

import itertools
from unittest import mock

import oracle
import pytest
import torch
import transformers
from helpers import assert_same, refused
from portable_cases import portable
from transformers import GenerationConfig, GPT2Config, GPT2LMHeadModel, WatermarkingConfig
from transformers.generation.candidate_generator import PromptLookupCandidateGenerator

import torch_ascend_ops as ao

PROMPT = torch.tensor([[4, 5, 6, 4, 5, 6, 4]])
SCORES = {"output_scores": True, "return_dict_in_generate": True}


def make_model(seed=0):
    torch.manual_seed(seed)
    sizes = {"n_layer": 1, "n_head": 2, "n_embd": 32, "vocab_size": 12}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=None, initializer_range=0.1)).eval()
    model.generation_config.update(max_new_tokens=12, pad_token_id=0, eos_token_id=11, suppress_tokens=[11])
    return model


def reference(model, seeds, **options):
    """transformers' own sampling, with the oracle's draw."""
    steps = itertools.count()

    def draw(probs, num_samples):
        return oracle.tokens(probs, seeds, [next(steps)] * len(seeds))[:, None]

    with mock.patch("torch.multinomial", draw):
        return model.generate(PROMPT, **options | ({} if "generation_config" in options else {"do_sample": True}))


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.7, "top_k": 5, "top_p": 0.9, "min_p": 0.1},
        {"top_p": 0},
        {"top_p": 1e-60},
        {"typical_p": 0.6},
    ],
    ids=str,
)
@pytest.mark.parametrize("drafter", [None, "lookup", "assistant"])
def test_tokens_and_scores_with_and_without_drafts(settings, drafter):
    model = make_model()
    drafting = {None: {}, "lookup": {"prompt_lookup_num_tokens": 2}, "assistant": {"assistant_model": make_model(1)}}
    want = reference(model, [7], **settings, **SCORES)
    assert_same(ao.generate(model, PROMPT, seeds=[7], **settings, **drafting[drafter]), want.sequences)
    got = ao.generate(model, PROMPT, seeds=[7], **settings, **drafting[drafter], **SCORES)
    torch.testing.assert_close(torch.stack(got.scores), torch.stack(want.scores), atol=1e-4, rtol=1e-5)


def test_a_draft_that_the_stopping_criteria_see_is_not_final(monkeypatch):
    """As transformers 4.57 and 5.5 show it, whichever is installed."""
    model, criteria = make_model(), []
    want = reference(model, [7])
    make_criteria, make_draft = model._get_stopping_criteria, PromptLookupCandidateGenerator.get_candidates

    def keep_criteria(*args, **kwargs):
        criteria.append(make_criteria(*args, **kwargs))
        return criteria[-1]

    def show_draft(*args, **kwargs):
        draft = make_draft(*args, **kwargs)
        criteria[-1](draft[0], None)
        return draft

    monkeypatch.setattr(model, "_get_stopping_criteria", keep_criteria)
    monkeypatch.setattr(PromptLookupCandidateGenerator, "get_candidates", show_draft)
    if transformers.__version__.startswith(("4.", "5.5.")):  # which would show it a second time
        monkeypatch.undo()
    assert_same(ao.generate(model, PROMPT, seeds=[7], prompt_lookup_num_tokens=2), want)


@pytest.mark.parametrize("drafting", [{}, {"prompt_lookup_num_tokens": 2}], ids=str)
def test_a_second_pass_is_refused(monkeypatch, drafting):
    model = make_model()
    generate = model.generate
    monkeypatch.setattr(model, "generate", lambda *args, **kwargs: [generate(*args, **kwargs) for _ in range(2)])
    with refused("second pass"):
        ao.generate(model, PROMPT, seeds=[7], **drafting)


@pytest.mark.parametrize(
    "own", [{"top_k": 4, "min_p": 0.2}, {"watermarking_config": WatermarkingConfig()}], ids=["filters", "watermark"]
)
@pytest.mark.parametrize("drafting", [{}, {"prompt_lookup_num_tokens": 2}], ids=str)
def test_a_given_config_beside_the_models_own_sampling(own, drafting):
    model = make_model()
    model.generation_config.update(do_sample=True, temperature=0.6, **own)
    want = reference(model, [7], generation_config=GenerationConfig(do_sample=True, temperature=1.5))
    state = torch.get_rng_state()
    got = ao.generate(model, PROMPT, seeds=[7], generation_config=GenerationConfig(temperature=1.5, **drafting))
    assert_same(got, want)
    assert_same(torch.get_rng_state(), state)


def test_several_sequences():
    model = make_model()
    want = reference(model, [7, 8], num_return_sequences=2)
    assert_same(ao.generate(model, PROMPT, seeds=[7], num_return_sequences=2), want)


def test_beam_sampling_under_portable_random():
    """It asks multinomial for more tokens than have a positive weight."""
    model = make_model()
    options = {"do_sample": True, "num_beams": 4, "top_k": 2}
    with portable():
        assert model.generate(PROMPT, **options).shape == (1, 19)


def test_the_bare_sampler_and_its_refusals():
    model, sampler = make_model(), ao.SeededSampler([7], PROMPT.shape[1], 0.7)
    assert_same(model.generate(PROMPT, logits_processor=[sampler]), reference(model, [7], temperature=0.7))
    with refused("do_sample must be False"):
        model.generate(PROMPT, logits_processor=[sampler], do_sample=True)
