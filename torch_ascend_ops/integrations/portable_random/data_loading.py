"""The draws of `torch.utils.data`, which stay torch's.

They are the same on every machine already. A seeded split must not change when the mode is turned on, and a worker
must draw the same numbers whether it was forked, with our kernels, or spawned, without them.
"""

import inspect

from torch.utils.data import get_worker_info

# The functions with which splits, samplers and loaders draw.
_FUNCTIONS = frozenset(("randperm", "randint", "random_", "multinomial"))
# The families of ops that those call. torch's multinomial draws an exponential.
FAMILIES = ("randperm", "randint", "random", "multinomial", "exponential")


def is_worker() -> bool:
    return get_worker_info() is not None


def is_caller() -> bool:
    """Whether the draw under way is one of torch.utils.data's own, and not one of a dataset that it has called.

    Modes and wrappers may stand between it and us, so this finds its nearest function, and asks whether that draws.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__", "").startswith("torch.utils.data."):
            return not _FUNCTIONS.isdisjoint(frame.f_code.co_names)
        frame = frame.f_back
    return False
