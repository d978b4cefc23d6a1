"""Expected values that owe nothing to the package: the known answers, and the stream's definition in NumPy."""

import json
from fractions import Fraction
from importlib import resources

import mpmath
import numpy as np
import torch

LANES, ROUND = 159_744, 638_976
VECTORS = json.loads(resources.files("torch_ascend_ops").joinpath("vectors.json").read_bytes())


def philox(counter, seed):
    c0, c1, c2, c3 = (np.asarray(word, dtype=np.uint64) for word in counter)
    k0, k1 = seed % 2**32, seed % 2**64 >> 32
    for _ in range(10):
        (high0, low0), (high1, low1) = divmod(c0 * 0xD2511F53, 2**32), divmod(c2 * 0xCD9E8D57, 2**32)
        c0, c1, c2, c3 = high1 ^ c1 ^ k0, low1, high0 ^ c3 ^ k1, low0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return c0, c1, c2, c3


def uniform(words):
    return np.minimum(words.astype(np.float32) * np.float32(2**-32) + np.float32(2**-33), np.float32(1 - 2**-24))


def rounded_log(u):
    """The correctly rounded float32 logarithm. mpmath decides wherever float64 is near a tie."""
    log = np.log(u.astype(np.float64))
    result = log.astype(np.float32)
    for i in np.flatnonzero(np.abs((log.view(np.int64) & (2**29 - 1)) - 2**28) < 256):
        with mpmath.workprec(200):
            exact = mpmath.log(float(u[i]))
        with mpmath.workprec(24):
            result[i] = float(+exact)
    return result


def noise_at(index, seed, offset=0, lambd=1.0, dtype=torch.float32):
    """The elements with these indices of a fill of at most 2 GiB."""
    row, lane = divmod(np.asarray(index, dtype=np.uint64).reshape(-1), LANES)
    high, low = divmod(offset // 4 + row // 4, 2**32)
    words = np.choose((row % 4).astype(np.int64), philox((low, high, lane, 0), seed))
    with np.errstate(over="ignore"):
        values = (np.float32(-1) / np.float32(lambd)) * rounded_log(uniform(words))
    return torch.from_numpy(values).to(dtype)


def noise(shape, seed, offset=0, lambd=1.0, dtype=torch.float32):
    return noise_at(np.arange(np.prod(shape, dtype=np.int64)), seed, offset, lambd, dtype).view(shape)


def increment(numel):
    return 4 * -(-numel // ROUND)


def pieces(numel, itemsize):
    """(first element, elements, offset) of each piece, and the offset that the whole call uses."""

    def sizes(n):
        return [n] if (n - 1) * itemsize + 1 <= 2**31 - 1 else sizes(n // 2) + sizes(n - n // 2)

    found, first, offset = [], 0, increment(numel) if len(sizes(numel)) > 1 else 0
    for size in sizes(numel):
        found.append((first, size, offset))
        first, offset = first + size, offset + increment(size)
    return found, offset


def noise_of_large(index, numel, seed, offset=0, lambd=1.0, dtype=torch.float32):
    """`noise_at` for ascending indices of a fill of any size."""
    index = np.asarray(index).reshape(-1)
    parts = [
        (index[(first <= index) & (index < first + size)] - first, extra)
        for first, size, extra in pieces(numel, dtype.itemsize)[0]
    ]
    return torch.cat([noise_at(part, seed, offset + extra, lambd, dtype) for part, extra in parts if len(part)])


def fine_noise(shape, seed, offset=0):
    """The samplers' noise, worked out in integers and float64 and rounded once."""
    count = int(np.prod(shape, dtype=np.int64))
    stream = noise_at(np.arange(count + 2), seed, offset).numpy()
    q, (a, b) = stream[:count].astype(np.float64), stream[count:]
    first = int(np.rint(np.float64(a / (a + b)) * 2**22))
    j = ((first + np.arange(count) // 128 * 2_592_223) % 2**22 + 0.5) / 2**22
    fine = np.select([q < 1.5 * 2**-24, q < 2**-12], [1.5 * 2**-24 * j, q + (j - 0.5) * 2**-24], q)
    return torch.from_numpy(fine.astype(np.float32)).view(shape)


def tokens(probs, seeds, positions):
    vocabulary = probs.shape[1]
    offsets = [position * increment(vocabulary) for position in positions]
    rows = [fine_noise((vocabulary,), seed, offset) for seed, offset in zip(seeds, offsets)]
    return (probs.float() / torch.stack(rows)).argmax(-1)


def words_of_every_uniform():
    """Chunks of words whose `uniform` takes every value that it can."""
    for first in range(0, 2**24, 2**21):
        yield np.arange(first, first + 2**21, dtype=np.uint32)
    for power in range(24, 32):
        step = 2 ** (power - 23)
        for first in range(2**power, 2 ** (power + 1), 2**21 * step):
            yield np.arange(first, first + 2**21 * step, step, dtype=np.uint32)
    yield np.array([2**32 - 1], dtype=np.uint32)


def line(count, seed, first=0):
    """m of the elements from `first` on."""
    index = np.arange(count, dtype=np.uint64) + np.uint64(first)
    high, low = divmod(index // 4, 2**32)
    words = np.choose((index % 4).astype(np.int64), philox((low, high, 0, 0), seed))
    return (words % 2**23).astype(np.float32) * np.float32(2**-23)


def normal(count, seed):
    """In float64."""
    first, second = line(count + count % 2, seed).astype(np.float64).reshape(-1, 2).T
    radius, angle = np.sqrt(-2 * np.log(np.maximum(first, 1e-7))), 2 * np.pi * second
    return np.stack([radius * np.sin(angle), radius * np.cos(angle)], 1).reshape(-1)[:count]


def integers(count, seed, low, high):
    digits = (line(4 * count, seed) * 2**23).astype(np.int64).reshape(-1, 4).tolist()
    return [low + ((a << 69 | b << 46 | c << 23 | d) * (high - low) >> 92) for a, b, c, d in digits]


DIGIT_SEEDS = 0, 0x243F6A8885A308D3, 0x13198A2E03707344


def fractions(count, seed, first=0):
    """All 69 bits of each element's fraction, exactly."""
    digits = zip(*(line(count, seed ^ mask, first).tolist() for mask in DIGIT_SEEDS))
    return [sum(Fraction(digit) / 2 ** (23 * place) for place, digit in enumerate(each)) for each in digits]
