"""A case for each public function: inputs to check it on, and torch's own op to time it beside."""

from . import draws, sampling, stack_and_any
from .case import TIMED_SHAPE, Call, Case

__all__ = ["CASES", "TIMED_SHAPE", "Call", "Case"]

CASES = [*draws.CASES, *sampling.CASES, *stack_and_any.CASES]
