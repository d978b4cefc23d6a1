"""The stand-in's counters, switches and log, for a process that runs on it.

Counters: live_descriptors, live_executors, syncs, async_copies, stale_cache_keys_used, random_mode_sets.
Switches:
- worker_delay_us, workspace_bytes and idle_kernels;
- fail_create, fail_phase1 and fail_phase2 fail the n-th such call from now;
- log_error_ulps moves the logarithm of the exponential kernels by that much, and argmax_takes_last breaks ties wrongly;
- harsh_division puts two in three of torch's float32 quotients 1 ulp off, on any chip before the 950: see division.h;
- random_mode is the 950's, which torch_npu sets too, and uniform_restarts_at makes the uniform repeat from that block;
- lucky_race lets the right core win the race in the A2's kernel, and late_core_limit sets the device's limit of
  vector cores just as each phase 1 reads it.
A logged launch has op, device, stream, args, cores, and ai_cpu, which says whether a real chip would run it there.
"""

import ctypes
import json
from contextlib import contextmanager

import torch

_runtime = ctypes.CDLL("libascendcl.so")
_runtime.standin_get.restype = ctypes.c_int64
_runtime.standin_set.argtypes = [ctypes.c_char_p, ctypes.c_int64]
_runtime.standin_take_log.restype = ctypes.c_char_p


def get(name):
    return _runtime.standin_get(name.encode())


def drain():
    """Waits for torch_npu's worker threads, which is not a sync."""
    for index in range(torch.npu.device_count()):
        with torch.npu.device(index):
            _ = torch.npu.current_stream().npu_stream


@contextmanager
def switched(**switches):
    drain()
    for name, value in switches.items():
        _runtime.standin_set(name.encode(), value)
    try:
        yield
    finally:
        drain()
        for name in switches:
            _runtime.standin_set(name.encode(), 0)


@contextmanager
def launches():
    """A list that, after the block, holds the launches made in it."""
    found = []
    _runtime.standin_take_log()
    with switched(logging=1):
        yield found
    found.extend(json.loads(line) for line in _runtime.standin_take_log().splitlines())


@contextmanager
def no_sync():
    drain()
    before = get("syncs")
    yield
    drain()
    assert get("syncs") == before


def set_soc(name):
    _runtime.standin_set_soc(name.encode())


def limit_vector_cores(device, cores):
    """What torch.npu.set_device_limit does, which a process may call only once."""
    assert _runtime.aclrtSetDeviceResLimit(device, 1, cores) == 0


def leave_stale_cache_key():
    ctypes.CDLL("libnnopbase.so").standin_leave_stale_cache_key()
