"""The checks of a sampler's flat arguments. These look at metadata alone, so a tracer can run them too."""

import torch
from torch import Tensor

from ... import checks
from ...core.arguments import shown
from ...definition.sampler_settings import Settings
from ...definition.stream import DTYPES
from ...errors import InvalidArgumentError
from ..contract import check_operand

MAX_LOGITS = 2**24  # in a row, so that its mass fits int64


def check_vocabulary(op: str, name: str, matrix: Tensor, limit: int) -> None:
    check_operand(op, name, matrix, DTYPES)
    if not 1 <= matrix.shape[-1] <= limit:
        problem = "nothing to choose" if matrix.shape[-1] == 0 else "too many tokens"
        raise InvalidArgumentError(op, f"{name} has {problem}: a row must have 1 to {limit}, got {matrix.shape[-1]}")


def check_matrix(op: str, name: str, matrix: Tensor, limit: int) -> None:
    if matrix.dim() != 2:
        checks.check_rank(matrix, 2, 2, op=op, name=f"{name}, which is [batch, vocabulary],")
    check_vocabulary(op, name, matrix, limit)


def check_one_a_row(op: str, name: str, values: Tensor, dtype: torch.dtype, matrix: Tensor) -> None:
    if values.shape != matrix.shape[:1]:
        raise InvalidArgumentError(
            op, f"{name} must have one value for each of the {matrix.shape[0]} rows, got shape {list(values.shape)}"
        )
    if values.dtype != dtype or values.layout is not torch.strided:
        raise InvalidArgumentError(op, f"in a graph, {name} must be a dense {dtype} tensor, got {shown(values)}")
    if not values.is_cpu and values.device != matrix.device:
        raise InvalidArgumentError(op, f"{name} must be on the CPU or on {matrix.device}, got {values.device}")


def check_settings(op: str, matrix: Tensor, settings: Settings) -> None:
    for setting, values in settings.tensors():
        check_one_a_row(op, setting.name, values, setting.dtype, matrix)
