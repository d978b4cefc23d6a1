"""generate: transformers' `generate`, with every token drawn by `sample_from_logits`."""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ...core.arguments import as_float, as_int, shown
from ...definition.sampler_settings import SETTINGS
from ...errors import InvalidArgumentError
from ...ops.sampling.arguments import Ints, as_seeds
from ...ops.sampling.logprobs import filter_logits
from .seeded_sampler import tokens_or_raise

OP = "generate"
Warper = Callable[[Tensor, Tensor], Tensor]

# What transformers applies after the processors that it is given. Here it must come before the draw.
_TAKEN_OVER = (
    *(setting.name for setting in SETTINGS),
    "top_h",
    "typical_p",
    "epsilon_cutoff",
    "eta_cutoff",
    "watermarking_config",
)
_UNSERVED = {
    "custom_generate": "its loop may not apply logits processors",
    "penalty_alpha": "contrastive search does not sample",
    "assistant_tokenizer": "the assistant must have the model's tokenizer",
    "assistant_ensemble_weight": "it lets the assistant change the tokens",
    "use_mtp": "draft with assistant_model or prompt_lookup_num_tokens",
    "speculation_type": "draft with assistant_model or prompt_lookup_num_tokens",
    "logprob_threshold": "it belongs to Whisper's fallback, which decodes in several passes",
}
# How far the drawn token is put above the others. The large lead survives a second draw or a watermark. The small one
# is for assisted decoding, which judges from the scores how long a draft to make.
_LARGE_LEAD, _SMALL_LEAD = 2.0**30, 2.0**-8


def generate(model: Any, inputs: Tensor | None = None, *, seeds: Ints, **kwargs: Any) -> Any:
    """`model.generate(inputs, do_sample=True, **kwargs)`, where each prompt's tokens come from its seed.

    As in vLLM, sequence `i` of `num_return_sequences` has the seed `seed + i`.
    """
    if not hasattr(model, "_prepare_generation_config") or not hasattr(model, "generate"):
        raise InvalidArgumentError(OP, f"model must be a transformers model that can generate, got {shown(model)}")
    if kwargs.get("do_sample") not in (None, True):
        raise InvalidArgumentError(OP, "do_sample must be True or left out. For greedy decoding pass temperature=0")
    given, kwargs = _overridden(kwargs.pop("generation_config", None), kwargs, {"do_sample": True})
    # transformers' own merging of the call, the given config, the model's and the defaults.
    config, _ = model._prepare_generation_config(given, **kwargs)
    drafts = _checked_mode(config, kwargs) == "assisted_generation"
    copies = config.num_return_sequences or 1
    lead = _SMALL_LEAD if drafts and config.watermarking_config is None else _LARGE_LEAD
    sampler = _Sampler(model, config, _seed_of_each_sequence(seeds, copies), lead)

    # Greedy decoding takes our token without touching torch's generator, but refuses to return several sequences.
    given, kwargs = _overridden(given, kwargs, {**dict.fromkeys(_TAKEN_OVER), "do_sample": copies > 1})
    kwargs["logits_processor"] = [*(kwargs.get("logits_processor") or ()), sampler]
    kwargs["stopping_criteria"] = [sampler.after_step, *(kwargs.get("stopping_criteria") or ())]
    result = model.generate(*(() if inputs is None else (inputs,)), generation_config=given, **kwargs)
    if sampler.prompt_length is None:
        raise InvalidArgumentError(OP, f"{type(model).__name__}.generate did not apply its logits processors")
    return result


