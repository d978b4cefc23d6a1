"""The private names of torch's and torch_npu's that a kernel needs only while it is traced."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def is_being_compiled(tensor: Tensor) -> bool:
    """False for a meta tensor, under torch.export, and under a FakeTensorMode of the user's: nothing runs next."""
    shapes = getattr(getattr(tensor, "fake_mode", None), "shape_env", None)
    return shapes is not None and not torch.compiler.is_exporting()


def _run_within(write: Callable[..., Any], mode: Any, *arguments: Any, **keywords: Any) -> Any:
    with mode:
        return write(*arguments, **keywords)


def let_npugraphs_capture_writes() -> None:
    """A compiled graph wraps each custom op that writes into an argument in one of torch's higher-order operators.

    The backend `npugraphs` captures under a dispatch mode that refuses those. This gives the mode the rule that it
    lacks: unwrap the op, and show it to the mode like any other.
    """
    mode = getattr(sys.modules.get("torch_npu.npu.graphs"), "_GraphDispatchMode", None)
    wrappers = sys.modules.get("torch._higher_order_ops.auto_functionalize")
    if mode is None or wrappers is None or getattr(mode, "supports_higher_order_operators", False):
        return
    for name in ("auto_functionalized", "auto_functionalized_v2"):
        wrapper, write = getattr(wrappers, name, None), getattr(wrappers, f"{name}_dense", None)
        if wrapper is not None and write is not None and mode not in wrapper.python_key_table:
            wrapper.py_impl(mode)(functools.partial(_run_within, write))
