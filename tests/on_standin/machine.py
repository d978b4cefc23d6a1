"""What the tests should expect of the chip and the CANN that this process pretends to have."""

import contextlib
import os

import torch

TENSOR_SEEDS, HOST_SEEDS = "aclnnStatelessExponentialTensor", "aclnnSimThreadExponential"
UNIFORMS = "aclnnInplaceUniform", "aclnnInplaceUniformTensor"

SOC, RELEASE = os.environ["STANDIN_SOC"], os.environ["STANDIN_RELEASE"]
IS_950, IS_A2 = SOC.startswith("Ascend950"), SOC in ("Ascend910B3", "Ascend910_9391")
IS_OLD_CHIP = not IS_950 and not IS_A2
if IS_950:
    OPERATOR = {"current": TENSOR_SEEDS, "9.0.0": None}.get(RELEASE, HOST_SEEDS)
else:
    OPERATOR = HOST_SEEDS if IS_A2 and RELEASE not in ("8.2.RC1", "8.3.RC1") else None
# torch_npu 2.10 builds its own exponential_ from other operators, and has no graphs on the 310P.
IS_RECENT = torch.__version__ >= "2.13"
# Neither version has graphs in queue mode 2, on the 310B or on the first 910.
CAN_CAPTURE = os.environ.get("TASK_QUEUE_ENABLE") != "2" and (IS_950 or IS_A2 or ("310P" in SOC and IS_RECENT))
HAS_BFLOAT16 = IS_950 or IS_A2


def only_if(condition):
    """Leaves a test out where it does not apply. It is not a skip: another setting runs it."""
    return lambda test: test if condition else None


def on_npu(tensor):
    """The same view of a copy of the tensor's storage."""
    plain = tensor.conj() if tensor.is_conj() else tensor
    storage = torch.empty(0, dtype=tensor.dtype).set_(plain.untyped_storage()).to("npu")
    view = storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
    return view.conj() if tensor.is_conj() else view


def captured(function):
    """A graph of `function`, and the result that its replays overwrite."""
    graph = torch.npu.NPUGraph()
    with torch.npu.graph(graph):
        result = function()
    return graph, result


def fills(launches):
    return [launch for launch in launches if launch["op"] in (TENSOR_SEEDS, HOST_SEEDS)]


@contextlib.contextmanager
def compile_mode(jit_compile):
    before = not torch.npu.is_jit_compile_false()
    torch.npu.set_compile_mode(jit_compile=jit_compile)
    try:
        yield
    finally:
        torch.npu.set_compile_mode(jit_compile=before)
