"""Sampling with replacement: a search of the running sum of integer masses, which is the same in any order."""

import torch
from torch import Tensor

from .division import invert_power_of_two
from .sampling import are_valid
from .tickets import LAST_TOKEN, NO_TICKET, is_large, mark_bad_rows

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


def _scale_draws(draws: Tensor, total: Tensor) -> Tensor:
    """floor(draw * total / 2^62), by long multiplication in halves of 31 bits."""
    high_draws, low_draws = draws // _HALF, draws & _HALF - 1
    high_total, low_total = total // _HALF, total & _HALF - 1
    middle = high_draws * low_total + low_draws * high_total + low_draws * low_total // _HALF
    return high_draws * high_total + middle // _HALF


def replaced_tickets(weights: Tensor, draws: Tensor) -> Tensor:
    """A ticket for each of a row's draws, which are uniform integers of DRAW_BITS bits."""
    weights = weights.float()
    is_valid = are_valid(weights)[:, None]
    running = _masses(torch.where(is_valid, weights, 0.0)).cumsum(-1)
    total = running[:, -1:]
    tokens = torch.searchsorted(running, _scale_draws(draws, total), right=True)
    return mark_bad_rows(torch.where(total > 0, 2**31 + LAST_TOKEN - tokens, NO_TICKET), [is_valid])
