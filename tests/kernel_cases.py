"""Rows that are hard on the samplers' kernels, for every way of running them."""

import math

import oracle
import torch

from torch_ascend_ops.definition import sampling

LARGEST = torch.finfo(torch.float32).max


def awkward_rows(noise):
    """Rows of logits that defeat a shortcut or a selection, by name."""
    count, generator = len(noise), torch.Generator().manual_seed(len(noise))
    index, normal = torch.arange(count), torch.randn(count, generator=generator)
    return {
        "peaked": 4 * normal,
        "nearly flat": 1e-3 * normal,
        "the lowest ranks win the race": 0.5 * noise.log(),
        "every score ties": noise.log(),
        "scores rise along the row": noise.log() + index / count,
        "rising": index / count,
        "falling": -index / count,
        "rising, then falling": -(index - count / 2).abs() / count,
        "a sawtooth that repeats with the vectors": (index % 64).float() / 16,
        "equal": torch.zeros(count),
        "both zeros": 0 * normal,
        "few values": normal.round(),
        "ties below one peak": (index == count // 2).float(),
        "denormals": 1e-42 * normal,
        "every magnitude": -((normal * 30).exp().clamp(max=LARGEST)),
        "as wide as float32": LARGEST * normal.tanh(),
        "mostly masked": normal.masked_fill(index % 97 != count // 2 % 97, -math.inf),
        "far from zero": 1e7 + 3 * normal,
    }


def check_logits(run, count, dtype, seed, settings):
    """`run(logits, seeds, settings)` gives the definition's tickets for each awkward row under each setting."""
    noise = oracle.fine_noise([count], seed)
    rows = awkward_rows(noise)
    logits = torch.stack(list(rows.values())).to(dtype)
    seeds = torch.full([len(rows)], seed)
    for setting in settings:
        kinds = torch.float32, torch.int64, torch.float32
        per_row = [torch.full([len(rows)], value, dtype=kind) for value, kind in zip(setting, kinds)]
        want = sampling.logits_tickets(logits, noise, *per_row)
        for got in run(logits, seeds, per_row):
            assert [name for name, same in zip(rows, got == want) if not same] == [], setting


# Seeds, with the token whose noise is in the stream's lowest cell, or in the next.
SMALLEST_NOISE = [(5929, 1307), (5991, 2345), (5646, 2575)]


def barely_winning(seed, token, first, count):
    """Rows where that token's score goes from just under a heavy one's to just over it, and their noise."""
    noise = oracle.fine_noise([first + count], seed)[first:]
    heavy, light = int(noise.argmax()), token - first
    assert noise[light] < 2.5 * 2**-24
    weights = torch.zeros(41, count)
    weights[:, heavy] = 1
    weights[:, light] = noise[light] / noise[heavy] * (1 + torch.arange(-20, 21) * 2.0**-21)
    return weights, noise
