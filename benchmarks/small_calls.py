"""The cost of a call that has almost no work to do, beside torch's own."""

import argparse

import torch
from timing import compare, duration, options, table

import torch_ascend_ops as ao

if __name__ == "__main__":
    options(argparse.ArgumentParser(description=__doc__))
    x, logits, seed, offset = torch.empty(8), torch.randn(1, 8), torch.tensor([1234]), torch.tensor([0])
    peers = {
        "`exponential_`": lambda: x.exponential_(),
        "softmax and `torch.multinomial`": lambda: torch.multinomial(logits.softmax(-1), 1),
    }
    fill, sample = peers
    ours = {
        "The op on 8 elements": (fill, lambda: torch.ops.ascend.stateless_exponential_(x, seed, offset)),
        "`ao.stateless_exponential_`, int seed": (fill, lambda: ao.stateless_exponential_(x, 1234)),
        "`ao.stateless_exponential_`, tensor seed": (fill, lambda: ao.stateless_exponential_(x, seed)),
        "`fold_in` of three ints": (fill, lambda: ao.fold_in(1234, 100, 3)),
        "`sample_from_logits`, 1 x 8, top-k and top-p": (
            sample,
            lambda: ao.sample_from_logits(logits, seed, offset, 0.8, 5, 0.9),
        ),
    }
    times = compare(peers | {label: call for label, (_, call) in ours.items()}, rounds=31)
    rows = [
        [label, duration(times[label]), peer, duration(times[peer]), f"{times[label] / times[peer]:.2f}"]
        for label, (peer, _) in ours.items()
    ]
    table("Small calls", ["Call", "Ours", "Peer", "Its time", "Ours / its"], rows)
