"""Finds CANN, its operators and its chip, on first use."""

import functools
from collections.abc import Callable

from ... import _aclnn
from ...core.chips import KNOWN_CHIPS, Chip, find_chip
from ...errors import AscendError, MissingLibraryError, MissingSymbolError, UnsupportedChipError
from .cann_paths import operator_libraries

_WAY_OUT = 'or compute without CANN\'s kernels under use_backend("torch")'


@functools.cache
def operators() -> _aclnn.Loader:
    return _aclnn.Loader(operator_libraries())


@functools.cache
def runtime() -> _aclnn.Loader:
    return _aclnn.Loader(["libascendcl.so"])


def _not_found(op: str, symbol: str) -> AscendError:
    loader = runtime() if symbol in ("aclrtGetSocName", "aclGetRecentErrMsg") else operators()
    opened = [library.name for library in loader.libraries() if library.is_open]
    failed = "; ".join(library.error for library in loader.libraries() if library.error)
    if not opened:
        return MissingLibraryError(
            op,
            f"no library of CANN could be opened ({failed}). Install CANN's toolkit and the operator package for "
            "this chip, and source its set_env.sh so that LD_LIBRARY_PATH and ASCEND_HOME_PATH are set",
        )
    return MissingSymbolError(
        op,
        f"this CANN lacks the symbol {symbol}. Looked in {', '.join(opened)}"
        + (f"; could not open the rest ({failed})" if failed else "")
        + f". Upgrade CANN's operator package, or name one that has it in ASCEND_CUSTOM_OPP_PATH, {_WAY_OUT}",
    )


@functools.cache
def library_of(operator: str) -> str | None:
    """The file that holds both phases of an aclnn operator."""
    return operators().file_of([f"{operator}GetWorkspaceSize", operator])


@functools.cache
def entry_point(op: str, operator: str) -> Callable[..., None]:
    try:
        return getattr(_aclnn, operator)(operators(), runtime())
    except _aclnn.MissingSymbol as missing:
        raise _not_found(op, str(missing)) from None


def device_name(op: str) -> str:
    try:
        return _aclnn.soc_name(runtime())
    except _aclnn.MissingSymbol as missing:
        raise _not_found(op, str(missing)) from None


@functools.cache
def chip(op: str) -> Chip:
    name = device_name(op)
    found = find_chip(name)
    if found is None:
        raise UnsupportedChipError(
            op,
            f"unsupported chip: aclrtGetSocName gives {name!r}, and the known ones are {KNOWN_CHIPS}. "
            f"Upgrade torch_ascend_ops, {_WAY_OUT}",
        )
    return found
