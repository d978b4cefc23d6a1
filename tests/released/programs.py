"""Small programs that between them reach every op. freeze.py exports them."""

import torch
from torch.distributed.tensor import DTensor, Shard

import torch_ascend_ops as ao

ascend = torch.ops.ascend


def noise(x, seed, offset):
    return (
        ascend.stateless_exponential_(x * 2, seed, offset, 4, 0.3),
        ascend.stateless_exponential([2, 5], seed, offset, dtype=torch.float16),
        ao.stateless_exponential_((x * 2).t(), 2**64 - 5, 8, 2.0),
        ao.stateless_exponential(9, seed, offset, dtype=torch.bfloat16),
        ao.stateless_exponential(700_000, 3)[::50_000].clone(),
        ao.fold_in(seed, 7, [1, 2**63, -3]),
    )


def stack_and_any(x, seed, offset):
    return (
        ao.stack([x, x.half()], 1),
        ao.stack([x, x], out=torch.empty(2, *x.shape, dtype=torch.float64)),
        ao.any(x > 0.9, [0], True),
        ao.any(x > 0.9, 1, out=torch.empty(len(x), dtype=torch.uint8)),
    )


def draws(x, seed, offset):
    return (
        ao.multinomial(x, 3, seed, offset),
        ao.multinomial(x[0].half().expand(300, -1), 2, 5),
        ao.gumbel_softmax(x, seed, offset, 0.5),
        ao.gumbel_softmax(x, 5, 4, 2.0, True, 0),
    )


def tokens(x, seed, offset):
    rows, seeds = ao.stateless_exponential((500, 300), seed), ao.fold_in(seed, torch.arange(500))
    long_rows, positions = ao.stateless_exponential((8, 170_000), 1) * 2, torch.arange(500) * 3
    return (
        ao.sample_from_probs(rows, seeds, positions),
        ao.sample_from_probs(rows.bfloat16(), seeds, 2**40),
        ao.sample_from_logits(rows, seeds, positions),
        ao.sample_from_logits(rows, seeds, positions, 0.7, 50, 0.95),
        ao.sample_from_logits(rows.half(), seeds, 1, positions % 4 / 2, positions % 7, (1 + positions % 5) / 8),
        ao.sample_from_logits(rows, seeds, 2, top_p=0.5),
        ao.sample_from_probs(long_rows, range(8), 1),
        ao.sample_from_logits(long_rows, range(8), 1, 1.5, None, 0.9),
    )


PLAIN = [noise, stack_and_any, draws, tokens]


def sharded(mesh, x, seed, offset):
    def spread(dim):
        return DTensor.from_local(x * 2, mesh, [Shard(dim)], run_check=False)

    return (
        ao.stateless_exponential_(spread(0), seed, offset, 0.3).to_local(),
        ascend.stateless_exponential_(spread(1), seed, offset, 4).to_local(),
        ao.sample_from_probs(spread(0), torch.arange(2 * len(x)), 1).to_local(),
        ao.sample_from_probs(spread(1), torch.arange(len(x)), 1).to_local(),
        ao.gumbel_softmax(spread(0), seed, hard=True).to_local(),
    )
