"""SeededSampler, a logits processor for transformers' `generate`."""

import math
from typing import SupportsIndex

import torch
from torch import Tensor

from .arguments import as_int
from .definition.sampler_settings import SETTINGS
from .errors import InvalidArgumentError
from .ops import rows
from .ops.logits import sample_from_logits
from .ops.rows import Floats, Ints
from .ops.tokens import checked_tokens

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
        typed = zip(SETTINGS, (temperature, top_k, top_p))
        self.settings = [rows.as_setting(OP, setting, value, self.seeds) for setting, value in typed]

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """Scores of 0 for the sampled token and -inf for the rest. A bad row raises, which costs a device a sync."""
        width = input_ids.shape[-1]
        if width < self.prompt_length:
            raise InvalidArgumentError(
                OP, f"prompt_length must be at most the width of input_ids, {width}, got {self.prompt_length}"
            )
        tokens = sample_from_logits(scores, self.seeds, width - self.prompt_length, *self.settings)
        if not scores.is_cpu:
            tokens = checked_tokens(OP, tokens)
        return torch.full_like(scores, -math.inf).scatter_(1, tokens[:, None], 0.0)  # `where` fails on a 310B
