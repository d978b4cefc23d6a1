"""Lets torch_npu load beside a CUDA build of torch that has no GPU. scripts/check_versions.sh installs it as
`sitecustomize` in environments that it throws away.

For torch 2.7, PyPI has only that build, and conda-forge's has another pybind11 than torch_npu, which then crashes.
"""

import os

if "STANDIN_SOC" in os.environ:
    os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
    import torch

    find_accelerator, torch._C._get_accelerator = torch._C._get_accelerator, lambda *check: torch.device("cpu")
    import torch_npu  # noqa: F401

    torch._C._get_accelerator = find_accelerator
