"""Operand checks for people who write their own Ascend ops. docs/checks.md lists the rules.

They follow the checks of pypto, Huawei's tile compiler, and raise `OperandError` with its codes.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from .core.arguments import as_int, as_ints, is_symbolic, shown
from .core.chips import A2_ARCH, A5_ARCHES, CHIPS, target_chip
from .core.formats import format_name, format_of
from .errors import OperandError

__all__ = [
    "ARCHES",
    "DYNAMIC_SHAPE_COMPUTE_UNSUPPORTED",
    "ERR_PARAM_DTYPE_UNSUPPORTED",
    "ERR_PARAM_INVALID",
    "ERR_PARAM_SHAPE_DIM_UNSUPPORTED",
    "ERR_RUNTIME_NULLPTR",
    "INT32_MAX",
    "MAX_TENSOR_DIM",
    "MIN_TENSOR_DIM",
    "broadcast_axes",
    "broadcast_shape",
    "check_arch",
    "check_axis",
    "check_binary_operands",
    "check_broadcastable",
    "check_dtype",
    "check_rank",
    "check_same_dtype",
    "check_same_format",
    "check_same_rank",
    "check_same_shape",
    "check_size",
    "check_static_shape",
    "dtypes_for_arch",
]

ERR_PARAM_INVALID = 0xC0000
ERR_PARAM_DTYPE_UNSUPPORTED = 0xC0001
ERR_PARAM_SHAPE_DIM_UNSUPPORTED = 0xC0002
ERR_RUNTIME_NULLPTR = 0xC2000
DYNAMIC_SHAPE_COMPUTE_UNSUPPORTED = 0x21008

MIN_TENSOR_DIM = 1
MAX_TENSOR_DIM = 4
INT32_MAX = 2**31 - 1
ARCHES = tuple(sorted({chip.arch for chip in CHIPS} | {"DAV_3003", "DAV_3113"}))

Shaped = Tensor | Sequence[int]
DTypes = TypeVar("DTypes", bound=Collection[torch.dtype])


def _present(op: str, name: str, operand: Any) -> Any:
    if operand is None:
        raise OperandError(op, f"{name} must be given, got None", ERR_RUNTIME_NULLPTR)
    return operand


def _shape(op: str, name: str, operand: Shaped) -> list[int]:
    if isinstance(operand, Tensor):
        return list(operand.shape)
    return as_ints(op, f"each size of {name}", _present(op, name, operand))


def _shapes(op: str, name: str, operands: Sequence[Shaped]) -> list[list[int]]:
    return [_shape(op, f"{name}[{i}]", operand) for i, operand in enumerate(operands)]


def _check_all_equal(op: str, name: str, what: str, values: Sequence[object], code: int) -> None:
    for i, value in enumerate(values):
        if value != values[0]:
            problem = f"{name} must all have the same {what}, got {values[0]} at index 0 and {value} at index {i}"
            raise OperandError(op, problem, code)


def _padded(shapes: list[list[int]]) -> list[list[int]]:
    """With ones in front, so that all have as many dims as the longest."""
    rank = max([0, *map(len, shapes)])
    return [[1] * (rank - len(shape)) + shape for shape in shapes]


def broadcast_shape(*operands: Shaped, op: str = "broadcast_shape") -> tuple[int, ...]:
    """The shape that the operands broadcast to, as in torch.

    Args:
        *operands: Tensors, or shapes. A size of -1 is one that is not known yet.
        op: The caller's name, for the error.

    Returns:
        The shape, with as many dims as the longest operand.

    Example:
        >>> ao.checks.broadcast_shape([3, 1], [4])
        (3, 4)
    """
    shapes = _shapes(op, "operands", operands)
    result = []
    for axis, sizes in enumerate(zip(*_padded(shapes))):
        known = [size for size in sizes if size not in (1, -1)]
        if any(size != known[0] or size < 0 for size in known):
            problem = f"shapes {shapes} do not broadcast: the sizes on axis {axis} must be equal or 1, got {sizes}"
            raise OperandError(op, problem, ERR_PARAM_INVALID)
        result.append(known[0] if known else min(sizes))
    return tuple(result)


def broadcast_axes(first: Shaped, second: Shaped, *, op: str = "broadcast_axes") -> tuple[int, ...]:
    """The axes of the broadcast shape along which one of two operands is repeated.

    Args:
        first: A tensor, or a shape.
        second: A tensor, or a shape.
        op: The caller's name, for the error.

    Returns:
        The axes, in order and counted from the front.

    Example:
        >>> ao.checks.broadcast_axes([3, 1, 5], [4, 5])
        (0, 1)
    """
    broadcast_shape(first, second, op=op)
    pairs = zip(*_padded(_shapes(op, "operands", [first, second])))
    return tuple(axis for axis, (a, b) in enumerate(pairs) if a != b and 1 in (a, b))


def check_axis(axis: int, rank: int | Shaped, *, op: str = "check_axis", name: str = "axis") -> int:
    """Checks that an axis exists.

    Args:
        axis: The axis. A negative one counts from the end.
        rank: A number of dims, or the tensor or shape that has them.
        op: The caller's name, for the error.
        name: The argument's name, for the error.

    Returns:
        `axis`, counted from the front.

    Example:
        >>> ao.checks.check_axis(-1, 3)
        2
    """
    axis = as_int(op, name, axis)
    if isinstance(rank, (Tensor, Sequence)):
        count = len(_shape(op, "rank", rank))
    else:
        count = as_int(op, "rank", _present(op, "rank", rank))
    if not -count <= axis < count:
        allowed = f"it must be from {-count} to {count - 1}" if count else "a 0-d operand has no axis"
        raise OperandError(op, f"{name} is out of range: {allowed}, got {axis}", ERR_PARAM_INVALID)
    return axis % count


def check_rank(
    operand: Shaped,
    least: int = MIN_TENSOR_DIM,
    most: int = MAX_TENSOR_DIM,
    *,
    op: str = "check_rank",
    name: str = "operand",
) -> None:
    """Checks an operand's number of dims.

    Args:
        operand: A tensor, or a shape.
        least: The fewest dims allowed.
        most: The most dims allowed.
        op: The caller's name, for the error.
        name: The argument's name, for the error.

    Raises:
        OperandError: If it has fewer or more.

    Example:
        >>> ao.checks.check_rank([2, 3], 3, 4)
        Traceback (most recent call last):
        torch_ascend_ops.errors.OperandError: ...must have 3 to 4 dims, got 2...
    """
    shape = _shape(op, name, operand)
    if not least <= len(shape) <= most:
        allowed = least if least == most else f"{least} to {most}"
        problem = f"{name} must have {allowed} dims, got {len(shape)} (shape {shape})"
        raise OperandError(op, problem, ERR_PARAM_SHAPE_DIM_UNSUPPORTED)


def check_same_rank(operands: Sequence[Shaped], *, op: str = "check_same_rank", name: str = "operands") -> None:
    """Checks that the operands have equally many dims.

    Args:
        operands: Tensors, or shapes.
        op: The caller's name, for the error.
        name: The argument's name, for the error.

    Raises:
        OperandError: If they do not.

    Example:
        >>> ao.checks.check_same_rank([[2, 3], [6]])
        Traceback (most recent call last):
        torch_ascend_ops.errors.OperandError: ...got 2 at index 0 and 1 at index 1...
    """
    ranks = [len(shape) for shape in _shapes(op, name, operands)]
    _check_all_equal(op, name, "number of dims", ranks, ERR_PARAM_SHAPE_DIM_UNSUPPORTED)


def check_size(operand: Shaped, *, op: str = "check_size", name: str = "operand") -> None:
    """Checks that each size, and the number of elements, is at most INT32_MAX.

    Args:
        operand: A tensor, or a shape. A size of -1 is not known yet, and does not count.
        op: The caller's name, for the error.
        name: The argument's name, for the error.

    Raises:
        OperandError: If one is larger.

    Example:
        >>> ao.checks.check_size([2**16, 2**15])
        Traceback (most recent call last):
        torch_ascend_ops.errors.OperandError: ...at most 2147483647...
    """
    shape = _shape(op, name, operand)
    known = [size for size in shape if size >= 0]
    if max([*known, math.prod(known)]) > INT32_MAX:
        problem = f"{name} must have sizes and an element count of at most {INT32_MAX}, got shape {shape}"
        raise OperandError(op, problem, ERR_PARAM_INVALID)


def check_same_shape(operands: Sequence[Shaped], *, op: str = "check_same_shape", name: str = "operands") -> None:
    """Checks that the operands have one shape.

    Args:
        operands: Tensors, or shapes.
        op: The caller's name, for the error.
        name: The argument's name, for the error.

    Raises:
        OperandError: If they do not.

    Example:
        >>> ao.checks.check_same_shape([[2, 3], [3, 2]])
        Traceback (most recent call last):
        torch_ascend_ops.errors.OperandError: ...the same shape...
    """
    _check_all_equal(op, name, "shape", _shapes(op, name, operands), ERR_PARAM_INVALID)


def check_broadcastable(operands: Sequence[Shaped], *, op: str = "check_broadcastable", name: str = "operands") -> None:
    """Checks that the operands have equally many dims, and that on each axis their sizes are equal or 1.

    Args:
        operands: Tensors, or shapes.
        op: The caller's name, for the error.
        name: The argument's name, for the error.

    Raises:
        OperandError: If not.

    Example:
        >>> ao.checks.check_broadcastable([[2, 3], [2, 4]])
        Traceback (most recent call last):
        torch_ascend_ops.errors.OperandError: ...the sizes on axis 1 must be equal or 1...
    """
    shapes = _shapes(op, name, operands)
    _check_all_equal(op, name, "number of dims", [len(shape) for shape in shapes], ERR_PARAM_INVALID)
    broadcast_shape(*shapes, op=op)


def check_static_shape(
    operand: Shaped, *, allow_empty: bool = False, op: str = "check_static_shape", name: str = "operand"
) -> None:
    """Checks that every size is known: neither negative nor symbolic.

    Args:
        operand: A tensor, or a shape.
        allow_empty: Whether a size may be 0. pypto computes on no empty tensor.
        op: The caller's name, for the error.
        name: The argument's name, for the error.

    Raises:
        OperandError: For the first size that is not known, or is 0.

    Example:
        >>> ao.checks.check_static_shape([2, -1])
        Traceback (most recent call last):
        torch_ascend_ops.errors.OperandError: ...got -1 on axis 1...
    """
    least = 0 if allow_empty else 1
    for axis, size in enumerate(_shape(op, name, operand)):
        if is_symbolic(size) or size < least:
            found = "a symbolic one" if is_symbolic(size) else size
            problem = f"{name} must have static sizes of at least {least}, got {found} on axis {axis}"
            raise OperandError(op, problem, DYNAMIC_SHAPE_COMPUTE_UNSUPPORTED)


def _dtype(op: str, name: str, operand: Any) -> torch.dtype:
    if isinstance(operand, torch.dtype):
        return operand
    if isinstance(_present(op, name, operand), Tensor):
        return operand.dtype
    of_numpy_value = getattr(torch, str(getattr(operand, "dtype", "")), None)
    if not isinstance(of_numpy_value, torch.dtype):
        raise OperandError(op, f"{name} must be a torch.dtype or have one, got {shown(operand)}", ERR_PARAM_INVALID)
    return of_numpy_value


def check_dtype(
    operand: Tensor | torch.dtype, supported: Collection[torch.dtype], *, op: str = "check_dtype", name: str = "operand"
) -> None:
    """Checks an operand's dtype.

    Args:
        operand: A tensor, a NumPy value or a dtype.
        supported: The dtypes allowed.
        op: The caller's name, for the error.
        name: The argument's name, for the error.

    Raises:
        OperandError: If it has another.

    Example:
        >>> ao.checks.check_dtype(torch.int8, [torch.float32])
        Traceback (most recent call last):
        torch_ascend_ops.errors.OperandError: ...supported: float32...
    """
    dtype = _dtype(op, name, operand)
    if dtype not in supported:
        allowed = ", ".join(sorted(str(each).removeprefix("torch.") for each in supported)) or "none"
        problem = f"{name} has the unsupported dtype {dtype}; supported: {allowed}"
        raise OperandError(op, problem, ERR_PARAM_DTYPE_UNSUPPORTED)


def _python_type(dtype: torch.dtype) -> type:
    if dtype.is_complex:
        return complex
    if dtype.is_floating_point:
        return float
    return bool if dtype == torch.bool else int


def check_same_dtype(operands: Sequence[Any], *, op: str = "check_same_dtype", name: str = "operands") -> None:
    """Checks that the operands have one dtype, with no promotion.

    Args:
        operands: Tensors, dtypes and scalars. A Python number agrees with any dtype of its kind.
        op: The caller's name, for the error.
        name: The argument's name, for the error.

    Raises:
        OperandError: If they do not.

    Example:
        >>> ao.checks.check_same_dtype([torch.float16, 0.5])
        >>> ao.checks.check_same_dtype([torch.float16, 1])
        Traceback (most recent call last):
        torch_ascend_ops.errors.OperandError: ...got torch.float16 at index 0 and int at index 1...
    """
    numbers = (bool, int, float, complex)
    typed = {i: _dtype(op, f"{name}[{i}]", each) for i, each in enumerate(operands) if type(each) not in numbers}
    # A Python number stands for the first dtype if it is of that kind, and else for its own type.
    kinds = {_python_type(dtype): dtype for dtype in list(typed.values())[:1]}
    dtypes = [typed[i] if i in typed else kinds.get(type(each), type(each).__name__) for i, each in enumerate(operands)]
    _check_all_equal(op, name, "dtype", dtypes, ERR_PARAM_DTYPE_UNSUPPORTED)


def _format(op: str, name: str, operand: Tensor | str | int) -> str:
    if isinstance(operand, Tensor):
        return format_of(operand)
    if isinstance(operand, str):
        aliases = {"NZ": "FRACTAL_NZ"} | dict.fromkeys(("NCHW", "NHWC", "NCDHW", "NCL"), "ND")
        return aliases.get(operand.upper(), operand.upper())
    return format_name(as_int(op, name, _present(op, name, operand)))


def check_same_format(
    operands: Sequence[Tensor | str | int], *, op: str = "check_same_format", name: str = "operands"
) -> None:
    """Checks that the operands have one memory format. All ordinary strided memory counts as ND.

    Args:
        operands: Tensors, format names and aclFormat numbers.
        op: The caller's name, for the error.
        name: The argument's name, for the error.

    Raises:
        OperandError: If they do not.

    Example:
        >>> ao.checks.check_same_format([torch.ones(2), "NZ"])
        Traceback (most recent call last):
        torch_ascend_ops.errors.OperandError: ...got ND at index 0 and FRACTAL_NZ at index 1...
    """
    formats = [_format(op, f"{name}[{i}]", operand) for i, operand in enumerate(operands)]
    _check_all_equal(op, name, "format", formats, ERR_PARAM_INVALID)


def _arch(op: str, arch: str | None) -> str:
    name = target_chip().arch if arch is None else str(arch).strip().upper()
    if name not in ARCHES:
        raise OperandError(op, f"unknown architecture {arch!r}; the known ones are {', '.join(ARCHES)}")
    return name


def check_arch(supported: Collection[str], *, arch: str | None = None, op: str = "check_arch") -> None:
    """Checks that an architecture is supported.

    Args:
        supported: Names from ARCHES. An empty collection allows all.
        arch: One of ARCHES, in any letter case. By default, that of the current `target`.
        op: The caller's name, for the error.

    Raises:
        OperandError: If it is not.

    Example:
        >>> ao.checks.check_arch(["DAV_3510"], arch="DAV_2201")
        Traceback (most recent call last):
        torch_ascend_ops.errors.OperandError: ...must be one of DAV_3510, got DAV_2201...
    """
    allowed = [_arch(op, each) for each in ([supported] if isinstance(supported, str) else supported)]
    current = _arch(op, arch)
    if allowed and current not in allowed:
        raise OperandError(op, f"the architecture must be one of {', '.join(allowed)}, got {current}")


def dtypes_for_arch(a2a3: DTypes, a5: DTypes, *, older: DTypes | None = None, arch: str | None = None) -> DTypes:
    """Chooses the dtypes that an architecture supports.

    Args:
        a2a3: Those of the A2 and the A3.
        a5: Those of the 950 and later chips.
        older: Those of chips before the A2. By default, `a2a3`.
        arch: One of ARCHES, in any letter case. By default, that of the current `target`.

    Returns:
        One of the three collections.

    Example:
        >>> ao.checks.dtypes_for_arch([torch.float16], [torch.bfloat16], arch="DAV_2201")
        [torch.float16]
    """
    current = _arch("dtypes_for_arch", arch)
    if current in A5_ARCHES:
        return a5
    return a2a3 if current == A2_ARCH or older is None else older


def check_binary_operands(first: Shaped, second: Shaped, *, op: str = "check_binary_operands") -> None:
    """pypto's checks of an elementwise op's two operands, in its order: ranks, sizes, broadcasting and formats.

    Args:
        first: A tensor, or a shape.
        second: A tensor, or a shape.
        op: The caller's name, for the error.

    Raises:
        OperandError: For the first check that fails. Dtypes are not checked.

    Example:
        >>> ao.checks.check_binary_operands([2, 3], [3])
        Traceback (most recent call last):
        torch_ascend_ops.errors.OperandError: ...the same number of dims...
    """
    check_rank(first, op=op, name="first")
    check_size(first, op=op, name="first")
    check_size(second, op=op, name="second")
    check_same_rank([first, second], op=op)
    check_broadcastable([first, second], op=op)
    check_same_format([each if isinstance(each, Tensor) else "ND" for each in (first, second)], op=op)
