"""stack and any for every dtype and every out, against NumPy: torch has faults of its own."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from helpers import MIXABLE, REALS, WIDE

import torch_ascend_ops as ao

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in cast")


def awkward(dtype):
    """Values that a careless cast loses, or rounds twice."""
    if dtype == torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point or dtype.is_complex:
        ties = [1 + 2.0**-bits + sign * 2.0**-40 for bits in (8, 11) for sign in (1, -1)]
        values = [0, -0.0, 0.5, -0.5, 256, 65519.9999999, 2.0**-25 + 2.0**-70, 1e-40, 1e300, math.inf, math.nan, *ties]
        return torch.tensor(values, dtype=torch.float64).to(dtype)
    info = torch.iinfo(dtype)
    values = [0, 1, -1, 256, 2**16, 2**32, 2**24 + 2**16 + 1, 2**60 + 2**36 + 1, info.min, info.max]
    return torch.tensor([value for value in values if info.min <= value <= info.max], dtype=dtype)


def as_numpy(tensor):
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()


def to_bfloat16(value):
    """NumPy has no such type. An integer reaches it through float32, as in ml_dtypes."""
    value = value if isinstance(value, float) else float(np.array(value).astype(np.float32))
    if not math.isfinite(value) or abs(value) > 2.0**128:
        return value * math.inf
    step = Fraction(2) ** (max(math.frexp(value)[1], -125) - 8)
    return float(round(Fraction(value) / step) * step)


@pytest.mark.parametrize("dtype", REALS)
@pytest.mark.parametrize("out_dtype", [None, torch.bool, torch.uint8])
def test_any(dtype, out_dtype):
    for value in awkward(dtype):
        x = torch.zeros(3, 70, dtype=dtype)
        x[1, 67] = value
        for view in (x, x.t(), x[1, 67]):
            for dim in [None, *range(view.dim())]:
                want = np.any(as_numpy(view), dim)
                out = out_dtype and torch.full((*want.shape, 2), 7, dtype=out_dtype)[..., 0]
                assert ao.any(view, dim, out=out).int().tolist() == want.astype(int).tolist()


@pytest.mark.parametrize("dtype", MIXABLE + WIDE)
def test_stack_into_every_out(dtype):
    x = awkward(dtype)
    for out_dtype in (each for each in MIXABLE + WIDE if torch.can_cast(dtype, each)):
        got = as_numpy(ao.stack([x, x], 1, out=torch.empty(0, dtype=out_dtype)))
        if out_dtype == torch.bfloat16:
            want = np.float32([to_bfloat16(value) for value in x.tolist()])
        else:
            want = as_numpy(x).astype(got.dtype)
        np.testing.assert_array_equal(got, np.stack([want, want], 1), err_msg=str(out_dtype))


@pytest.mark.parametrize("first", MIXABLE)
def test_stack_of_every_pair(first):
    for second in MIXABLE:
        parts = [awkward(dtype).repeat(20)[:20] for dtype in (first, second)]
        got = ao.stack(parts)
        if got.dtype == torch.bfloat16:
            want = np.float32([[to_bfloat16(value) for value in part.tolist()] for part in parts])
        else:
            want = np.stack([as_numpy(part).astype(got.numpy().dtype) for part in parts])
        np.testing.assert_array_equal(as_numpy(got), want, err_msg=str(second))
