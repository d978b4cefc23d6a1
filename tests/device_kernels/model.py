"""Runs a compiled kernel on the time model. The structures are those of time_model/launch.h."""

import ctypes
import functools
import os
import struct
import tempfile
from typing import NamedTuple

import torch

CORES = 40
GUESSES = ("low", "middle", "high")  # the sets of time_model/costs.h
_PACKING = {"i32": "i", "u32": "I", "i64": "q", "u64": "Q", "fp32": "f"}


class Work(ctypes.Structure):
    """What one core did."""

    _fields_ = (
        ("cycles", ctypes.c_double),
        ("busy_cycles", ctypes.c_double),
        ("vector_instructions", ctypes.c_long),
        ("scalar_instructions", ctypes.c_long),
        ("scalar_accesses", ctypes.c_long),
        ("scalar_waits", ctypes.c_long),
        ("transfers", ctypes.c_long),
        ("bytes_read", ctypes.c_long),
        ("bytes_written", ctypes.c_long),
        ("logarithms", ctypes.c_long),
    )


class _Extent(ctypes.Structure):
    _fields_ = (("begin", ctypes.c_void_p), ("end", ctypes.c_void_p))


class _Launch(ctypes.Structure):
    _fields_ = (
        ("run_block", ctypes.c_void_p),
        ("arguments", ctypes.c_char_p),
        ("blocks", ctypes.c_long),
        ("extents", ctypes.POINTER(_Extent)),
        ("extent_count", ctypes.c_long),
        ("guesses", ctypes.c_long),
    )


class Report(NamedTuple):
    """One launch. Its time is that of the slowest core, and holds for up to CORES blocks."""

    name: str
    microseconds: float
    cores: list[Work]

    def total(self, counter):
        return sum(getattr(work, counter) for work in self.cores)

    def __str__(self):
        slowest = max(self.cores, key=lambda work: work.cycles)
        return (
            f"{self.name:16} {self.microseconds:8.1f} us on {len(self.cores):2} cores, "
            f"{self.total('bytes_read') / 1e6:.2f} MB read. The slowest: {slowest.vector_instructions} vector "
            f"instructions, {slowest.busy_cycles / slowest.cycles:.0%} busy, {slowest.scalar_instructions} scalar, "
            f"{slowest.scalar_accesses} single elements, {slowest.scalar_waits} waits, {slowest.transfers} transfers"
        )


class Fault(Exception):
    """The kernel did what a chip would not survive, or what the model cannot do."""


@functools.cache
def _load_model():
    run_launch = ctypes.CDLL(os.environ["EMULATOR_LIBRARY"]).run_launch
    run_launch.restype = ctypes.c_char_p
    return run_launch


@functools.cache
def _load_kernel(binary):
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(binary)
        file.flush()
        return ctypes.cast(ctypes.CDLL(file.name).run_block, ctypes.c_void_p)


def _extent_of(tensor):
    storage = tensor.untyped_storage()
    return _Extent(tensor.data_ptr(), storage.data_ptr() + storage.nbytes())


def _pack(signature, arguments, blocks):
    """The compiler drops the constants, and adds three arguments in front and the grid behind."""
    kinds = {name: kind for name, kind in signature.items() if kind != "constexpr"}
    layout = "".join("P" if kind.startswith("*") else _PACKING[kind] for kind in kinds.values())
    values = [arguments[name].data_ptr() if kind.startswith("*") else arguments[name] for name, kind in kinds.items()]
    return struct.pack(f"qPP{layout}iii", 0, 0, 0, *values, blocks, 1, 1)


def run_kernel(kernel, blocks, arguments, guesses="middle"):
    """`kernel` is what Triton compiled, and `arguments` maps its parameters' names to CPU tensors and numbers."""
    extents = [_extent_of(each) for each in arguments.values() if isinstance(each, torch.Tensor)]
    launch = _Launch(
        run_block=_load_kernel(kernel.asm["npubin"]),
        arguments=_pack(kernel.src.signature, arguments, blocks),
        blocks=blocks,
        extents=(_Extent * len(extents))(*extents),
        extent_count=len(extents),
        guesses=GUESSES.index(guesses),
    )
    cores = (Work * blocks)()
    microseconds = ctypes.c_double()
    if what := _load_model()(ctypes.byref(launch), cores, ctypes.byref(microseconds)):
        raise Fault(f"{kernel.name}: {what.decode()}")
    return Report(kernel.name.split()[0], microseconds.value, list(cores))
