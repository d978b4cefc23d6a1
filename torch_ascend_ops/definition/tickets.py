"""A ticket is one int64 that holds a token and its score, so that `max` picks a winner.

The high 32 bits are the score's float32 bits, with a wider exponent. The low 31 count down from the first token,
so the first of equal scores wins. Parts of a row can therefore be raced apart: by piece, by thread or by rank.

A bad row is marked in one way everywhere: NO_TICKET or INVALID_TICKET takes the place of its ticket, or of its mass.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from ..errors import InvalidArgumentError
from .division import divide_moderate_

NO_TICKET = 0  # no token has a positive weight
INVALID_TICKET = 2**63 - 1  # some weight is NaN, infinite or negative
LAST_TOKEN = 2**31 - 1

# By the argument's name, and then by the mark.
_FAULTS = {
    "probs": {
        INVALID_TICKET: "has a NaN, a negative or an infinite weight; weights must be finite and at least 0",
        NO_TICKET: "has nothing to choose; at least one weight must be positive",
    },
    "logits": {
        INVALID_TICKET: "has a NaN or +inf; logits must be finite or -inf",
        NO_TICKET: "has nothing to choose; at least one logit must be finite",
    },
}


def is_large(weights: Tensor) -> Tensor:
    """Whether a weight is scaled down, and not up, before it is divided by its noise."""
    return weights >= 2.0**16


def scores_of(weights: Tensor, noise: Tensor, large: Tensor) -> Tensor:
    """`weights / noise`, times a power of two that keeps the quotients that matter from overflow and underflow."""
    scaled = weights * torch.where(large, 2.0**-64, torch.full_like(large, 2.0**64, dtype=torch.float32))
    return divide_moderate_(scaled, noise)


def tickets_of(scores: Tensor, large: Tensor, tokens: Tensor) -> Tensor:
    rank = scores.view(torch.int32).long() + large.long() * (128 << 23)
    return torch.where(scores > 0, rank * 2**31 + (LAST_TOKEN - tokens), NO_TICKET)


def mark_bad_rows(tickets: Tensor, verdicts: Sequence[Tensor]) -> Tensor:
    """INVALID_TICKET in each row that any of `verdicts` does not call good. It serves masses too."""
    return torch.where(functools.reduce(torch.bitwise_and, verdicts), tickets, INVALID_TICKET) if verdicts else tickets


def is_good_row(tickets: Tensor) -> Tensor:
    return (tickets != NO_TICKET) & (tickets != INVALID_TICKET)


def refuse_bad_rows(op: str, name: str, tickets: Tensor, first_row: int = 0, if_none: str = "") -> None:
    """For tickets or masses on the CPU. `name` is "probs" or "logits", and `if_none` rewords NO_TICKET's fault."""
    faults = _FAULTS[name] | {NO_TICKET: if_none} if if_none else _FAULTS[name]
    for row, ticket in enumerate(tickets.flatten().tolist(), first_row):
        if ticket in faults:
            raise InvalidArgumentError(op, f"row {row} of {name} {faults[ticket]}")


def tokens_of(tickets: Tensor) -> Tensor:
    """-1 where there is no token."""
    return torch.where(is_good_row(tickets), LAST_TOKEN - (tickets & LAST_TOKEN), -1)


def decide(op: str, name: str, tickets: Tensor, first_row: int = 0) -> Tensor:
    """The token of each row. A row without one raises on a CPU, and gives -1 where looking would sync."""
    if tickets.is_cpu:
        refuse_bad_rows(op, name, tickets, first_row)
    return tokens_of(tickets)


def top_tokens_of(tickets: Tensor) -> Tensor:
    """From each row's best tickets. A row that lacks its last token has none."""
    tokens = tokens_of(tickets)
    return torch.where(tokens[..., -1:] >= 0, tokens, -1)


def decide_top(op: str, tickets: Tensor) -> Tensor:
    """As `decide`, for each row's best tickets."""
    if tickets.is_cpu:
        too_few = f"has fewer than num_samples={tickets.shape[-1]} positive weights, and none is drawn twice"
        refuse_bad_rows(op, "probs", tickets[..., -1], if_none=too_few)
    return top_tokens_of(tickets)
