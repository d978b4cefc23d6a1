"""stack and any through aclnnStack and aclnnAny."""

import pytest
import torch
from cann_standin import control
from helpers import assert_same, reducible, refused, stackable, strided
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from machine import CAN_CAPTURE, HAS_BFLOAT16, IS_950, IS_A2, captured, compile_mode, on_npu, only_if

import torch_ascend_ops as ao

pytestmark = pytest.mark.usefixtures("aclnn_mode")


@pytest.fixture(scope="module")
def aclnn_mode():
    """Under jit_compile=True, the older chips' default, torch_npu has no complex tensors and does not call aclnn."""
    with compile_mode(False):
        yield


@pytest.mark.thorough
@settings(max_examples=100)
@given(case=stackable(), data=st.data())
def test_stack_equals_torch(case, data):
    tensors, dim, cast = case
    assume(HAS_BFLOAT16 or torch.bfloat16 not in (cast, *(tensor.dtype for tensor in tensors)))
    want = torch.stack([tensor.to(cast or tensor.dtype) for tensor in tensors], dim)
    there, out = [on_npu(tensor) for tensor in tensors], cast and on_npu(data.draw(strided(want.shape, cast)))
    with control.launches() as launches, control.no_sync():
        got = ao.stack(there, dim, out=out)
    assert_same(got, want)
    assert [launch["op"] for launch in launches].count("aclnnStack") == bool(want.numel())


@pytest.mark.thorough
@settings(max_examples=100)
@given(case=reducible(), data=st.data())
def test_any_equals_torch(case, data):
    x, dim, keepdim, want = case
    assume(HAS_BFLOAT16 or x.dtype != torch.bfloat16)
    cast = data.draw(st.sampled_from([None, torch.bool, torch.uint8]))
    there, out = on_npu(x), cast and on_npu(data.draw(strided(want.shape, cast)))
    with control.launches() as launches, control.no_sync():
        got = ao.any(there, dim, keepdim, out=out)
    assert_same(got, want.to(cast or want.dtype))
    assert len(launches) == bool(want.numel())


@pytest.mark.parametrize("count", [1, 32, 33, 1025])
@pytest.mark.parametrize("dtype", [torch.float16, torch.complex128])
def test_any_number_of_inputs_in_one_call(count, dtype):
    x = torch.randn(3, count, dtype=dtype)
    columns = on_npu(x).unbind(1)
    with control.launches() as launches:
        got = ao.stack(columns, 1)
    assert_same(got, x)
    assert len(launches) == 1


def test_out_is_cast_to_once():
    tensors = [torch.tensor([2049, 70000]).npu(), torch.zeros(2, dtype=torch.float16).npu()]
    assert ao.stack(tensors, out=torch.empty(0, device="npu"))[0].tolist() == [2049, 70000]


@pytest.mark.parametrize("shape", [(), (4,), (3, 4), (2, 3, 4), (2, 1, 3, 4), (2, 1, 1, 3, 4)])
def test_torch_npus_own_ops_make_the_same_calls(shape):
    x = on_npu(torch.rand(*shape, 2)[..., 1])

    def call(function, *arguments):
        with control.launches() as launches:
            function(*arguments)
        ((*inputs, out),) = [launch["args"] for launch in launches]
        return inputs, out | {"data": None}

    assert call(ao.stack, [x, x], x.dim()) == call(torch.stack, [x, x], x.dim())
    assert call(ao.any, x) == call(torch.any, x)
    if shape:
        assert call(ao.any, x, 0, True) == call(torch.any, x, 0, True)


@only_if(IS_950 or IS_A2)  # on older chips, backward uses legacy operators that the stand-in lacks
def test_gradients():
    x = torch.rand(3).npu().requires_grad_()
    ao.stack([x, x]).backward(torch.tensor([[1.0] * 3, [2.0] * 3]).npu())
    assert x.grad.tolist() == [3] * 3


def test_the_chip_decides_and_not_the_target():
    x = torch.ones(2, dtype=torch.bfloat16).npu()
    for call in (lambda: ao.stack([x]), lambda: ao.any(x)):
        if HAS_BFLOAT16:
            with ao.target("310P"):
                assert call().cpu().all()
        else:
            with refused("on the chip .* unsupported dtype torch.bfloat16"):
                call()


def test_bad_input_never_reaches_cann():
    x, other = torch.ones(2, 2).npu(), torch.ones(2, 2).to("npu:1")
    with control.launches() as launches:
        for message, call in [
            ("one device", lambda: ao.stack([x, other])),
            ("one device", lambda: ao.stack([torch.ones(2, 2), x])),
            ("same shape", lambda: ao.stack([x, x[0]])),
            ("overlap", lambda: ao.stack([x[0], x[1]], out=x)),
            ("out must have shape", lambda: ao.stack([x], out=x.new_empty(4))),
            ("each dim once", lambda: ao.any(x, [1, -1])),
        ]:
            with refused(message, x):
                call()
    assert not launches


@only_if(CAN_CAPTURE)
def test_a_graph_replays():
    x = torch.zeros(3).npu()
    graph, found = captured(lambda: ao.any(ao.stack([x, x]), 1))
    for value in (0, 1, 0):
        x.fill_(value)
        graph.replay()
        assert found.tolist() == [bool(value)] * 2
