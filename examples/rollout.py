"""Reinforcement learning: replay rollouts in one call, and take their log-probabilities with gradients."""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_ascend_ops as ao

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="openai-community/gpt2")
name = parser.parse_args().model
model = AutoModelForCausalLM.from_pretrained(name)
tokenizer = AutoTokenizer.from_pretrained(name)

base, step, rollouts, length = 1234, 0, 4, 16
settings = {"temperature": 0.8, "top_k": 50, "top_p": 0.95}
seeds = ao.fold_in(base, step, torch.arange(rollouts))
prompts = tokenizer(["The weather today"] * rollouts, return_tensors="pt")

# The rollouts, a token at a time. With no end token they are equally long, so nothing needs a mask.
served = ao.generate(
    model,
    **prompts,
    seeds=seeds,
    **settings,
    max_new_tokens=length,
    eos_token_id=None,
    output_scores=True,
    return_dict_in_generate=True,
)
actions = served.sequences[:, -length:]
served_logprobs = model.compute_transition_scores(served.sequences, served.scores, normalize_logits=True)

# The trainer: one forward pass gives [rollouts, length, vocabulary], and one call draws every token again.
logits = model(served.sequences[:, :-1]).logits[:, -length:]
replayed = ao.sample_from_logits(logits, seeds, torch.arange(length)[None], **settings)
print(f"Replayed {(replayed == actions).sum()} of {actions.numel()} tokens.")
assert torch.equal(replayed, actions)

logprobs = ao.token_logprobs(logits, actions, **settings)
gap = (logprobs - served_logprobs).abs().max()
print(f"Their log-probabilities are within {gap:.0e} of those that were served.")
assert gap < 1e-3

# REINFORCE, with a reward for long text.
rewards = torch.tensor([float(len(text)) for text in tokenizer.batch_decode(actions)])
loss = -((rewards - rewards.mean()) * logprobs.sum(-1)).mean()
loss.backward()
norm = torch.nn.utils.get_total_norm([weight.grad for weight in model.parameters()])
print(f"The policy gradient has the norm {norm:.1f}.")
assert 0 < norm < torch.inf
