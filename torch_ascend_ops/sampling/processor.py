"""SeededSampler, a logits processor for transformers' `generate`."""

import math
from typing import SupportsIndex

import torch
from torch import Tensor

from ..arguments import as_int
from ..errors import InvalidArgumentError
from . import rows
from .tokens import Floats, Ints, sample_from_logits

OP = "SeededSampler"


class SeededSampler:
    """Samples each row's next token from that row's seed, and leaves `generate(do_sample=False)` no other choice.

    It keeps no state. The position is the width of `input_ids` less `prompt_length`, the padded prompt's width.
    """

    def __init__(
        self,
        seeds: Ints,
        prompt_length: SupportsIndex,
        temperature: Floats = 1.0,
        top_k: Ints | None = None,
        top_p: Floats | None = None,
    ) -> None:
        self.seeds = rows.as_seeds(OP, seeds)
        self.prompt_length = as_int(OP, "prompt_length", prompt_length)
        if self.prompt_length < 0:
            raise InvalidArgumentError(OP, f"prompt_length must not be negative, got {self.prompt_length}")
        # Converted here, so that a bad setting fails now and an iterator serves more than one step.
        self.temperature = rows.as_floats(OP, rows.TEMPERATURE, temperature, self.seeds)
        self.top_k = rows.as_top_k(OP, top_k, self.seeds)
        self.top_p = None if top_p is None else rows.as_floats(OP, rows.TOP_P, top_p, self.seeds)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """Scores of 0 for the sampled token and -inf for the rest. On a device, a bad row is all NaN."""
        width = input_ids.shape[-1]
        if width < self.prompt_length:
            raise InvalidArgumentError(
                OP, f"prompt_length must be at most the width of input_ids, {width}, got {self.prompt_length}"
            )
        tokens = sample_from_logits(
            scores, self.seeds, width - self.prompt_length, self.temperature, self.top_k, self.top_p
        )[:, None]
        chosen = torch.arange(scores.shape[-1], device=scores.device) == tokens
        return torch.where(chosen, 0.0, torch.where(tokens < 0, math.nan, -math.inf)).to(scores.dtype)
