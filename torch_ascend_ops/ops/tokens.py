"""What the samplers' ops share: the checks of their rows, their keys, and their rule for vmap."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import checks
from ..definition.stream import DTYPES, offset_increment
from ..errors import InvalidArgumentError
from ..key import RowKeys
from ..library import Kernel, batch_first, kernel
from ..transfers import refuse_capture
from .contract import check_memory, check_operand
from .rows import check_one_a_row

KEYS_SCHEMA = "Tensor seeds, Tensor positions"


def check_vocabulary(op: str, name: str, matrix: Tensor, limit: int) -> None:
    check_operand(op, name, matrix, DTYPES)
    if not 1 <= matrix.shape[-1] <= limit:
        problem = "nothing to choose" if matrix.shape[-1] == 0 else "too many tokens"
        raise InvalidArgumentError(op, f"{name} has {problem}: a row must have 1 to {limit}, got {matrix.shape[-1]}")


def check_rows(op: str, name: str, matrix: Tensor, limit: int, seeds: Tensor, positions: Tensor) -> None:
    if matrix.dim() != 2:
        checks.check_rank(matrix, 2, 2, op=op, name=f"{name}, which is [batch, vocabulary],")
    check_vocabulary(op, name, matrix, limit)
    check_one_a_row(op, "seeds", seeds, torch.int64, matrix)
    check_one_a_row(op, "positions", positions, torch.int64, matrix)


def seen_keys(op: str, seeds: Tensor, positions: Tensor, vocabulary: int) -> RowKeys:
    """For a kernel, after `check_rows`."""
    check_memory(op, "seeds", seeds)
    check_memory(op, "positions", positions)
    keys = RowKeys(op, seeds, positions, offset_increment(vocabulary))
    keys.check_positions()
    return keys


def one_a_row(matrix: Tensor, *arguments: Any) -> Tensor:
    return matrix.new_empty(matrix.shape[:1], dtype=torch.int64)


def batch_by_rows(sampler: Kernel) -> None:
    """Under vmap, a batch of batches is one longer batch."""

    @sampler.vmap
    def rule(info: Any, in_dims: Sequence[Any], *arguments: Any) -> tuple[Tensor, int]:
        def merged(value: Any, dim: Any) -> Any:
            if isinstance(value, list):
                return [merged(*pair) for pair in zip(value, dim)]
            return batch_first(value, dim, info.batch_size).flatten(0, 1) if isinstance(value, Tensor) else value

        result = sampler.op(*map(merged, arguments, in_dims))
        return result.unflatten(0, batch_first(arguments[0], in_dims[0], info.batch_size).shape[:2]), 0


@kernel("_checked_tokens(str op, Tensor tokens) -> Tensor", lambda op, tokens: torch.empty_like(tokens))
def _checked_tokens(op: str, tokens: Tensor) -> Tensor:
    refuse_capture(op, tokens.device, "it looks for bad rows, which would sync. Use sample_from_logits")
    for row, token in enumerate(tokens.tolist()):
        if token < 0:
            raise InvalidArgumentError(
                op,
                f"row {row} has a NaN or +inf, no finite logit, or a setting out of range; logits must be finite "
                "or -inf, and at least one finite",
            )
    return tokens.clone()


checked_tokens = _checked_tokens.op  # raises for the -1 that a device gives a bad row
