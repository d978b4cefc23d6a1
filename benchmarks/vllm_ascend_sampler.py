"""vllm-ascend's `categorical_sample`, from its own wheel, with its launches sent to the time model."""

import functools
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import torch
import triton
import triton.language as tl
from model import CORES
from offline import Device
from torch import Tensor

SOURCE = Path(sys.prefix, "vllm_ascend_for_tests/vllm_ascend/ops/triton/sample/categorical_sample.py")


def load_sampler(device: Device) -> Callable[[Tensor, Tensor, Tensor], Tensor]:
    """It takes logits, seeds and positions. It applies no temperature, which is its quickest way."""
    imports = {
        "vllm.triton_utils": SimpleNamespace(tl=tl, triton=triton),
        "vllm.v1.worker.gpu.sample.gumbel": SimpleNamespace(spec_step_seed=None),  # only for drafts
        "vllm_ascend.ops.triton.triton_utils": SimpleNamespace(
            get_vectorcore_num=lambda: CORES, init_device_properties_triton=None
        ),
    }
    sys.modules.update(imports)
    categorical_sample = runpy.run_path(str(SOURCE))["categorical_sample"]

    def launcher_for(function: Any, grid: tuple[int]) -> Callable[..., Any]:
        return functools.partial(device.launch, function, grid[0])

    def sample(logits: Tensor, seeds: Tensor, positions: Tensor) -> Tensor:
        requests = torch.arange(len(logits), dtype=torch.int32)
        temperatures = torch.ones(len(logits))
        with (
            mock.patch.object(triton.JITFunction, "__getitem__", launcher_for),
            mock.patch.dict(os.environ, TOOLCHAIN_TAKES_SLOW_CODE="1"),
        ):
            return categorical_sample(
                logits, requests, temperatures, seeds, positions, apply_temperature=False, is_drafting=False
            )

    return sample
