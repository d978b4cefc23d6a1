"""Rows and boxes that are hard on the kernels, for every way of running them."""

import math

import oracle
import torch
from helpers import assert_same

from torch_ascend_ops.core.box import Box, Shard
from torch_ascend_ops.core.key import Key
from torch_ascend_ops.definition import cutoff as cutoffs
from torch_ascend_ops.definition import sampling
from torch_ascend_ops.definition.distributions import DISTRIBUTIONS, Draw
from torch_ascend_ops.definition.sampler_settings import BASIC_SETTINGS, Settings
from torch_ascend_ops.definition.tickets import is_good_row
from torch_ascend_ops.routes.choice import PLAIN_TORCH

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


def for_each_row(values, rows):
    return Settings(
        *(torch.full([rows], value, dtype=setting.dtype) for value, setting in zip(values, BASIC_SETTINGS)), *values[4:]
    )


def defined_tickets(logits, noise, settings):
    cutoff = cutoffs.find_cutoffs(logits, settings, needs_mass=False)
    marks = cutoff.mass[:, 0]
    return torch.where(is_good_row(marks), sampling.race(cutoffs.weigh_kept(logits, cutoff), noise), marks)


def kept_by(route, logits, settings):
    """What two routes must agree on, though their cutoffs may differ: the mask, the mass and the largest logit."""
    cutoff = route.find_cutoffs("test", logits, settings, needs_mass=True)
    return route.mark_kept("test", logits, cutoff).cpu(), cutoff.mass.cpu()[:, 0], cutoff.largest.cpu()[:, 0]


def assert_same_kept(got, want):
    """In a bad row only the mass counts."""
    good = is_good_row(want[1])
    assert_same(got[1], want[1])
    assert torch.equal(got[0][good], want[0][good]) and torch.equal(got[2][good], want[2][good])


def check_kept(run, count, dtype, settings):
    """`run(logits, settings)` gives the definition's masks, masses and largest logits."""
    logits = torch.stack(list(awkward_rows(oracle.fine_noise([count], 1)).values())).to(dtype)
    for setting in settings:
        per_row = for_each_row(setting, len(logits))
        want = kept_by(PLAIN_TORCH, logits, per_row)
        for got in run(logits, per_row):
            assert_same_kept(got, want)


def awkward_weights(count, dtype, scale, seed, is_per_row):
    """With the noise of one fill for all rows, or of the same fill for each."""
    noise = oracle.fine_noise([count], seed)
    weights = (torch.stack(list(awkward_rows(noise).values())).exp() * scale).to(dtype)
    return weights, noise if is_per_row else oracle.fine_noise(weights.shape, seed)


def check_logits(run, count, dtype, seed, settings):
    """`run(logits, seeds, settings)` gives the definition's tickets for each awkward row under each setting."""
    noise = oracle.fine_noise([count], seed)
    rows = awkward_rows(noise)
    logits = torch.stack(list(rows.values())).to(dtype)
    seeds = torch.full([len(rows)], seed)
    for setting in settings:
        per_row = for_each_row(setting, len(rows))
        want = defined_tickets(logits, noise, per_row)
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


LINE_DRAWS = [
    (name, dtype)
    for name in ("uniform", "normal", "trunc_normal", "bernoulli", "dropout", "randint")
    for dtype in DISTRIBUTIONS[name].dtypes
    if dtype != torch.float64
]


def line_case(name, dtype, seed, box):
    """A draw, and the definition's values. An operand has any bits, so NaNs, infinities and denormals too."""
    box, distribution = Box(*box), DISTRIBUTIONS[name]
    draw = Draw.of(name, name, dtype, *distribution.examples[0 if dtype.itemsize == 8 else -1])
    if distribution.takes_operand:
        operand = torch.randint(256, [box.numel * dtype.itemsize], dtype=torch.uint8).view(dtype)
        operand[::5], operand[1::10] = -math.inf, -0.0
        draw = draw._replace(operand=operand)
    want = torch.empty(box.numel, dtype=dtype)
    PLAIN_TORCH.fill(want, draw, Key.of_ints(name, seed), Shard(box, box.end))
    return draw, want
