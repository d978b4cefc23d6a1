"""Describes this machine, checks every function on every route that it has, and times them."""

import platform
import sys
import textwrap
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .. import __version__, _cpu
from ..core.chips import target_chip
from ..errors import RouteWarning
from ..routes.ascend import cann
from ..routes.choice import backend, candidates, proved_fault, route_for
from ..routes.jobs import Job
from .cases import CASES, TIMED_SHAPE
from .checks import OP, Report, check
from .timing import measure


def _devices() -> list[torch.device]:
    devices = [torch.device("cpu")]
    for kind in ("npu", "cuda", "xpu", "mps"):
        module = getattr(torch, kind, None)
        if module is not None and module.is_available():
            devices += [torch.device(kind, index) for index in range(module.device_count())]
    return devices


def _or_error(describe: Callable[[], Any]) -> Any:
    try:
        return describe()
    except RuntimeError as error:
        return {"error": str(error)}


def _route(job: Job, device: torch.device) -> Report:
    chosen = route_for(OP, job, device)
    faults = {route.name: proved_fault(OP, route, job, device) for route in candidates(OP, job, device)}
    refused = {name: fault for name, fault in faults.items() if fault}
    return {"through": chosen.name, "syncs": chosen.syncs, "capturable": chosen.capturable, "refused": refused}


def _npu(device: torch.device) -> Report:
    torch.get_device_module("npu").init()
    routes = (route for info in CASES for job in info.jobs for route in candidates(OP, job, device))
    names = [*(route.name for route in routes), *(info.operator or "" for info in CASES)]
    symbols = {name: cann.library_of(name) for name in names if name.startswith("aclnn")}
    libraries = [*cann.operators().libraries(), *cann.runtime().libraries()]
    return {
        "chip": _or_error(lambda: {"name": cann.device_name(OP), "family": cann.chip(OP).family}),
        "libraries": {each.name: "open" if each.is_open else each.error or "not needed" for each in libraries},
        "symbols": symbols,
    }


def examine(timed: bool = True) -> Report:
    devices = _devices()
    first_of_a_kind = [device for device in devices if not device.index]
    npu = next((_or_error(lambda: _npu(device)) for device in devices if device.type == "npu"), None)  # noqa: B023
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RouteWarning)  # the report says the same
        routes = {
            str(device): {str(job): _route(job, device) for info in CASES for job in info.jobs}
            for device in first_of_a_kind
        }
        checks = [result for device in devices for result in check(device, device in first_of_a_kind)]
        timings = [row for device in first_of_a_kind for row in measure(device)] if timed else []
    return {
        "versions": {
            "torch_ascend_ops": __version__,
            "torch": torch.__version__,
            **{name: getattr(sys.modules.get(name), "__version__", None) for name in ("torch_npu", "triton")},
            "python": platform.python_version(),
            "platform": platform.platform(),
        },
        "cpu_kernel": _cpu.current_kernels().name,
        "backend": backend(),
        "target": target_chip().family,
        "npu": npu,
        "routes": routes,
        "checks": checks,
        "timings": timings,
        "ok": all(result["ok"] for result in checks),
    }


def _lines(section: Report, indent: str) -> Iterator[str]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield f"{indent}{name}:"
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{name}: {'not found' if value is None else value}"


def as_text(report: Report) -> str:
    lines = list(_lines({name: report[name] for name in ("versions", "cpu_kernel", "backend", "target", "npu")}, ""))
    lines.append("routes:")
    for device, routes in report["routes"].items():
        jobs_by_text: dict[str, list[str]] = {}
        for job, route in routes.items():
            limits = "" if device == "cpu" else f" (syncs: {route['syncs']}; in a graph: {route['capturable']})"
            refusals = "".join(f"; not {name}: {fault}" for name, fault in route["refused"].items())
            jobs_by_text.setdefault(route["through"] + limits + refusals, []).append(job)
        for text, jobs in jobs_by_text.items():
            served = "everything" if len(jobs) == len(routes) else "; ".join(jobs)
            lines += [
                f"  {device:<6} {text}",
                textwrap.fill(served, 120, initial_indent=" " * 11, subsequent_indent=" " * 11),
            ]
    lines.append("checks:")
    for row in report["checks"]:
        verdict, detail = "ok" if row["ok"] else "FAILED", row["error"] or f"largest difference {row['max_ulps']} ulps"
        lines.append(f"  {row['device']:<6} {row['check']:<37} {row['route']:<32} {verdict:<7} {detail}")
    if report["timings"]:
        lines.append(f"microseconds for {' x '.join(map(str, TIMED_SHAPE))} float32, ours and torch's own:")
    for row in report["timings"]:
        lines.append(
            f"  {row['device']:<6} {row['function']:<32} {row['route']:<32} {row['ours_us']:>10} {row['torch_us']:>10}"
        )
    return "\n".join([*lines, "All checks passed." if report["ok"] else "Some checks FAILED."])
