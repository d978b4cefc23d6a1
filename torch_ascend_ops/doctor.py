"""Describes this machine, and checks that each of its devices gives the known answers."""

import json
import platform
import sys
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any

import torch
from torch import Tensor

from . import __version__, fold_in, sample_from_probs, stateless_exponential, target, use_backend
from .backends import cann, cpu
from .backends.choice import is_native
from .chips import target_chip
from .ops import OPS
from .ops.info import OpInfo

Report = dict[str, Any]
# A result, and what it should be.
Pairs = Iterator[tuple[Tensor, Tensor]]

# A device's own logarithm may differ from the correctly rounded one in the last bits.
DEVICE_ULPS = {torch.float32: 4, torch.float16: 1, torch.bfloat16: 1}
_LARGEST_KNOWN_ANSWER = 2_000_000  # elements; the others need gigabytes


def ulps_apart(got: Tensor, want: Tensor) -> int | None:
    """The largest difference in units of the last place. None if the two cannot be compared."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return None
    if got.is_floating_point():
        bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[got.itemsize]
        got, want = got.view(bits), want.view(bits)
    unequal = got != want
    return max((abs(a - b) for a, b in zip(got[unequal].tolist(), want[unequal].tolist())), default=0)


def _vectors(name: str) -> list[dict[str, Any]]:
    return json.loads(resources.files("torch_ascend_ops").joinpath("vectors.json").read_bytes())[name]


def _known_noise(device: torch.device) -> Pairs:
    for case in _vectors("exponential"):
        if case["numel"] <= _LARGEST_KNOWN_ANSWER:
            dtype = getattr(torch, case["dtype"])
            noise = stateless_exponential(
                case["numel"], case["seed"], case["offset"], case["lambd"], dtype=dtype, device=device
            )
            yield noise.cpu()[list(map(int, case["values"]))], torch.tensor(list(case["values"].values()), dtype=dtype)


def _known_seeds_and_tokens(device: torch.device) -> Pairs:
    for case in _vectors("fold_in"):
        folded = fold_in(case["seed"], *(torch.tensor([each]).to(device) for each in case["ids"]))
        yield folded.cpu(), torch.tensor([case["result"]], dtype=torch.uint64).view(torch.int64)
    probs = torch.tensor([[0.1, 0.2, 0.3, 0.4]] * 8).to(device)
    yield sample_from_probs(probs, range(8), 0).cpu(), torch.tensor([3, 2, 1, 0, 1, 2, 1, 2])


def _parity(info: OpInfo, device: torch.device) -> Pairs:
    for there, here in zip(info.samples(device), info.samples(torch.device("cpu"))):
        with use_backend("torch"), target("950"):
            want = info.op(*here)
        yield info.op(*there).cpu(), want


def _run_check(device: torch.device, name: str, pairs: Pairs, draws_noise: bool) -> Report:
    result: Report = {"device": str(device), "check": name, "ok": True, "max_ulps": 0, "error": None}
    try:
        for got, want in pairs:
            ulps = ulps_apart(got, want)
            if ulps is None:
                return result | {"ok": False, "error": f"got {got.dtype} {got.shape}, not {want.dtype} {want.shape}"}
            result["max_ulps"] = max(result["max_ulps"], ulps)
            result["ok"] &= ulps <= (DEVICE_ULPS[want.dtype] if draws_noise and device.type != "cpu" else 0)
    except RuntimeError as error:
        return result | {"ok": False, "error": str(error)}
    return result


def _checks(device: torch.device) -> Iterator[Report]:
    yield _run_check(device, "known noise", _known_noise(device), True)
    yield _run_check(device, "known seeds and tokens", _known_seeds_and_tokens(device), False)
    for info in OPS:
        yield _run_check(device, f"{info.name} parity", _parity(info, device), info.draws_noise)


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


def _npu() -> Report:
    torch.get_device_module("npu").init()
    symbols = {operator: cann.library_of(operator) for info in OPS for operator in info.operators}
    libraries = [*cann.operators().libraries(), *cann.runtime().libraries()]
    return {
        "chip": _or_error(lambda: {"name": cann.device_name("doctor"), "family": cann.chip("doctor").family}),
        "libraries": {each.name: "open" if each.is_open else each.error or "not needed" for each in libraries},
        "symbols": symbols,
        "routes": {info.name: _or_error(info.route) for info in OPS},
    }


def examine() -> Report:
    devices = _devices()
    checks = [check for device in devices for check in _checks(device)]
    return {
        "versions": {
            "torch_ascend_ops": __version__,
            "torch": torch.__version__,
            "torch_npu": getattr(sys.modules.get("torch_npu"), "__version__", None),
            "python": platform.python_version(),
            "platform": platform.platform(),
        },
        "cpu_kernel": cpu.kernels.name,
        "backend": "native" if is_native() else "torch",
        "target": target_chip().family,
        "npu": _or_error(_npu) if any(device.type == "npu" for device in devices) else None,
        "checks": checks,
        "ok": all(check["ok"] for check in checks),
    }


def _lines(section: Report, indent: str) -> Iterator[str]:
    for name, value in section.items():
        if isinstance(value, dict):
            yield f"{indent}{name}:"
            yield from _lines(value, indent + "  ")
        else:
            yield f"{indent}{name}: {'not found' if value is None else value}"


def as_text(report: Report) -> str:
    lines = list(_lines({name: value for name, value in report.items() if name not in ("checks", "ok")}, ""))
    lines.append("checks:")
    for check in report["checks"]:
        detail = check["error"] or f"largest difference {check['max_ulps']} ulps"
        lines.append(f"  {check['device']:<6} {check['check']:<30} {'ok' if check['ok'] else 'FAILED':<7} {detail}")
    return "\n".join([*lines, "All checks passed." if report["ok"] else "Some checks FAILED."])
