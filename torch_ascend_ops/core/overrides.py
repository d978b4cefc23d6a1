"""A setting with a default from the environment, which a `with` block overrides in its own thread."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

import torch

from . import _torch

Value = TypeVar("Value")


class Override(Generic[Value]):
    def __init__(self, variable: str, default: str, parse: Callable[[str, str], Value]) -> None:
        """`parse(source, text)` gives the value, or raises an error that names `source`."""
        self._variable = variable
        self._parse = parse
        self._default = parse(variable, os.environ.get(variable) or default)
        # Not a global: torch.compile would trace a global's changes away, and the kernels would never see them.
        self._override: ContextVar[Value | None] = ContextVar(variable, default=None)
        self._for_dynamo = threading.local()  # torch.compile can read a thread-local, and guard on it
        # The value in every thread, which is quick to read. None once any thread has overridden it.
        self.fixed: Value | None = self._default

    def get(self) -> Value:
        """The value in this thread, or in the one that started this backward pass."""
        if torch.compiler.is_dynamo_compiling():
            value = getattr(self._for_dynamo, "value", None)
        elif self.fixed is None:
            value = self._override.get() or _torch.left_for_backward(self._variable)
        else:
            return self._default
        return value or self._default

    def override(self, source: str, text: str) -> AbstractContextManager[None]:
        return self.holding(self._parse(source, text))

    @contextmanager
    def holding(self, value: Value) -> Iterator[None]:
        token = self._override.set(value)
        self.fixed = None
        self._publish()
        try:
            yield
        finally:
            self._override.reset(token)
            self._publish()

    def _publish(self) -> None:
        """Copies the override to where torch.compile and autograd's threads can see it."""
        self._for_dynamo.value = self._override.get()
        _torch.leave_for_backward(self._variable, self._override.get())
