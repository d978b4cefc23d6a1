"""The one place that chooses a route."""

import functools
import threading
import warnings
from collections.abc import Hashable, Iterator
from contextlib import AbstractContextManager

import torch

from ..core.chips import A2_ARCH, A5_ARCHES
from ..core.overrides import Override
from ..core.transfers import CPU, is_npu, refuse_capture
from ..definition.distributions import UNIFORM
from ..errors import AscendError, InvalidArgumentError, RouteWarning
from .ascend import cann, torch_ops
from .ascend.a2 import A2Fill
from .ascend.a5 import DeviceKeyFill, HostKeyFill
from .ascend.sampler import NpuSampler
from .ascend.uniform import CannUniform
from .base import Route
from .cpu import NativeCpu
from .host import Host
from .jobs import Job, Kind
from .plain import PlainTorch
from .proof import fault_of
from .triton.route import Triton, is_installed_for

BACKENDS = ("native", "no_triton", "torch")


def _parse_backend(source: str, name: str) -> str | Route:
    backend = str(name).strip().lower().replace("-", "_")
    if backend not in BACKENDS:
        raise InvalidArgumentError(source, f"the backend must be 'native', 'no_triton' or 'torch', got {name!r}")
    return BACKENDS[BACKENDS.index(backend)]  # that very object, which C++ looks for


# `doctor` also sets it to a route, which then comes first wherever it serves.
_backend = Override("TORCH_ASCEND_OPS_BACKEND", "native", _parse_backend)


fixed_backend = functools.partial(getattr, _backend, "fixed")


def preferring(route: Route | None) -> AbstractContextManager[None]:
    return _backend.holding(route or _backend.get())


def use_backend(name: str) -> AbstractContextManager[None]:
    """Within the block, ops use every "native" kernel, all but Triton's ("no_triton"), or only "torch" ops."""
    return _backend.override("use_backend", name)


def backend() -> str:
    chosen = _backend.get()
    return chosen if isinstance(chosen, str) else "native"


def is_native() -> bool:
    return _backend.get() != "torch"


def launches_aclnn(tensor: torch.Tensor) -> bool:
    """For stack and any, which are one aclnn operator on every chip, and torch's own op anywhere else."""
    return not tensor.is_cpu and is_npu(tensor.device) and is_native()


_chosen: dict[tuple[Job, torch.device, str | Route, bool], Route] = {}
_faults: dict[tuple[Route, Job, torch.device], str | None] = {}
_warned: set[str] = set()
_choosing = threading.RLock()
_revision = 0  # counts the times that choices were withdrawn


def choice_state(device: torch.device) -> Hashable:
    """While this stays the same, `route_for` gives the same route for the same job. Read it before `route_for`."""
    return _revision, _backend.fixed or _backend.get(), is_npu(device) and torch_ops.compiles_ops()


def forget_choices() -> None:
    """For tests: every route is unproved again, and every warning unsaid, as in a new process."""
    global _revision
    with _choosing:
        _chosen.clear()
        _faults.clear()
        _warned.clear()
        _revision += 1


def route_for(op: str, job: Job, device: torch.device) -> Route:
    """The best route that gives the CPU's answers on `device`. The first call proves it."""
    key = job, device, _backend.get(), is_npu(device) and torch_ops.compiles_ops()
    if (route := _chosen.get(key)) is None:
        with _choosing:
            route = _chosen[key] = _choose(op, job, device)
    return route


NATIVE_CPU, PLAIN_TORCH, HOST = NativeCpu(route_for), PlainTorch(route_for), Host(route_for)
_A2_FILL, _DEVICE_KEY_FILL, _HOST_KEY_FILL = A2Fill(), DeviceKeyFill(), HostKeyFill()
_A2_UNIFORMS, _A5_UNIFORMS = (
    [CannUniform(route_for, is_a5, takes_device_keys) for takes_device_keys in (False, True)] for is_a5 in (False, True)
)
_TRITON = Triton()
_NPU_SAMPLER = NpuSampler(route_for)


