import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_ascend_ops as ao
from torch_ascend_ops import checks

INVALID, DTYPE, RANK, NULL, DYNAMIC = 0xC0000, 0xC0001, 0xC0002, 0xC2000, 0x21008
HALF, FLOAT = torch.ones(2, dtype=torch.float16), torch.ones(2)


@settings(max_examples=300)
@given(st.lists(st.lists(st.sampled_from([0, 1, 1, 3, 4]), max_size=3), max_size=3))
def test_broadcasting_agrees_with_numpy(shapes):
    try:
        want = np.broadcast_shapes(*map(tuple, shapes))
    except ValueError:
        with pytest.raises(ao.OperandError, match="do not broadcast"):
            checks.broadcast_shape(*shapes)
    else:
        assert checks.broadcast_shape(*shapes) == want


def test_helpers():
    assert checks.broadcast_shape([-1, -1, 1], [1, 3, 2**40]) == (-1, 3, 2**40)
    assert checks.broadcast_axes(torch.empty(5, 1, 3, 1), [0, 3, 1]) == (0, 1)
    assert [checks.check_axis(np.int8(-1), rank) for rank in (3, np.int64(3), (4, 4, 4), torch.empty(1, 1, 1))] == [
        2
    ] * 4
    sets = {torch.float16}, {torch.float32}
    picks = [
        checks.dtypes_for_arch(*sets, arch=arch) for arch in (None, "dav_3510", "DAV_9201", "DAV_2201", "DAV_1001")
    ]
    assert picks == [sets[1]] * 3 + [sets[0]] * 2
    with ao.target("310P"):
        assert checks.dtypes_for_arch(*sets, older={torch.int8}) == {torch.int8}


# Each is a check, arguments at the edge of what it accepts, arguments just past that, and the code for those.
CASES = [
    (checks.broadcast_axes, ([3], [1]), ([3], [4]), INVALID),
    (checks.check_axis, (-2, 2), (-3, 2), INVALID),
    (checks.check_axis, (0, 1), (0, torch.tensor(1)), INVALID),
    (checks.check_rank, ([1] * 4,), ([1] * 5,), RANK),
    (checks.check_rank, ([], 0, 8), ([],), RANK),
    (checks.check_rank, (FLOAT,), (None,), NULL),
    (checks.check_same_rank, ([],), ([[1], [1], [1, 1]],), RANK),
    (checks.check_same_rank, ([FLOAT, [7]],), ([FLOAT, None],), NULL),
    (checks.check_size, ([2**31 - 1, -1],), ([2**31],), INVALID),
    (checks.check_size, ([0, 65536, 65536],), ([65536, 32768],), INVALID),
    (checks.check_size, ([0, 2**31 - 1],), ([0, 2**31],), INVALID),
    (checks.check_same_shape, ([FLOAT, (2,)],), ([FLOAT, (1,)],), INVALID),
    (checks.check_broadcastable, ([[1], [2], [2]],), ([[1], [2], [3]],), INVALID),
    (checks.check_broadcastable, ([[1, 3], [2, 3]],), ([[3], [2, 3]],), INVALID),
    (checks.check_dtype, (HALF, [torch.float16]), (HALF, [torch.float32]), DTYPE),
    (checks.check_dtype, (torch.int8, {torch.int8}), (torch.int8, set()), DTYPE),
    (checks.check_same_dtype, ([],), ([HALF, HALF, FLOAT],), DTYPE),
    (checks.check_same_dtype, ([HALF, 1.5],), ([HALF, 1],), DTYPE),
    (checks.check_same_dtype, ([np.float16(1), HALF],), ([np.float64(1), HALF],), DTYPE),
    (checks.check_same_dtype, ([True, torch.bool],), ([True, torch.int8],), DTYPE),
    (checks.check_same_format, ([FLOAT, "nd", "NCHW", 2],), ([FLOAT, "ND", 29],), INVALID),
    (checks.check_same_format, (["nz", "FRACTAL_NZ", 29],), (["ND", None],), NULL),
    (checks.check_static_shape, ([1, 2],), ([2, -1],), DYNAMIC),
    (checks.check_static_shape, ([],), ([0],), DYNAMIC),
    (checks.check_arch, ([],), (["DAV_2201"],), INVALID),
    (checks.check_arch, (["DAV_2201", "dav_3510"],), (["DAV_3510", "DAV_9999"],), INVALID),
    (checks.check_binary_operands, (HALF, FLOAT), ([1] * 5, [2**31]), RANK),
    (checks.check_binary_operands, ([2, 1], [1, 3]), ([1], [2**31, 1]), INVALID),
    (checks.check_binary_operands, ([0], [1]), ([3], [2, 3]), RANK),
    (checks.check_binary_operands, ([3], [3]), ([3], [4]), INVALID),
]


@pytest.mark.parametrize(("check", "good", "bad", "code"), CASES)
def test_each_check_at_its_limit(check, good, bad, code):
    check(*good)
    with pytest.raises(ao.OperandError, match=rf"^my_op: .*\[F{code:05X}\]$") as caught:
        check(*bad, op="my_op")
    assert caught.value.code == code


def test_a_symbolic_size_is_dynamic():
    from torch.fx.experimental.symbolic_shapes import ShapeEnv

    checks.check_static_shape([0, 2], allow_empty=True)
    with pytest.raises(ao.OperandError, match="F21008"):
        checks.check_static_shape([ShapeEnv().create_unbacked_symint()], allow_empty=True)


def test_pyptos_own_limits_do_not_bind_our_ops():
    huge = torch.empty(2, 2, 2, 2, 2**31, device="meta")
    assert ao.any(ao.stack([huge, huge.half()]), -1).shape == (2,) * 5
