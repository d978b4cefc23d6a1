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


def _is_seeded(params: Any) -> bool:
    """Whether a request has a seed and is not greedy."""
    return params.sampling_type.name == "RANDOM_SEED"


def _make_request(params: Any, prompt: list[int] | None, output: list[int]) -> _Request | None:
    """vLLM calls this for each request that joins the batch. None leaves the request to vLLM."""
    if not _is_seeded(params):
        return None
    return _Request(seed=params.seed, top_k=min(params.top_k, INT64_MAX), top_p=params.top_p, output=output)


def _check_engine(config: Any) -> None:
    """vLLM itself refuses speculative decoding and the V2 model runner, which would skip a processor."""
    mode = config.model_config.logprobs_mode
    if not mode.startswith("raw_"):
        raise InvalidArgumentError(
            OP,
            f"logprobs_mode must be 'raw_logprobs' or 'raw_logits', got {mode!r}, in which every drawn token would "
            "report 0. token_logprobs gives the log-probabilities after the filters",
        )
    if isinstance(config.additional_config, dict) and config.additional_config.get("enable_reduce_sample"):
        raise InvalidArgumentError(OP, "enable_reduce_sample must be off: it leaves each rank a part of the vocabulary")


class SeededLogitsProcessor(LogitsProcessor):  # type: ignore[misc]
    """Draws the token of each request that has a seed and is not greedy, and leaves vLLM no other choice.

    Such a request gets the tokens of `sample_from_logits`, and so of `torch_ascend_ops.generate`, in any batch. Other
    requests are untouched. vLLM is given the class's name, and makes the instance itself.

    Args:
        vllm_config: The engine's configuration. One under which the tokens or log-probabilities would be wrong raises.
        device: Where the logits are. Unused, since they say so themselves.
        is_pin_memory: Whether vLLM pins host memory. Unused.

    Returns:
        A processor whose `apply` takes `[batch, vocabulary]` logits. In each seeded row it writes 0 for the drawn
        token, and -inf for the rest.

    Example:
        On the command line::

            vllm serve MODEL --logits-processors torch_ascend_ops.vllm:SeededLogitsProcessor
    """

    def __init__(self, vllm_config: Any, device: torch.device, is_pin_memory: bool) -> None:
        _check_engine(vllm_config)
        self.requests: dict[int, _Request] = {}  # by row of the batch

    @classmethod
    def validate_params(cls, sampling_params: Any) -> None:
        """vLLM answers a ValueError by refusing the one request. An error in `apply` would stop the engine."""
        if not _is_seeded(sampling_params):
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
        process_dict_updates(self.requests, batch_update, _make_request)

    def apply(self, logits: Tensor) -> Tensor:
        if not self.requests:
            return logits
        requests = self.requests.values()
        rows = upload(OP, "rows", torch.tensor(list(self.requests), device="cpu"), logits.device)
        seeded_logits = logits[rows]
        # A row with a NaN or nothing to choose stays vLLM's, so that one request cannot stop the engine.
        is_good = seeded_logits.amax(-1, keepdim=True).isfinite()
        tokens = sample_from_logits(
            torch.where(is_good, seeded_logits, 0.0),
            seeds=[request.seed for request in requests],
            positions=[len(request.output) for request in requests],
            top_k=[request.top_k for request in requests],
            top_p=[request.top_p for request in requests],
        )
        forced = torch.full_like(seeded_logits, -math.inf).scatter_(-1, tokens[:, None], 0.0)
        logits[rows] = torch.where(is_good, forced, seeded_logits)
        return logits
