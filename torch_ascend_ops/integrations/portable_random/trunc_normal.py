"""`nn.init.trunc_normal_` as one op, which `fills` serves from one seed.

torch's own differs between its versions. A recent one redraws until no value is out of bounds, so the number of
seeds that it took would depend on the values, and on a DTensor on the rank.
"""

from contextlib import ExitStack

import torch
from torch import Tensor

from ...core import _torch
from ...core.library import returns_nothing
from . import data_loading

# Apart from `torch.ops.ascend`, whose ops keep no state. As an op it is seen by tracers, fake tensors and DTensors.
_LIBRARY = torch.library.Library("ascend_portable", "DEF")
_LIBRARY.define(
    "trunc_normal_(Tensor(a!) self, float mean, float std, float a, float b, *, Generator? generator=None) -> ()",
    tags=(torch.Tag.nondeterministic_seeded,),
)
TRUNC_NORMAL = torch.ops.ascend_portable.trunc_normal_.default


def _run_torchs(
    x: Tensor, mean: float, std: float, a: float, b: float, generator: torch.Generator | None = None
) -> None:
    """For a trace that is run with the mode off."""
    torch.nn.init.trunc_normal_(x, mean, std, a, b, generator)


_LIBRARY.impl(TRUNC_NORMAL, _run_torchs, "CompositeExplicitAutograd")
_LIBRARY.impl(TRUNC_NORMAL, returns_nothing, "Meta")


def install(undo: ExitStack) -> None:
    def initialise(
        x: Tensor, mean: float, std: float, a: float, b: float, generator: torch.Generator | None = None
    ) -> Tensor:
        # vmap has no rule for the op, and can follow only the older torch's steps.
        if data_loading.is_worker() or _torch.may_be_transformed():
            return torchs_own(x, mean, std, a, b, generator)
        with torch.no_grad():
            TRUNC_NORMAL(x, float(mean), float(std), float(a), float(b), generator=generator)
        return x

    torchs_own = undo.enter_context(_torch.trunc_normal_hook(initialise))
