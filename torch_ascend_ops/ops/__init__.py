"""One module for each op. `OPS` drives `doctor`, the parity tests and the docs' table of dtypes."""

from . import any, exponential, fold_in, stack

OPS = (exponential.INFO, stack.INFO, any.INFO, fold_in.INFO)
