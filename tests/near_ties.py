"""Inputs on which a quotient's last bit decides, and what IEEE's division makes of them."""

import numpy as np
import oracle
import torch


def ieee_quotients(dividends, divisors):
    with np.errstate(all="ignore"):
        return torch.from_numpy(dividends.numpy() / divisors.numpy())


def assert_same_bits(got, want):
    """The sign of a zero counts, but not which NaN it is."""
    got, want = (each.detach().cpu() for each in (got, want))
    assert got.shape == want.shape and torch.equal(got.isnan(), want.isnan())
    differs = (got.view(torch.int32) != want.view(torch.int32)) & ~want.isnan()
    assert not differs.any(), f"{differs.sum()} differ, such as {got[differs][0]:.9g} and {want[differs][0]:.9g}"


def hardest_fractions(count):
    """Dividends and divisors of 24 bits, as int64 [2, count], whose quotients lie as near to a midpoint as any can."""
    generator, found = np.random.default_rng(1), []
    while len(found) < count:
        divisor, side = int(generator.integers(2**23, 2**24)) | 1, int(generator.choice([-1, 1]))
        midpoint = side * pow(divisor, -1, 2**25) % 2**25  # so midpoint * divisor is 1 off a multiple of 2^25
        if midpoint > 2**24:
            found.append(((midpoint * divisor - side) >> 25, divisor))
    return np.array(found).T


def photo_finishes(rows, columns, scale=1.0):
    """Weights for the seeds `range(rows)` at position 0, and the order in which their tokens finish.

    All scores of a row lie within an ulp or two, so many tie for the lead, and many just miss it.
    """
    noise = torch.stack([oracle.fine_noise((columns,), seed) for seed in range(rows)])
    weights = noise * torch.linspace(1.05, 1.95, rows)[:, None] * scale
    scores = ieee_quotients(weights * (2.0**64 if scale < 1 else 2.0**-32), noise)
    return weights, scores.argsort(dim=-1, descending=True, stable=True)
