import contextlib
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import strategies as st

import torch_ascend_ops as ao
from torch_ascend_ops import _cpu
from torch_ascend_ops.routes import shortcuts

ROOT = Path(__file__).parents[1]
KERNELS = {kernels.name: kernels for kernels in _cpu.supported_kernels()}
FLOATS = [torch.float32, torch.float16, torch.bfloat16]
REALS = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, *FLOATS, torch.float64]
MIXABLE = [*REALS, torch.complex64, torch.complex128]
WIDE = [torch.uint16, torch.uint32, torch.uint64]

needs_stored_graphs = pytest.mark.skipif(torch.__version__ < "2.13", reason="torch 2.13 wrote the stored graphs")

seeds = st.integers(-(2**63), 2**64 - 1)
offsets = st.integers(0, 2**61 - 1).map(lambda blocks: 4 * blocks)


def state(value, device="cpu"):
    return torch.tensor([value], dtype=torch.int64).to(device)


def assert_same(got, want):
    """Equal in shape, dtype and every value, where NaN equals NaN."""
    torch.testing.assert_close(got.cpu(), want.cpu(), rtol=0, atol=0, equal_nan=True)


@contextlib.contextmanager
def refused(pattern, *untouched):
    """The block raises our error for bad input, and writes to none of `untouched`."""
    before = [tensor.detach().cpu().clone() for tensor in untouched]
    with pytest.raises(ao.InvalidArgumentError, match=pattern) as caught:
        yield
    assert caught.value.status == 161002
    for tensor, saved in zip(untouched, before):
        assert_same(tensor.detach(), saved)


@contextlib.contextmanager
def without_shortcuts():
    _cpu.enable_shortcuts(None)
    try:
        yield
    finally:
        _cpu.enable_shortcuts(shortcuts.MEANS)


def run(*command, env=None, cwd=ROOT, expect=0):
    """The standard output of a command that must end with the status `expect`."""
    done = subprocess.run(command, env=env, cwd=cwd, capture_output=True, text=True, errors="replace", timeout=900)
    assert done.returncode == expect, f"{done.stdout[-6000:]}\n{done.stderr[-6000:]}"
    return done.stdout


def python(*arguments, **options):
    # Not in the checkout, where `-m` and `-c` would import the sources in place of the installed package.
    return run(sys.executable, *arguments, **{"cwd": ROOT / "tests"} | options)


def skip_unless(condition, how_to_enable):
    """In CI a skip would hide that the tests did not run."""
    if not condition:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(how_to_enable)


@st.composite
def strided(draw, shape, dtype):
    """A tensor of small numbers, many of them 0, in any order of dims and with gaps between its elements."""
    order, step = draw(st.permutations(range(len(shape)))), draw(st.sampled_from([1, 2]))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 1000)))
    padded = [*(shape[dim] for dim in order), step]
    values = torch.randint(1, 100, padded, generator=generator) * (torch.rand(padded, generator=generator) < 0.3)
    values = (values * (1 + 2j) if dtype.is_complex else values).to(dtype)
    return values[..., step - 1].permute([order.index(dim) for dim in range(len(shape))])


def shapes(max_dims=8):
    return st.lists(st.sampled_from([1, 1, 2, 2, 2, 3, 3, 0]), max_size=max_dims)


@st.composite
def stackable(draw):
    """Inputs, dim, and perhaps a dtype for `out`."""
    shape = draw(shapes())
    dtypes = draw(
        st.lists(st.sampled_from(MIXABLE), min_size=1, max_size=4)
        | st.sampled_from(MIXABLE + WIDE).map(lambda d: [d] * 2)
    )
    tensors = [draw(strided(shape, dtype)) for dtype in dtypes]
    tensors = [tensor.conj() if draw(st.booleans()) else tensor for tensor in tensors]
    casts = [dtype for dtype in MIXABLE + WIDE if torch.can_cast(torch.stack(tensors).dtype, dtype)]
    return tensors, draw(st.integers(-len(shape) - 1, len(shape))), draw(st.none() | st.sampled_from(casts))


@st.composite
def reducible(draw):
    """The input, dim, keepdim, and torch's result for them."""
    x = draw(strided(draw(shapes()), draw(st.sampled_from(REALS))))
    rank, keepdim = max(x.dim(), 1), draw(st.booleans())
    axes = st.integers(-rank, rank - 1)
    dim = draw(st.none() | axes | st.lists(axes, unique_by=lambda axis: axis % rank))
    return x, dim, keepdim, torch.any(x, None if dim == [] else dim, keepdim)


def code_of(page):
    """A Markdown page's Python blocks, as one program."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
