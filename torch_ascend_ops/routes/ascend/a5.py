"""The exponential fill on a 950 and its kin."""

from torch import Tensor

from ...core.arguments import signed
from ...core.box import Shard
from ...core.key import Key
from ...core.transfers import int64_on
from ...definition.distributions import Draw
from ...definition.stream import DTYPES, piece_limit
from . import aclnn
from .fill import CannFill

_PIECE_LIMITS = {dtype: piece_limit(dtype) for dtype in DTYPES}


class DeviceKeyFill(CannFill):
    """The operator that reads its seed and offset from tensors on the device."""

    name = "aclnnStatelessExponentialTensor"
    cost = "a shard costs as much as all that it spans"
    takes_device_keys = True

    def fill(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        if shard is None and 0 < out.numel() <= _PIECE_LIMITS[out.dtype] and not key.is_per_row:
            self.launch(out, draw.parameters[0], key)  # whatever its strides
        else:
            super().fill(out, draw, key, shard)

    def launch(self, out: Tensor, lambd: float, key: Key) -> None:
        device = out.device
        seed = int64_on([key.seed], device) if key.seed_tensor is None else key.seed_tensor
        base = int64_on([0], device) if key.offset_tensor is None else key.offset_tensor
        tensors = aclnn.describe(out), aclnn.describe_key(seed), aclnn.describe_key(base)
        aclnn.launch(key.op, self.name, device, *tensors, signed(key.offset), lambd)


class HostKeyFill(CannFill):
    """The operator that takes its seed and offset as host integers."""

    name = "aclnnSimThreadExponential"
    syncs = "if the seed or offset is on the device"
    capturable = "only with int seed and offset"
    cost = "a seed or offset on the device costs a sync, and no graph can capture that"

    def launch(self, out: Tensor, lambd: float, key: Key) -> None:
        arguments = aclnn.describe_alone(out), out.numel(), lambd, key.seed, signed(key.offset)
        aclnn.launch(key.op, self.name, out.device, *arguments)
