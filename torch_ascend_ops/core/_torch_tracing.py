"""What a kernel's fake can learn of the tensors that it stands for. These attributes of a FakeTensor are private."""

import torch
from torch import Tensor


def device_being_compiled_for(tensor: Tensor) -> torch.device | None:
    """The real device of a tensor that torch.compile is tracing, whose own `device` says "meta" within a fake.

    None for a meta tensor, under torch.export, and under a FakeTensorMode of the user's, where nothing runs next.
    """
    shapes = getattr(getattr(tensor, "fake_mode", None), "shape_env", None)
    return None if shapes is None or torch.compiler.is_exporting() else getattr(tensor, "fake_device", None)
