"""The names that vLLM is given on its command line. Importing this imports vLLM."""

from .integrations.vllm import SeededLogitsProcessor

__all__ = ["SeededLogitsProcessor"]
