"""The exponential fill on an A2 or A3, whose kernel has three faults that no other file knows of.

It writes past its tensor, it rounds its rate differently, and on some numbers of cores it races with itself.
"""

import ctypes
import functools
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import torch
from torch import Tensor

from ...core.box import Shard
from ...core.key import Key
from ...definition.distributions import Draw, exponential_scale
from ...definition.stream import LANES, piece_limit
from ...errors import AclnnCallError
from .a5 import HostKeyFill
from .fill import WINDOW

_OVERRUN = 1536  # a tile that starts at or before the end is stored whole, on any number of cores
_BLOCKS_IN_A_ROW = LANES // 256
_VECTOR_CORES = 1  # in aclrtDevResLimitType


class _Planner:
    """A thread on which CANN sees a number of cores that is safe.

    The kernel shares the blocks of a row of the stream equally among the cores. Unless their number divides the
    blocks', the last core runs on into the next row, and races with the first. CANN reads that number as it plans,
    and keys its cached plans by it. Any thread can change a device's limit at any time, so looking first would not do.

    But a thread that is bound to a stream sees that stream's limit alone. This one is bound to a stream that nobody
    else knows and that runs nothing. The caller's thread will not serve: torch_npu binds it, and remembers doing so.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._npu = torch.get_device_module("npu")
        self._runtime = ctypes.CDLL("libascendcl.so")
        self._own_stream = ctypes.c_void_p()
        self._jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        # Not an executor, which refuses work once the main thread has ended.
        threading.Thread(target=self._serve, name=f"torch_ascend_ops {device}", daemon=True).start()

    def run(self, op: str, launches: Callable[[], None]) -> None:
        """Runs `launches` on the caller's stream. It waits for them to be made, not for the device."""
        stream = self._npu.current_stream(self._device)
        done = Future[None]()

        def job() -> None:
            try:
                self._take_over(op, stream)
                launches()
            except BaseException as error:
                done.set_exception(error)
            else:
                done.set_result(None)

        self._jobs.put(job)
        done.result()

    def _serve(self) -> None:
        while True:
            self._jobs.get()()

    def _take_over(self, op: str, stream: Any) -> None:
        """Makes this thread launch on `stream`, with the largest safe number of cores within that stream's limit."""
        self._npu.set_device(self._device)
        self._npu.set_stream(stream)
        if not self._own_stream:
            self._call(op, "aclrtCreateStream", ctypes.byref(self._own_stream))
        allowed = ctypes.c_uint32()
        self._call(
            op, "aclrtGetStreamResLimit", ctypes.c_void_p(stream.npu_stream), _VECTOR_CORES, ctypes.byref(allowed)
        )
        safe = next((cores for cores in range(allowed.value, 1, -1) if _BLOCKS_IN_A_ROW % cores == 0), 1)
        self._call(op, "aclrtSetStreamResLimit", self._own_stream, _VECTOR_CORES, safe)
        self._call(op, "aclrtUseStreamResInCurrentThread", self._own_stream)

    def _call(self, op: str, function: str, *arguments: Any) -> None:
        if status := getattr(self._runtime, function)(*arguments):
            raise AclnnCallError(op, f"{function} failed while choosing a safe number of cores", status)


_planner = functools.cache(_Planner)


class A2Fill(HostKeyFill):
    """The same operator as on a 950, but always into padded scratch, and at rate 1."""

    def fill_dense(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        self.fill_through_windows(out.view(-1), draw, key, shard or Shard.whole(out.numel()))

    def fill_rows(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        rows = out.view(len(out), -1)
        keys = key.each()
        step = WINDOW // rows.shape[1]  # the rows that fit in scratch
        if shard is not None or not step:
            super().fill_rows(out, draw, key, shard)
            return
        for first in range(0, len(rows), step):
            chosen = slice(first, first + step)
            rows[chosen].copy_(self._at_rate(keys[chosen], rows.shape[1], out, draw.parameters[0]))

    def draw_window(self, count: int, like: Tensor, lambd: float, key: Key) -> Tensor:
        return self._at_rate([key], count, like, lambd)[0]

    def _at_rate(self, keys: Sequence[Key], count: int, like: Tensor, lambd: float) -> Tensor:
        """A row of `count` values for each key, to be copied into `like`."""
        # The kernel divides by lambd, where the stream multiplies by its reciprocal. At 1 the two agree.
        scratch = self._rows(keys, count, like.dtype if lambd == 1 else torch.float32, like.device)
        return scratch if lambd == 1 else scratch.mul_(-exponential_scale(lambd))

    def noise_rows(self, keys: Sequence[Key], shard: Shard, device: torch.device) -> Tensor:
        if shard.box.numel != shard.total or shard.total > piece_limit(torch.float32):
            return super().noise_rows(keys, shard, device)
        return self._rows([key.move_to_host(device) for key in keys], shard.total, torch.float32, device)

    def _rows(self, keys: Sequence[Key], count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
        """A row at rate 1 for each key. Each repairs the overrun of the one before, and the last runs into padding."""
        rows = torch.empty(len(keys) * count + _OVERRUN, dtype=dtype, device=device)[:-_OVERRUN].view(-1, count)
        each_row = rows.unbind()

        def launches() -> None:
            for row, key in zip(each_row, keys):
                self.launch(row, 1.0, key)

        if count <= LANES:  # there is no next row to race in
            launches()
        else:
            _planner(device).run(keys[0].op, launches)
        return rows
