"""The private names of torch's and torch_npu's that are needed only while a call is traced."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._torch import constant_when_compiled

# torch_npu's backends replay a captured graph with the old value of a number that has changed. Each does so for these.
_STALE_TYPES = {"npugraph_ex": ("float",), "npugraphs": ("float", "int")}


@constant_when_compiled
def _would_go_stale(type_name: str) -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    backend = InstructionTranslator.current_tx().output.compiler_fn
    return type_name in _STALE_TYPES.get(getattr(backend, "compiler_name", ""), ())


def pin_if_it_would_go_stale(number: Any) -> Any:
    """Only under dynamo. A pinned number is a constant of the graph, so that a new value compiles anew."""
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    return guard_scalar(number) if _would_go_stale("float" if isinstance(number, float) else "int") else number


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
