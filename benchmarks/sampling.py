"""Seeded sampling beside a loop of stateful generators, as in vLLM, and beside transformers' warpers."""

import argparse
from collections.abc import Iterator

import torch
from timing import Call, compare, duration, options, table
from transformers import AutoModelForCausalLM, AutoTokenizer, TopKLogitsWarper, TopPLogitsWarper

import torch_ascend_ops as ao

ROWS, VOCABULARY = 64, 151_936
TEXT = (
    "The lighthouse keeper climbed the stairs every evening before sunset. He trimmed the wick, wound the clockwork "
    "and wrote the weather in a book that nobody read. In winter the supply boat came once a month, if it came at "
    "all, and he learned to make a sack of flour last. One night in March, he saw a light out at sea that was not "
    "on any of his charts."
)


def generator_loop(probs: torch.Tensor) -> Call:
    generators = [torch.Generator().manual_seed(seed) for seed in range(len(probs))]
    noise = torch.empty_like(probs)

    def sample() -> torch.Tensor:
        for row, generator in zip(noise, generators):
            row.exponential_(generator=generator)
        return torch.div(probs, noise, out=noise).argmax(-1)

    return sample


def filtered(logits: torch.Tensor, top_k: int | None, top_p: float | None) -> torch.Tensor:
    for warper, value in (TopKLogitsWarper, top_k), (TopPLogitsWarper, top_p):
        logits = warper(value)(None, logits) if value else logits
    return logits


def measure(label: str, rows: torch.Tensor, peer: Call, ours: Call, **others: Call) -> list[object]:
    """Ends with our time as a multiple of one read's, and of each of `others`."""
    limits = {"read": rows.sum, **others}
    times = compare({"peer": peer, "ours": ours, **limits}, rounds=7)
    multiples = (f"{times['ours'] / times[name]:.2f}" for name in limits)
    return [
        label,
        duration(times["peer"]),
        duration(times["ours"]),
        f"{times['peer'] / times['ours']:.1f}x",
        *multiples,
    ]


def probs_row(label: str, probs: torch.Tensor) -> list[object]:
    seeds = torch.arange(len(probs))
    return measure(label, probs, generator_loop(probs), lambda: ao.sample_from_probs(probs, seeds, seeds))


def logits_row(label: str, logits: torch.Tensor, top_k: int | None, top_p: float | None) -> list[object]:
    seeds, probs = torch.arange(len(logits)), logits.softmax(-1)
    return measure(
        label,
        logits,
        lambda: torch.multinomial(filtered(logits, top_k, top_p).softmax(-1), 1),
        lambda: ao.sample_from_logits(logits, seeds, seeds, 1.0, top_k, top_p),
        probs=lambda: ao.sample_from_probs(probs, seeds, seeds),
    )


def logprobs_row(label: str, logits: torch.Tensor, top_k: int | None, top_p: float | None) -> list[object]:
    tokens = logits.argmax(-1)
    return measure(
        label,
        logits,
        lambda: filtered(logits, top_k, top_p).log_softmax(-1).gather(-1, tokens[:, None]),
        lambda: ao.token_logprobs(logits, tokens, 1.0, top_k, top_p),
    )


def multinomial_row(label: str, probs: torch.Tensor) -> list[object]:
    return measure(label, probs, lambda: torch.multinomial(probs, 8), lambda: ao.multinomial(probs, 8, 1))


def model_logits(name: str) -> torch.Tensor:
    """The next-token logits at each of the text's first 64 tokens."""
    tokens = AutoTokenizer.from_pretrained(name)(TEXT, return_tensors="pt").input_ids
    with torch.no_grad():
        return AutoModelForCausalLM.from_pretrained(name)(tokens).logits[0, :ROWS].contiguous()


def growth() -> Iterator[list[object]]:
    for batch, vocabulary in [
        (1, VOCABULARY),
        (8, VOCABULARY),
        (256, VOCABULARY),
        (64, 1024),
        (64, 32_000),
        (64, 10**6),
    ]:
        yield probs_row(f"{batch} x {vocabulary:,}", (4 * torch.randn(batch, vocabulary)).softmax(-1))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    real = model_logits(options(parser).model)
    torch.manual_seed(0)
    logits = 4 * torch.randn(ROWS, VOCABULARY)
    columns = ["Ours", "Speed-up", "Ours / one read"]
    distributions = {
        "top-50": TopKLogitsWarper(50)(None, logits).softmax(-1),
        "`softmax(4 * randn)`": logits.softmax(-1),
        "flat": torch.full_like(logits, 1 / VOCABULARY),
        f"the model's, V = {real.shape[1]:,}": real.softmax(-1),
    }
    table("sample_from_probs", ["Rows", "vLLM's loop", *columns], (probs_row(*each) for each in distributions.items()))
    settings = {"top-k 50, top-p 0.95": (50, 0.95), "top-p 0.95": (None, 0.95), "no filter": (None, None)}
    cases = [
        (f"{source}, {name}", rows, *setting)
        for source, rows in (("`4 * randn`", logits), ("the model's", real))
        for name, setting in settings.items()
    ]
    header = ["Rows", "transformers", *columns]
    table("sample_from_logits", [*header, "Ours / `sample_from_probs`"], (logits_row(*case) for case in cases))
    table("token_logprobs", header, (logprobs_row(*case) for case in cases))
    table(
        "multinomial, 8 samples",
        ["Rows", "torch", *columns],
        (multinomial_row(*each) for each in distributions.items()),
    )
    table("sample_from_probs on `softmax(4 * randn)`", ["B x V", "vLLM's loop", *columns], growth())
