"""The choice between the native kernels and the torch implementation."""

from contextlib import AbstractContextManager

from ..errors import InvalidArgumentError
from ..settings import Setting


def _parse_is_native(source: str, name: str) -> bool:
    backend = str(name).strip().lower()
    if backend not in ("native", "torch"):
        raise InvalidArgumentError(source, f"the backend must be 'native' or 'torch', got {name!r}")
    return backend == "native"


_native = Setting("TORCH_ASCEND_OPS_BACKEND", "native", _parse_is_native)
is_native = _native.get


def use_backend(name: str) -> AbstractContextManager[None]:
    """Within the block, ops run on the "native" kernels (C++ or CANN), or on the "torch" implementation."""
    return _native.override("use_backend", name)
