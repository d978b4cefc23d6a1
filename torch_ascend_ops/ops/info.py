"""What `doctor` and the tests need to know about an op."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import torch

from ..chips import Chip

Route = dict[str, str]


def route(through: str, syncs: str = "no", capturable: str = "yes") -> Route:
    """How an op runs on this machine's NPU."""
    return {"through": through, "syncs": syncs, "capturable": capturable}


class OpInfo(NamedTuple):
    name: str
    op: Callable[..., torch.Tensor]
    samples: Callable[[torch.device], Iterator[tuple[Any, ...]]]  # arguments, equal on every device
    dtypes: Callable[[Chip], Collection[torch.dtype]]
    operators: tuple[str, ...]  # the aclnn operators that it may launch
    route: Callable[[], Route]
    draws_noise: bool = False  # and so depends on the device's logarithm
