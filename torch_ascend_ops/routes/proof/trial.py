"""What every proof is made of."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...core.box import Shard
from ...core.key import Key
from ...core.transfers import CPU
from ...definition.stream import LANES
from ..base import Route
from ..jobs import Job
from ..triton.route import Triton

OP = "proof"
LONG_ROW = LANES + 300  # crosses a row of the stream
# Where the stream has its smallest value: far into a row, and early in one.
SMALLEST_SEED, SMALLEST_TOKEN = 69, 89_062
EARLY_SEED, EARLY_TOKEN = 385_275, 283
_MORE_THAN_ANY_NPUS_CORES = 81


class Trial(NamedTuple):
    name: str
    got: Tensor
    want: Tensor
    ulps: int = 0  # allowed in float32; 16 bits may then be one step off


class Bench(NamedTuple):
    """One variant of a job, the route on trial, and the CPU's route that it must agree with."""

    route: Route
    cpu: Route
    device: torch.device
    job: Job
    dtype: torch.dtype
    is_large: bool

    def count_busy_tiles(self) -> int:
        """So many tiles of work make a core take a second one, which is where its double buffers come into play."""
        if not isinstance(self.route, Triton):
            return _MORE_THAN_ANY_NPUS_CORES
        from ..triton import launch

        return max(_MORE_THAN_ANY_NPUS_CORES, 2 * launch.programs_on(self.device) + 1)

    def draw_noise(self, rows: int, columns: int) -> Tensor:
        """Exponential float32 values on the CPU, the same at each call."""
        return self.cpu.noise_rows([Key.of_ints(OP, 1)], Shard.whole(rows * columns), CPU).view(rows, columns)


def int64(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.int64, device=CPU)


def ulps_apart(got: Tensor, want: Tensor) -> int | None:
    """The largest difference in units of the last place. None if the two cannot be compared."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return None
    if not got.is_floating_point():
        return int(not torch.equal(got, want))
    bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[got.itemsize]
    if torch.equal(got.view(bits), want.view(bits)):
        return 0
    return max(1, int((got.view(bits).long() - want.view(bits).long()).abs().max()))  # float64's can overflow


def allowed_ulps(in_float32: int, dtype: torch.dtype) -> int:
    return in_float32 if dtype == torch.float32 else min(in_float32, int(dtype.is_floating_point))
