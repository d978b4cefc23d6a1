"""A setting with a default from the environment, which a `with` block overrides in its own thread."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

Value = TypeVar("Value")


class Setting(Generic[Value]):
    def __init__(self, variable: str, default: str, parse: Callable[[str, str], Value]) -> None:
        """`parse(source, text)` gives the value, or raises an error that names `source`."""
        self._parse = parse
        initial = parse(variable, os.environ.get(variable) or default)
        # Not a global: torch.compile would trace a global's changes away, and the kernels would never see them.
        self._value = ContextVar(variable, default=initial)
        self.get: Callable[[], Value] = self._value.get

    def override(self, source: str, text: str) -> AbstractContextManager[None]:
        return self._holding(self._parse(source, text))

    @contextmanager
    def _holding(self, value: Value) -> Iterator[None]:
        token = self._value.set(value)
        try:
            yield
        finally:
            self._value.reset(token)
