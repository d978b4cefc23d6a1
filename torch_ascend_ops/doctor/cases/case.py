"""What `doctor` and the tests need to know about a public function."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import torch

from ...core.chips import Chip
from ...routes.jobs import Job

Call = Callable[[], object]
Samples = Iterator[tuple[Any, ...]]
TIMED_SHAPE = (8, 151_936)


class Case(NamedTuple):
    function: Callable[..., torch.Tensor]
    samples: Callable[[torch.device], Samples]  # arguments, equal on every device
    dtypes: Callable[[Chip], Collection[torch.dtype]]
    timed: Callable[[torch.Tensor], tuple[Call, Call]]  # ours and torch's own, on float32 of TIMED_SHAPE in (0, 1)
    jobs: tuple[Job, ...] = ()  # those that it asks a route for
    operator: str | None = None  # or else the aclnn operator that it launches
    device_ulps: int = 0  # how far a device may be off in float32
    # A second opinion, for a function whose CPU path is the same under every backend.
    expected: Callable[..., list[Any]] | None = None
    variant: str = ""  # its name, if it is a second way to call a function

    @property
    def name(self) -> str:
        return self.variant or self.function.__name__
