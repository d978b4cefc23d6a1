"""The exponential fill on an A2 or A3, whose kernel writes past its tensor and rounds its rate differently."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...definition.box import Shard
from ...definition.distributions import Draw, exponential_scale
from ...definition.stream import piece_limit
from ...key import Key
from .a5 import HostKeyFill

_OVERRUN = 1536  # it stores whole tiles, up to this many elements past the end


class A2Fill(HostKeyFill):
    def fill_dense(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        self.fill_through_windows(out.view(-1), draw, key, shard or Shard.whole(out.numel()))

    def window(self, count: int, like: Tensor, lambd: float, key: Key) -> Tensor:
        # The kernel divides by lambd, where the stream multiplies by its reciprocal. At 1 the two agree.
        scratch = like.new_empty(count + _OVERRUN, dtype=like.dtype if lambd == 1 else torch.float32)[:count]
        self.launch(scratch, 1.0, key)
        return scratch if lambd == 1 else scratch.mul_(-exponential_scale(lambd))

    def noise_rows(self, keys: Sequence[Key], shard: Shard, device: torch.device) -> Tensor:
        rows, columns = len(keys), shard.box.numel
        if columns != shard.total or columns > piece_limit(torch.float32):
            return super().noise_rows(keys, shard, device)
        # Rows are filled in order, so each repairs the overrun of those before it, and the last runs into padding.
        padded = torch.empty(rows * columns + _OVERRUN, dtype=torch.float32, device=device)
        noise = padded[: rows * columns].view(rows, columns)
        for row, key in zip(noise, keys):
            self.launch(row, 1.0, key.on_host(device))
        return noise
