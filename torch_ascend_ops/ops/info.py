"""What `doctor` and the tests need to know about an op."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import torch

from ..chips import Chip


class Route(NamedTuple):
    """How an op runs on this machine's NPU."""

    name: str
    syncs: str = "no"
    capturable: str = "yes"


class OpInfo(NamedTuple):
    name: str
    op: Callable[..., torch.Tensor]
    samples: Callable[[torch.device], Iterator[tuple[Any, ...]]]  # arguments, equal on every device
    dtypes: Callable[[Chip], Collection[torch.dtype]]
    operators: tuple[str, ...]  # the aclnn operators that it may launch
    route: Callable[[], Route]
