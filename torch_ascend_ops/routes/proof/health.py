"""Keeps a failed proof from harming the process unnoticed.

torch_npu's ops and Triton's launches go through a queue. One that fails there raises once, and ends the queue for
good: every later op is dropped without an error, and its result is whatever the memory held.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from ...core.transfers import CPU, is_npu


class _WaitingForLaunches(TorchFunctionMode):
    def __init__(self, stream: Any) -> None:
        super().__init__()
        self._stream = stream

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        _ = self._stream.npu_stream  # waits until the queue is empty, but not for the device
        return result


@contextmanager
def launching_one_by_one(device: torch.device) -> Iterator[None]:
    """Within the block, each torch op on an NPU leaves the queue before the next one enters.

    An op that enters just as the queue ends stays in it, and then every sync waits forever, even the one at exit.
    """
    if not is_npu(device):
        yield
        return
    npu = torch.get_device_module(device)
    with npu.device(device), _WaitingForLaunches(npu.current_stream()):
        yield


def still_works(device: torch.device) -> bool:
    """Tries a copy within the device, which is queued and which every chip can do.

    Copies to and from the host bypass the queue, so they can set the test up and read its result.
    """
    expected = torch.arange(1, 9, dtype=torch.int32, device=CPU)
    try:
        source = expected.to(device)
        target = torch.zeros_like(expected).to(device)
        return torch.equal(target.copy_(source).cpu(), expected)
    except torch.OutOfMemoryError:
        raise
    except Exception:  # also a UnicodeDecodeError, if the text of CANN's error is not UTF-8
        return False
