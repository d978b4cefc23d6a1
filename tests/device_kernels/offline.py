"""Takes the place of a device for CPU tensors: a launch is interpreted, or compiled and then emulated."""

import ctypes
import functools
import os
import struct
import subprocess
import tempfile
from types import SimpleNamespace

import numpy as np
import torch
import triton
import triton.language as tl
from rungs import RUNGS
from triton.backends import backends
from triton.backends.compiler import GPUTarget

from torch_ascend_ops.definition.distributions import DISTRIBUTIONS
from torch_ascend_ops.routes.triton import launch

RUNG = RUNGS[os.environ["DEVICE_KERNELS_RUNG"]]
IS_INTERPRETED = RUNG.target is None
IS_EMULATED = RUNG.executes and not IS_INTERPRETED

# Each distribution, and each way to store a value. Only one rung spends the time for every pair.
_SOME_DTYPES = {
    "uniform": [torch.float32],
    "normal": [torch.float32],
    "trunc_normal": [torch.float32],
    "bernoulli": [torch.bool, torch.int64, torch.bfloat16],
    "dropout": [torch.float16],
    "randint": [torch.uint8, torch.int16, torch.int64],
}
LINE_KERNELS = [
    (name, dtype)
    for name, some in _SOME_DTYPES.items()
    for dtype in (DISTRIBUTIONS[name].dtypes if RUNG is RUNGS["a2"] else some)
    if dtype != torch.float64
]


class Work(ctypes.Structure):
    _fields_ = (("logarithms", ctypes.c_long), ("elements_read", ctypes.c_long))


def _interpret_numbers_as_annotated():
    """The interpreter would type an int by its value, and leave a float at 64 bits."""
    from triton.runtime import interpreter

    convert = interpreter._implicit_cvt

    def as_annotated(value):
        if isinstance(value, int | float):
            array, kind = (np.int64, tl.int64) if isinstance(value, int) else (np.float32, tl.float32)
            return tl.tensor(interpreter.TensorHandle(np.array([value], array), kind), kind)
        return convert(value)

    interpreter._implicit_cvt = as_annotated


def _patch_the_language_once():
    """The interpreter would do it again at every call of a jit function, which is most of its time."""
    from triton.runtime import interpreter

    patch, modules = interpreter._patch_lang, set()

    def once(function):
        if function.__module__ not in modules:
            modules.add(function.__module__)
            patch(function)
        return interpreter._LangPatchScope()

    interpreter._patch_lang = once


def _compile_without_a_device():
    """Returns the options that a driver would have added."""
    target = GPUTarget("cuda", 90, 32) if RUNG.target == "cuda" else GPUTarget("npu", RUNG.target, 0)
    driver = SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda device: 0, get_current_target=lambda: target
    )
    triton.runtime.driver.set_active(driver)
    if RUNG.triton == "ascend_old":
        utilities = SimpleNamespace(get_arch=lambda: RUNG.target)
        backends["ascend"].compiler.add_stages.__globals__["NPUUtils"] = lambda: utilities
    return {"block_compile_context": (RUNG.target, 20, (False, 20, 40), None)} if RUNG.triton == "ascend" else {}


@functools.cache
def _load(binary):
    with tempfile.NamedTemporaryFile(suffix=".so") as file:
        file.write(binary)
        file.flush()
        function = ctypes.CDLL(file.name).run_kernel
    function.restype = ctypes.c_char_p
    return function


def _bytes_behind(tensor):
    return tensor.untyped_storage().nbytes() - tensor.storage_offset() * tensor.element_size()


class Device:
    def __init__(self):
        self.compiled = {}  # by kernel, constants and dtypes
        if IS_INTERPRETED:
            _interpret_numbers_as_annotated()
            _patch_the_language_once()
        else:
            self.options = _compile_without_a_device()

    def reset(self):
        self.programs, self.launches, self.work = 5, [], Work()

    def run(self, function, jobs, *arguments):
        """In place of `launch.run`."""
        blocks = min(jobs, self.programs)
        self.launches.append(function.__name__)
        if IS_INTERPRETED:
            with np.errstate(all="ignore"):
                function[(blocks,)](*arguments, **launch.OPTIONS)
            return
        try:
            kernel = function.run(*arguments, grid=(blocks,), warmup=True, **launch.OPTIONS, **self.options)
        except Exception as error:
            failure = error if isinstance(error, subprocess.CalledProcessError) else error.__context__
            raise RuntimeError(getattr(failure, "stderr", b"").decode() or str(error)) from error
        tensors = [each for each in arguments if isinstance(each, torch.Tensor)]
        constants = [each for each in arguments if isinstance(each, str | bool)]
        key = function.__name__, *constants, *(each.dtype for each in tensors)
        assert self.compiled.setdefault(key, kernel) is kernel, f"{key} was compiled again"
        if RUNG.executes:
            self._emulate(kernel, blocks, arguments[: len(arguments) - len(constants)], tensors)

    def _emulate(self, kernel, blocks, arguments, tensors):
        """The compiler adds three arguments in front, of which two are pointers, and the grid behind."""
        values = [each.data_ptr() if isinstance(each, torch.Tensor) else each for each in arguments]
        layout = "".join("f" if isinstance(each, float) else "q" for each in values)
        packed = struct.pack(f"qqq{layout}iii", 0, 0, 0, *values, blocks, 1, 1)
        extents = (ctypes.c_long * (2 + len(tensors)))(0, 0, *map(_bytes_behind, tensors))
        fault = _load(kernel.asm["npubin"])(ctypes.c_long(blocks), packed, extents, ctypes.byref(self.work))
        assert fault is None, f"{kernel.name}: {fault.decode()}"
