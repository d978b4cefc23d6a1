"""Seeded generation: a request gets the same tokens alone, in a left-padded batch and in another order."""

import argparse

from transformers import AutoModelForCausalLM, AutoTokenizer

import torch_ascend_ops as ao

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="openai-community/gpt2")
name = parser.parse_args().model
model = AutoModelForCausalLM.from_pretrained(name)
tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
tokenizer.pad_token = tokenizer.eos_token


def generate(requests: list[tuple[str, int]]) -> list[str]:
    prompts, seeds = zip(*requests)
    inputs = tokenizer(list(prompts), padding=True, return_tensors="pt")
    tokens = ao.generate(model, **inputs, seeds=seeds, temperature=0.8, top_k=50, top_p=0.95, max_new_tokens=20)
    return tokenizer.batch_decode(tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)


requests = [("The weather today", 1), ("The weather today", 2), ("Once upon a time, in a village by the sea,", 3)]
alone = [generate([request])[0] for request in requests]
for (prompt, seed), text in zip(requests, alone):
    print(f"seed {seed}: {prompt + text!r}")
assert alone[0] != alone[1]
assert generate(requests) == alone
assert generate(requests[::-1]) == alone[::-1]
print("The same alone, in a batch and in reverse order.")
