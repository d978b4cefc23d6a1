"""Small pretrained models, loaded once in each process."""

import copy
import functools

import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoModelForSpeechSeq2Seq, AutoTokenizer

MODELS = {
    "gpt2": (AutoModelForCausalLM, "distilbert/distilgpt2"),
    "t5": (AutoModelForSeq2SeqLM, "google-t5/t5-small"),
    "whisper": (AutoModelForSpeechSeq2Seq, "openai/whisper-tiny"),
}
PROMPT = torch.tensor([[464, 6193, 1909]])  # "The weather today", for GPT-2


@functools.cache
def load(name):
    kind, repository = MODELS[name]
    return kind.from_pretrained(repository)


@functools.cache
def tokenizer_of(name):
    options = {"padding_side": "left", "pad_token": "<|endoftext|>"} if name == "gpt2" else {}
    return AutoTokenizer.from_pretrained(MODELS[name][1], **options)


@functools.cache
def draft_model(name="gpt2"):
    """The model with noise on its last norm, so that its drafts are right only some of the time."""
    model = load(name)
    draft = copy.deepcopy(model, {id(weight): weight for weight in model.parameters() if weight.dim() > 1})
    norm = [module for module in draft.get_decoder().modules() if "Norm" in type(module).__name__][-1]
    norm.weight.data *= 1 + 0.2 * torch.randn(norm.weight.shape, generator=torch.Generator().manual_seed(0))
    draft.generation_config.update(num_assistant_tokens=3, assistant_confidence_threshold=0.01)
    return draft
