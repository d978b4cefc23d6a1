"""PyTorch ops that give the same random numbers on an Ascend NPU and on any CPU.

Importing the package registers the ops in `torch.ops.ascend`. It touches no driver.
"""

from . import checks
from .backends.choice import use_backend
from .chips import target
from .errors import (
    AclnnCallError,
    AscendError,
    GraphCaptureError,
    InvalidArgumentError,
    MissingLibraryError,
    MissingSymbolError,
    OperandError,
    UnsupportedChipError,
)
from .ops.any import any as any
from .ops.exponential import stateless_exponential, stateless_exponential_
from .ops.fold_in import fold_in
from .ops.stack import stack
from .sampling.gumbel import gumbel_softmax
from .sampling.multinomial import multinomial
from .sampling.processor import SeededSampler
from .sampling.tokens import sample_from_logits, sample_from_probs
from .stream import offset_increment

__version__ = "0.1.0"

# `any` is public too. It is left out so that `import *` does not hide the builtin.
__all__ = [
    "AclnnCallError",
    "AscendError",
    "GraphCaptureError",
    "InvalidArgumentError",
    "MissingLibraryError",
    "MissingSymbolError",
    "OperandError",
    "SeededSampler",
    "UnsupportedChipError",
    "checks",
    "fold_in",
    "gumbel_softmax",
    "multinomial",
    "offset_increment",
    "sample_from_logits",
    "sample_from_probs",
    "stack",
    "stateless_exponential",
    "stateless_exponential_",
    "target",
    "use_backend",
]
