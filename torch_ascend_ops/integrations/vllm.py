"""SeededLogitsProcessor, for the `logits_processors` argument of vLLM. Only this module imports vLLM."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from vllm.v1.sample.logits_processor import LogitsProcessor  # type: ignore[import-not-found]
from vllm.v1.sample.logits_processor.builtin import process_dict_updates  # type: ignore[import-not-found]

from ..core.arguments import INT64_MAX, as_bits
from ..core.transfers import upload
from ..definition.sampler_settings import Settings
from ..errors import InvalidArgumentError
from ..ops.sampling.sample import sample_from_logits

OP = "SeededLogitsProcessor"


class _Request(NamedTuple):
    seed: int
    top_k: int
    top_p: float
    output: list[int]  # vLLM's own list, which grows. Its length is the position, after a preemption too


def _is_ours(params: Any) -> bool:
    return params.sampling_type.name == "RANDOM_SEED"


def _request_of(params: Any, prompt: list[int] | None, output: list[int]) -> _Request | None:
    return _Request(params.seed, min(params.top_k, INT64_MAX), params.top_p, output) if _is_ours(params) else None


def _check_engine(config: Any) -> None:
    """vLLM itself refuses speculative decoding and the V2 model runner, which would skip a processor."""
    if not (mode := config.model_config.logprobs_mode).startswith("raw_"):
        raise InvalidArgumentError(
            OP,
            f"logprobs_mode must be 'raw_logprobs' or 'raw_logits', got {mode!r}, in which every drawn token would "
            "report 0. token_logprobs gives the log-probabilities after the filters",
        )
    if isinstance(config.additional_config, dict) and config.additional_config.get("enable_reduce_sample"):
        raise InvalidArgumentError(OP, "enable_reduce_sample must be off: it leaves each rank a part of the vocabulary")


class SeededLogitsProcessor(LogitsProcessor):  # type: ignore[misc]
    """Draws the token of each request that has a seed and is not greedy, and leaves vLLM no other choice."""

    def __init__(self, vllm_config: Any, device: torch.device, is_pin_memory: bool) -> None:
        _check_engine(vllm_config)
        self.requests: dict[int, _Request] = {}  # by row of the batch

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        """vLLM answers a ValueError by refusing the one request. An error in `apply` would stop the engine."""
        if not _is_ours(sampling_params):
            return
        try:
            as_bits(OP, "seed", sampling_params.seed)
            as_bits(OP, "seed + n - 1", sampling_params.seed + sampling_params.n - 1)
            Settings(top_p=sampling_params.top_p).check(OP)
        except InvalidArgumentError as error:
            raise ValueError(str(error)) from error
        if sampling_params.min_p > 0 and sampling_params.top_p < 1:
            raise ValueError(
                f"{OP}: a request with a seed may set min_p or top_p, but not both, because vLLM applies min_p first "
                f"and sample_from_logits last; got {sampling_params.min_p} and {sampling_params.top_p}"
            )

    def is_argmax_invariant(self) -> bool:
        """Greedy rows are untouched. vLLM then calls `apply` after penalties, temperature and min-p."""
        return True

    def update_state(self, batch_update: Any) -> None:
        process_dict_updates(self.requests, batch_update, _request_of)

    def apply(self, logits: Tensor) -> Tensor:
        if not self.requests:
            return logits
        seeds, top_k, top_p, outputs = map(list, zip(*self.requests.values()))
        index = upload(OP, "rows", torch.tensor(list(self.requests), device="cpu"), logits.device)
        ours = logits[index]
        # A row with a NaN or nothing to choose stays vLLM's, so that one request cannot stop the engine.
        good = ours.amax(-1, keepdim=True).isfinite()
        positions = [len(output) for output in outputs]
        tokens = sample_from_logits(torch.where(good, ours, 0.0), seeds, positions, 1.0, top_k, top_p)
        forced = torch.full_like(ours, -math.inf).scatter_(-1, tokens[:, None], 0.0)
        logits[index] = torch.where(good, forced, ours)
        return logits
