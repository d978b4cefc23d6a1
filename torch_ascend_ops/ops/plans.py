"""Remembers what a call's checks decided, so that the next call like it only has to run.

A *signature* is all that those checks can depend on: each tensor's dtype, device, shape, strides and standing with
autograd, and the values of the constants. A *plan* is the function that does the rest. So a plan holds no tensor,
and checks on every call whatever a signature leaves out, such as a tensor's values or its NPU format.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..core._torch import hidden_from_dynamo
from ..core.transfers import CPU
from ..routes.choice import choice_state
from ..routes.shortcuts import signature_of

MOST_PLANS = 1024  # for each function

Plan = Callable[..., Any]  # it takes the variables


class _Entry(NamedTuple):
    plan: Plan | None
    device: torch.device
    choice_state: Hashable  # under which the plan's route was chosen


def _device_of_first(first: object, *others: object) -> torch.device:
    return first.device if isinstance(first, Tensor) else CPU


class Plans:
    """The plans of one function, by signature.

    `make(*variables, *constants)` runs every check and chooses the route. It returns the plan, or None if such calls
    must go through the dispatcher. Variables are tensors, 64-bit integers, lists of those integers, or None; only a
    plan may depend on their values. `find_device` takes the same arguments as `make`, and says where the call runs.
    """

    def __init__(
        self, make: Callable[..., Plan | None], find_device: Callable[..., torch.device] = _device_of_first
    ) -> None:
        self._make = make
        self._find_device = find_device
        self._entries: dict[bytes, _Entry] = {}  # each step on a dict is atomic, so threads need no lock

    @hidden_from_dynamo
    def try_run(self, variables: tuple[Any, ...], constants: tuple[Any, ...], unless_watched: bool = True) -> Any:
        """The plan's result. None if the call has no plan, or if a mode, a tracer or the profiler should see it."""
        signature = signature_of(variables, constants, unless_watched)
        if signature is None:
            return None
        entry = self._entries.get(signature)
        if entry is None or entry.choice_state != choice_state(entry.device):
            entry = self._remember(signature, variables, constants)
        return None if entry.plan is None else entry.plan(*variables)

    def run(self, variables: tuple[Any, ...], constants: tuple[Any, ...]) -> Any:
        """For a kernel, whose `make` always gives a plan, and whose plan never returns None."""
        result = self.try_run(variables, constants, unless_watched=False)
        if result is None:  # the arguments have no signature
            plan = self._make(*variables, *constants)
            assert plan is not None
            result = plan(*variables)
        return result

    def _remember(self, signature: bytes, variables: tuple[Any, ...], constants: tuple[Any, ...]) -> _Entry:
        device = self._find_device(*variables, *constants)
        state = choice_state(device)
        entry = _Entry(self._make(*variables, *constants), device, state)
        if len(self._entries) >= MOST_PLANS:
            self._entries.clear()
        self._entries[signature] = entry
        return entry
