"""The grouped race of docs/sampling.md in NumPy, one token at a time. It owes nothing to the package."""

import numpy as np
import oracle
import torch

F = np.float32
SERIES = (
    "0x1.6fccc8p-4 -0x1.277688p-3 0x1.30d188p-3 -0x1.52fb1p-3 0x1.98da1ap-3 -0x1.0006c6p-2 0x1.5556e8p-2 -0x1.fffff4p-2"
)


def word(seed, position, n, domain):
    n = np.asarray(n, dtype=np.uint64)
    block = oracle.philox((position % 2**32, position >> 32, n // 64 * 16 + n % 16, domain), seed)
    return np.choose((n // 16 % 4).astype(np.int64), block)


def log_series(f, exponent):
    first, *others = (F(float.fromhex(each)) for each in SERIES.split())
    total = first
    for coefficient in others:
        total = total * f + coefficient
    return total * (f * f) + f + exponent.astype(F) * F(float.fromhex("0x1.62e43p-1"))


def log(x):
    mantissa, exponent = np.frexp(x)
    is_low = mantissa < F(np.sqrt(0.5))
    return log_series(np.where(is_low, mantissa * 2, mantissa) - F(1), exponent - is_low)


def exponential(u):
    u = np.minimum(u, F(1 - 2**-24))
    return -np.where(u < 0.25, log_series(-u, np.zeros_like(u)), log(F(1) - u))


def noise(seed, position, tokens):
    tokens = np.asarray(tokens, dtype=np.uint64)
    upper_bits, place = divmod(word(seed, position, tokens // 64, 2), 64)
    own = word(seed, position, tokens, 3).astype(F) * F(2**-32) + F(2**-33)
    least = exponential((upper_bits.astype(F) + own) * F(2**-26)) / F(64)
    return least + np.where(place == tokens % 64, F(0), exponential(own))


def scores(row, seed, position, temperature=1.0):
    x, t = row.float().numpy(), F(temperature)
    shrink, lift = F(0.25 if t >= 2.0**100 else 1), F(2.0**64 if t < 2.0**-100 else 1)
    with np.errstate(over="ignore"):
        exponents = (x * shrink - x.max() * shrink) * lift * (F(1) / (t * shrink * lift))
    return exponents - log(noise(seed, position, np.arange(len(x))))


def tokens(logits, kept, seeds, positions, temperature=1.0):
    """`kept` says which tokens the filters leave. The temperature is one number, or one for each row."""

    def token(row, kept, seed, position, temperature):
        if temperature == 0:
            return int(row.float().argmax())
        return np.where(kept, scores(row, seed, position, temperature), -np.inf).argmax()

    temperatures = np.broadcast_to(F(temperature), len(logits))
    return torch.tensor(list(map(token, logits, kept.numpy(), seeds, positions, temperatures)))