def _native_routes(op: str, job: Job, device: torch.device) -> Iterator[Route | str]:
    """Best first. A string says why a route is not there."""
    if device == CPU:
        yield NATIVE_CPU
        return
    arch = None
    if is_npu(device):
        try:
            arch = cann.chip(op).arch
        except AscendError as error:
            yield error.problem
    if arch in A5_ARCHES:
        vendor: list[Route] = [_DEVICE_KEY_FILL, _HOST_KEY_FILL]
        if job.kind is Kind.FILL and not cann.library_of(_DEVICE_KEY_FILL.name):
            vendor.reverse()  # with int seeds nothing is lost, so there is nothing to warn of
    else:
        vendor = [_A2_FILL] if arch == A2_ARCH else []
    has_triton = backend() != "no_triton" and (vendor or not is_npu(device)) and is_installed_for(device)
    # CANN's kernels keep the fills that they can do with no sync, and no work beyond the tensor's own.
    if job.kind is Kind.FILL_WITH_DEVICE_KEY:
        ahead = [each for each in vendor if each.takes_device_keys and cann.library_of(each.name)]
    else:
        ahead = [*vendor] if job.kind is Kind.FILL else []
    # An A2 draws a uniform in hardware. The other draws take many launches more, and a 950 needs its AI CPU.
    if vendor and not torch_ops.why_untrusted(op):
        vendor += [_NPU_SAMPLER, *(_A2_UNIFORMS if arch == A2_ARCH else _A5_UNIFORMS)]
        if arch == A2_ARCH and job.distribution == UNIFORM.name:
            ahead = [each for each in _A2_UNIFORMS if cann.library_of(each.name)]
    yield from ahead
    if has_triton:
        yield _TRITON
    yield from (each for each in vendor if each not in ahead)


def _options(op: str, job: Job, device: torch.device) -> list[Route | str]:
    plain = (is_npu(device) and torch_ops.why_untrusted(op)) or PLAIN_TORCH
    listed = [*(_native_routes(op, job, device) if is_native() else ()), plain, *([] if device == CPU else [HOST])]
    serving = [each for each in listed if isinstance(each, str) or each.serves(job, device)]
    return sorted(serving, key=lambda each: each is not _backend.get())


def candidates(op: str, job: Job, device: torch.device) -> list[Route]:
    """The routes that this machine has for `job`, best first, whether or not they work."""
    return [each for each in _options(op, job, device) if isinstance(each, Route)]


def proved_fault(op: str, route: Route, job: Job, device: torch.device) -> str | None:
    """Why `route` cannot do `job` on `device`, or None if it gave the CPU's answers."""
    if device == CPU or route is HOST:
        return None
    if (route, job, device) not in _faults:
        advice = "its first use checks the device against the CPU. Warm up: make the same call once before capturing"
        refuse_capture(op, device, advice)
        route.choose_helpers(op, job, device)
        fault = None
        if isinstance(route, CannUniform) and job.distribution != UNIFORM.name:  # whose proof tries the kernel hardest
            fault = proved_fault(op, route, job._replace(distribution=UNIFORM.name), device)
        cpu = NATIVE_CPU if NATIVE_CPU.serves(job, CPU) else PLAIN_TORCH
        _faults[route, job, device] = fault or fault_of(route, cpu, job, device)
    return _faults[route, job, device]


def _choose(op: str, job: Job, device: torch.device) -> Route:
    causes = {}
    for option in _options(op, job, device):
        if isinstance(option, str):
            causes[option] = option
        elif fault := proved_fault(op, option, job, device):
            causes[option.name] = f"{option.name} cannot be used: {fault}"
        else:
            if not causes.keys() <= _warned:
                _warned.update(causes)
                outcome = f"On {device}, {job} runs through {option.name} instead: {option.cost}"
                warnings.warn(f"{op}: {'. '.join(causes.values())}. {outcome}.", RouteWarning, stacklevel=1)
            return option
    raise AssertionError("the last route needs no proof")
