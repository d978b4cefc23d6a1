"""The jobs that a route may serve."""

from enum import Enum
from typing import NamedTuple

from torch import Tensor

from ..core.box import Shard
from ..core.key import Key
from ..definition.distributions import Draw
from ..definition.sampler_settings import Settings


class Kind(str, Enum):
    FILL = "fill"
    FILL_WITH_DEVICE_KEY = "fill with a seed or offset on the device"
    FILL_SHARD = "fill of a shard"
    FILL_ROWS = "fill with a seed for each row"
    FOLD_IN = "fold_in"
    PROBS = "sample_from_probs"
    LOGITS = "sample_from_logits"
    KEPT = "filter_logits and token_logprobs"
    TOP_TOKENS = "multinomial"
    WITH_REPLACEMENT = "multinomial with replacement"
    ORDER = "stateless_randperm's sort"
    FINE_NOISE = "gumbel_softmax"


FILLS = (Kind.FILL, Kind.FILL_WITH_DEVICE_KEY, Kind.FILL_SHARD, Kind.FILL_ROWS)


class Job(NamedTuple):
    """All that a route is chosen by, beside the device. No size is here, so the choice cannot depend on the batch."""

    kind: Kind
    distribution: str = ""  # of a fill

    @classmethod
    def of_fill(cls, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> "Job":
        if key.is_per_row:
            return cls(Kind.FILL_ROWS, draw.distribution.name)
        on_host = key.seed_tensor is None and key.offset_tensor is None
        kind = Kind.FILL_SHARD if shard else Kind.FILL if on_host else Kind.FILL_WITH_DEVICE_KEY
        return cls(kind, draw.distribution.name)

    @classmethod
    def of(cls, kind: Kind, operand: Tensor, settings: Settings | None = None) -> "Job":
        """Any job but a fill. `operand` is its largest tensor."""
        return cls(kind)

    def __str__(self) -> str:
        return f"{self.distribution} {self.kind.value}".strip()
