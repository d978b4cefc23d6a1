"""Each function on each route, timed beside the device's own op."""

import time
from collections.abc import Iterator

import torch

from ..routes.choice import preferring
from .cases import CASES, TIMED_SHAPE, Call
from .checks import Report, route_name, working_routes

_SECONDS, _MOST_CALLS = 0.05, 20


def _microseconds(call: Call, device: torch.device) -> float | str:
    """The best of a few calls, each waited for, or the error."""
    times: list[float] = []
    try:
        # The first may compile.
        while len(times) < 2 or (sum(times[1:]) < _SECONDS and len(times) < _MOST_CALLS):
            start = time.perf_counter()
            call()
            torch.get_device_module(device).synchronize(*([] if device.type == "mps" else [device]))
            times.append(time.perf_counter() - start)
    except RuntimeError as error:
        return str(error)
    return round(min(times[1:]) * 1e6, 1)


def measure(device: torch.device) -> Iterator[Report]:
    x = torch.rand(TIMED_SHAPE, generator=torch.Generator().manual_seed(0)).clamp_(min=1e-6)
    rows = []
    for info in CASES:
        ours, own = info.timed(x.to(device, copy=True))
        for route in working_routes(info, device):
            with preferring(route):
                took = _microseconds(ours, device)
            name = route_name(info, route, device)
            rows.append(({"device": str(device), "function": info.name, "route": name, "ours_us": took}, own))
    # Last, because on some chips one op that fails makes torch_npu drop those after it.
    theirs = {own: _microseconds(own, device) for own in dict.fromkeys(own for _, own in rows)}
    return (row | {"torch_us": theirs[own]} for row, own in rows)