def _overridden(given: Any, kwargs: dict[str, Any], values: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Settings go in the config if there is one, since transformers objects to getting both."""
    if given is None:
        return None, kwargs | values
    given = copy.copy(given)
    vars(given).update(values)
    return given, kwargs | {name: value for name, value in values.items() if name in kwargs}


def _checked_mode(config: Any, kwargs: dict[str, Any]) -> str:
    for name, reason in _UNSERVED.items():
        if kwargs.get(name) or getattr(config, name, None):
            raise InvalidArgumentError(OP, f"{name} cannot be used: {reason}")
    if config.cache_implementation == "paged":
        raise InvalidArgumentError(OP, "cache_implementation cannot be 'paged', which drops logits processors")
    mode = config.get_generation_mode(kwargs.get("assistant_model")).value
    if mode not in ("sample", "assisted_generation"):
        raise InvalidArgumentError(
            OP, f"the call and the model's config must ask for plain sampling, with num_beams=1, not for {mode}"
        )
    if mode != "sample" and (config.guidance_scale not in (None, 1) or hasattr(config.watermarking_config, "keys")):
        raise InvalidArgumentError(OP, "assisted decoding cannot be used with guidance or SynthID, which keep state")
    return mode


def _seed_of_each_sequence(seeds: Ints, copies: int) -> Tensor:
    first = as_seeds(OP, seeds).cpu()
    if first.dim() != 1:
        raise InvalidArgumentError(OP, f"seeds must have one value for each prompt, got {shown(first)}")
    each = (first[:, None] + torch.arange(copies, device="cpu")).flatten()
    if len(each.unique()) < copies * len(first.unique()):
        warnings.warn(
            f"{OP}: seeds less than num_return_sequences={copies} apart share noise, because sequence i has the seed "
            "seed + i. Derive the seeds with fold_in",
            stacklevel=3,
        )
    return each


def _settings_of(config: Any) -> list[Any]:
    def number(setting: Any, value: Any) -> float:
        value = (as_float if setting.dtype.is_floating_point else as_int)(OP, setting.name, value)
        setting.check_number(OP, value)
        return value

    values = [(setting, getattr(config, setting.name)) for setting in SETTINGS]
    return [setting.neutral if value is None else number(setting, value) for setting, value in values]


def _later_warpers(model: Any, config: Any, device: torch.device) -> list[Warper]:
    """Those of transformers that follow min-p, in its order and under its conditions."""
    from transformers import EpsilonLogitsWarper, EtaLogitsWarper, TypicalLogitsWarper

    warpers: list[Any] = []
    if config.typical_p is not None and config.typical_p < 1:
        warpers.append(TypicalLogitsWarper(config.typical_p))
    if 0 < (config.epsilon_cutoff or 0) < 1:
        warpers.append(EpsilonLogitsWarper(config.epsilon_cutoff))
    if 0 < (config.eta_cutoff or 0) < 1:
        warpers.append(EtaLogitsWarper(config.eta_cutoff, device=str(device)))
    if config.watermarking_config is not None:
        vocabulary = model.config.get_text_config().vocab_size
        warpers.append(config.watermarking_config.construct_processor(vocabulary, device))
    return warpers


class _Sampler:
    """The last logits processor of one call. Under assisted decoding it sees drafts too, and positions recur."""

    def __init__(self, model: Any, config: Any, seeds: Tensor, lead: float) -> None:
        self.model, self.config, self.seeds, self.lead = model, config, seeds, lead
        self.settings = _settings_of(config)
        self.prompt_length: int | None = None
        self.later: list[Warper] = []
        self.accepted = torch.empty(0)  # the prompt and the tokens that are final
        self.unreported: dict[int, tuple[Tensor, Sequence[Any]]] = {}  # by width: what the last draw there was from

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        if self.prompt_length is None:
            self._check_batch(input_ids)
            self.prompt_length, self.accepted = input_ids.shape[1], input_ids
            self.later = _later_warpers(self.model, self.config, scores.device)
        if not torch.equal(input_ids[:, : self.accepted.shape[1]], self.accepted.to(input_ids.device)):
            raise InvalidArgumentError(
                OP,
                "the model started a second pass, whose rows cannot be told apart. Give Whisper at most 30 s, and "
                "pass force_unique_generate_call=True",
            )
        width = input_ids.shape[1]
        logits, settings = self.unreported[width] = self._warped(input_ids, scores.clone())
        tokens = tokens_or_raise(OP, logits, self.seeds, width - self.prompt_length, settings)
        return (scores - scores.amax(-1, keepdim=True)).scatter_(-1, tokens[:, None], self.lead)

    def _check_batch(self, input_ids: Tensor) -> None:
        if len(input_ids) != len(self.seeds):
            copies = self.config.num_return_sequences or 1
            raise InvalidArgumentError(
                OP,
                f"seeds must have one value for each of the {len(input_ids) // copies} prompts, "
                f"got {len(self.seeds) // copies}",
            )

    def _warped(self, input_ids: Tensor, scores: Tensor) -> tuple[Tensor, Sequence[Any]]:
        """Logits, and the settings that are still to be applied to them."""
        settings = self.settings
        if getattr(self.config, "top_h", None) is not None:
            from transformers import TopHLogitsWarper

            top_h: Any = TopHLogitsWarper(self.config.top_h)
            scores, settings = top_h(input_ids, filter_logits(scores, settings[0])), [1.0, *settings[1:]]
        if self.later:
            scores, settings = filter_logits(scores, *settings), []
        for warper in self.later:
            scores = warper(input_ids, scores)
        return scores, settings

    def after_step(self, input_ids: Tensor, scores: Sequence[Tensor] | None, **_: Any) -> Tensor:
        """A stopping criterion that never stops. It puts the true scores in those that transformers has kept."""
        if scores and self.prompt_length is not None:
            for width in range(self.accepted.shape[1], input_ids.shape[1]):
                logits, settings = self.unreported[width]
                true = filter_logits(logits, *settings)
                scores[width - self.prompt_length].copy_(
                    true.log_softmax(-1) if self.config.renormalize_logits else true
                )
        self.accepted = input_ids
        self.unreported.clear()
        return torch.zeros(len(input_ids), dtype=torch.bool, device=input_ids.device)
