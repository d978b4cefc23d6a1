"""The time to import the package, after that of `import torch`, in fresh interpreters."""

import compileall
import importlib.resources
import statistics
import subprocess
import sys

PROGRAM = """
import time
start = time.perf_counter()
import torch
middle = time.perf_counter()
import torch_ascend_ops
print(middle - start, time.perf_counter() - middle)
"""

if __name__ == "__main__":
    compileall.compile_dir(str(importlib.resources.files("torch_ascend_ops")), quiet=1)  # as pip does on installing
    runs = [map(float, subprocess.check_output([sys.executable, "-c", PROGRAM]).split()) for _ in range(11)]
    theirs, ours = map(statistics.median, zip(*runs))
    print(f"torch {theirs * 1e3:.0f} ms, torch_ascend_ops {ours * 1e3:.0f} ms more: {ours / theirs:.1%}")
