import numpy as np
import pytest
import torch
from helpers import REALS, assert_same, reducible, refused, strided
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_ascend_ops as ao

both_forms = pytest.mark.parametrize("reduce", [torch.ops.ascend.any, ao.any], ids=["op", "wrapper"])


@both_forms
@settings(max_examples=200)
@given(case=reducible(), data=st.data())
def test_equals_torch(reduce, case, data):
    x, dim, keepdim, want = case
    got = reduce(x, dim, keepdim)
    assert_same(got, want)
    assert got.is_contiguous()
    dtype = data.draw(st.sampled_from([torch.bool, torch.uint8]))
    out = data.draw(strided(want.shape, dtype) | st.just(torch.empty(0, dtype=dtype)))
    assert reduce(x, dim, keepdim, out=out) is out
    assert_same(out, want.to(dtype))


@pytest.mark.parametrize("dtype", REALS[-4:])
def test_nan_is_true_and_negative_zero_is_false(dtype):
    x = torch.tensor([[float("nan")], [-0.0], [float("inf")], [0.5]], dtype=dtype, requires_grad=True)
    assert ao.any(x, 1).tolist() == [True, False, True, True]


def test_an_empty_list_of_dims_reduces_everything():
    assert_same(ao.any(torch.eye(3), []), torch.tensor(True))
    assert_same(ao.any(torch.eye(3), (), True), torch.tensor([[True]]))


def test_other_spellings():
    x = torch.eye(3)[None]
    for dim in ((0, 1), np.array([0, 1]), range(2), [np.int64(0), -2]):
        assert_same(ao.any(x, dim, np.True_), torch.ones(1, 1, 3, dtype=torch.bool))


@both_forms
def test_compiled_uint8_stays_uint8(reduce):
    def function(x, out):
        reduce(x, 0, out=out)
        return reduce(x, 1) + reduce(x)

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for size in (3, 5):
        x, out = torch.eye(size, size + 1, dtype=torch.uint8) * 200, torch.empty(size + 1, dtype=torch.bool)
        assert_same(compiled(x, out), torch.full((size,), 2, dtype=torch.uint8))
        assert out.tolist() == [True] * size + [False]


@both_forms
@pytest.mark.parametrize(
    ("shape", "dim"), [((), None), ((), 0), ((2, 3), None), ((2, 3), -1), ((1,) * 7 + (2,), [0, 7])]
)
@pytest.mark.parametrize("keepdim", [False, True])
def test_vmap(reduce, shape, dim, keepdim):
    x = torch.rand(*shape, 6) < 0.2
    want = torch.stack([torch.any(sample, dim, keepdim) for sample in x.unbind(-1)])
    assert_same(torch.vmap(lambda x: reduce(x, dim, keepdim), in_dims=-1)(x), want)


@both_forms
@pytest.mark.parametrize(
    ("x", "dim", "message"),
    [
        (torch.ones(2, 3), 2, "dim is out of range: it must be from -2 to 1, got 2"),
        (torch.ones(()), 1, "from -1 to 0"),
        (torch.ones(2, 3), [1, -1], r"each dim once, got \[1, -1\]"),
        (torch.ones([1] * 9), None, "0 to 8 dims"),
        (torch.ones(2, dtype=torch.complex64), None, "unsupported dtype torch.complex64"),
        (torch.ones(2, dtype=torch.uint16), None, "unsupported dtype torch.uint16"),
    ],
)
def test_bad_input(reduce, x, dim, message):
    with refused(f"^any: .*{message}"):
        reduce(x, dim)


@both_forms
def test_bad_out(reduce):
    x = torch.eye(3, dtype=torch.bool)
    for out, message in [
        (torch.zeros(3), "out has the unsupported dtype torch.float32; supported: bool, uint8"),
        (x.new_zeros(3, 1), r"out must have shape \[3\]"),
        (x.new_zeros(1).expand(3), "must not be expanded"),
        (x[:, 0], "must not overlap"),
    ]:
        with refused(f"^any: .*{message}", out):
            reduce(x, 1, out=out)
    with refused("out must be on the input's device, cpu, got meta"):
        reduce(x, 1, out=x.new_empty(3, device="meta"))
