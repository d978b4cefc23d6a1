"""Sampling with replacement: a search of the running sum of integer masses, which is the same in any order."""

import torch
from torch import Tensor

from .division import invert_power_of_two
from .sampling import are_valid
from .tickets import INVALID_TICKET, LAST_TOKEN, NO_TICKET, is_large

DRAW_BITS = 62
_HALF = 2**31


def _inverse_power(x: Tensor) -> Tensor:
    """2^-e for `x` in [2^e, 2^(e + 1))."""
    return invert_power_of_two((x.view(torch.int32) & 0x7F800000).view(torch.float32))


def _masses(weights: Tensor) -> Tensor:
    """The weights times a power of two that brings each row's sum near 2^60, rounded down."""
    largest = weights.amax(-1, keepdim=True)
    lift = torch.where(is_large(largest), 2.0**-64, torch.full_like(largest, 2.0**64))
    scaled = weights * lift * _inverse_power(largest * lift)
    above_total = (scaled * 2.0**30).long().sum(-1, keepdim=True) + weights.shape[-1]
    return (scaled * (_inverse_power(above_total.float()) * 2.0**89)).long()


def replaced_tickets(weights: Tensor, draws: Tensor) -> Tensor:
    """A ticket for each of a row's draws, which are uniform integers of DRAW_BITS bits."""
    weights = weights.float()
    is_valid = are_valid(weights)[:, None]
    running = _masses(torch.where(is_valid, weights, 0.0)).cumsum(-1)
    total = running[:, -1:]
    # floor(draw * total / 2^62), by long multiplication.
    (a, b), (c, d) = ((each // _HALF, each & _HALF - 1) for each in (draws, total))
    tokens = torch.searchsorted(running, a * c + (a * d + b * c + b * d // _HALF) // _HALF, right=True)
    return torch.where(is_valid, torch.where(total > 0, 2**31 + LAST_TOKEN - tokens, NO_TICKET), INVALID_TICKET)
