"""Rows of logits as a chat model gives them. A sampler's time depends on their shape, and no formula has that.

They are SmolLM2-135M-Instruct's, on its own replies, rounded to bfloat16. Its 49,152 tokens are padded to Qwen's
151,936 with values from the lower half of each row.
"""

import functools
import os
import subprocess
import sys
from pathlib import Path

import torch

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY = 151_936
FILE = Path(__file__).resolve().parents[2] / "build" / "real_logits.pt"
STEPS = 32
PROMPTS = (
    "Write a short story about a lighthouse.",
    "Explain why the sky is blue.",
    "Write a Python function that reverses a list.",
    "What is 17 times 23? Show the steps.",
    "Give me three dinner ideas.",
    "Summarise the French Revolution.",
    "Write a poem about rain.",
    "How do I fix a flat tyre?",
)


def _generate():
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    inputs = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    replies = model.generate(
        **inputs,
        do_sample=True,
        temperature=0.8,
        top_p=0.95,
        min_new_tokens=STEPS,
        max_new_tokens=STEPS,
        output_logits=True,
        return_dict_in_generate=True,
    )
    rows = torch.cat(replies.logits)
    return rows[torch.randperm(len(rows))]


def _pad(rows):
    count, width = rows.shape
    lower_half = rows.sort().values[:, : width // 2]
    padding = lower_half.gather(1, torch.randint(width // 2, (count, VOCABULARY - width)))
    return torch.cat([rows, padding], 1)


@functools.cache
def real_logits():
    """256 rows in float32. The first call in a checkout downloads 270 MB, and runs the model."""
    if not FILE.exists():
        # Outside the rung, since transformers would take its Triton for a GPU's.
        subprocess.run([sys.executable, __file__], env=os.environ | {"PYTHONPATH": ""}, stdout=sys.stderr, check=True)
    return torch.load(FILE).float()


if __name__ == "__main__":
    torch.manual_seed(0)
    unfinished = FILE.with_suffix(f".{os.getpid()}")
    torch.save(_pad(_generate()).bfloat16(), unfinished)
    unfinished.replace(FILE)
