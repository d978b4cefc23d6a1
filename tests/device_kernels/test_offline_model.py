"""The time model itself: cycles worked out by hand from time_model/costs.h, faults, and values against NumPy."""

import os
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from model import Fault, run_kernel
from offline import RUNG
from rungs import RUNGS, TRITONS
from toolchain.translate import build_library

from torch_ascend_ops.routes.triton.launch import kernel

if RUNG is not RUNGS["a2"]:
    pytest.skip("once is enough", allow_module_level=True)

from triton.language.extra.cann import extension

BUFFER, MEMORY = "ptr addrspace(6)", "ptr addrspace(1)"
SCALAR, VECTOR, LOAD, STORE = 0, 1, 4, 5  # the pipes
X = f"{MEMORY} %x"


def at(address):
    return f"{BUFFER} inttoptr (i64 {address} to {BUFFER})"


def call(name, *operands):
    """One device instruction, in LLVM IR."""
    return name, [f"i64 {each}" if isinstance(each, int) else each for each in operands]


def binary(name, repeats, out=0):
    dense = 0x080808_010101  # the strides of three operands
    return call(name, at(out), at(0), at(0), repeats << 56 | dense)


def load(size):
    return call("MOV.OUT.TO.UB.ALIGN.b32.V220", at(0), X, size << 16 | 1 << 4, 0)


def store(size):
    return call("MOV.UB.TO.OUT.ALIGN.b32.V220", X, at(0), size << 16 | 1 << 4, 0)


def set_flag(source, target):
    return call("SET.FLAG.IMM", source, target, 0)


def wait(source, target):
    return call("WAIT.FLAG.IMM", source, target, 0)


@pytest.fixture
def run_program(tmp_path):
    """Runs a list of instructions, or of plain lines of LLVM IR, with 64,000 bytes of memory at %x."""

    def run(program, blocks=1, guesses="middle"):
        declarations, body = set(), []
        for step in program:
            if isinstance(step, tuple):
                name, operands = step
                kinds = [next(kind for kind in (BUFFER, MEMORY, "i64") if each.startswith(kind)) for each in operands]
                declarations.add(f"declare void @llvm.hivm.{name}({', '.join(kinds)})")
                step = f"call void @llvm.hivm.{name}({', '.join(operands)})"
            body.append(step)
        text = "\n".join([*declarations, f"define dso_local void @program(i64, i64, i64, {X}) {{", *body, "ret void }"])
        routines = TRITONS / RUNG.compiler / "lib/meta_op.aiv.c220.O0.bc"
        build_library(text, "", routines, os.environ["EMULATOR_LIBRARY"], tmp_path / "program.so")
        compiled = SimpleNamespace(
            name="program",
            asm={"npubin": (tmp_path / "program.so").read_bytes()},
            src=SimpleNamespace(signature={"x": "*fp32"}),
        )
        return run_kernel(compiled, blocks, {"x": torch.zeros(16_000)}, guesses)

    return run


ADD, BARRIER = binary("VADD.f32", 64), call("BARRIER", VECTOR)
LOAD_THEN_ADD = [load(64_000), set_flag(LOAD, VECTOR), wait(LOAD, VECTOR), ADD]
ONE_LOAD = 10 + 64_000 / (100e3 / 1800) + 450


# Each sum starts with the scalar unit's cycle to issue the first instruction.
@pytest.mark.parametrize(
    ("program", "cycles"),
    [
        pytest.param([ADD], 1 + 128 + 24, id="an add"),
        pytest.param([binary("VDIV.f32", 10)], 1 + 40 + 30, id="a division"),
        pytest.param([ADD, ADD], 1 + 2 * 128 + 24, id="latencies overlap"),
        pytest.param([ADD, BARRIER, ADD], 1 + 2 * (128 + 24), id="but not across a barrier"),
        pytest.param([call("MOVEMASK", 0, 1), call("MOVEMASK", 1, 0), ADD], 1 + 16 + 128 + 24, id="a mask"),
        pytest.param([load(64_000), ADD], 1 + ONE_LOAD, id="pipes overlap"),
        pytest.param(LOAD_THEN_ADD, 1 + ONE_LOAD + 10 + 128 + 24, id="but not across a flag"),
        pytest.param([store(4)], 1 + 10 + 128 / (100e3 / 1800) + 450, id="a short burst"),
        pytest.param(
            [ADD, set_flag(VECTOR, SCALAR), wait(VECTOR, SCALAR), f"%value = load volatile float, {at(0)}"],
            1 + 128 + 24 + 10 + 12 + 2,
            id="the scalar unit reads a result",
        ),
        pytest.param([f"%{name} = load volatile float, {X}" for name in "ab"], 300 + 3, id="a miss, then a hit"),
    ],
)
def test_cycles(run_program, program, cycles):
    report = run_program(program)
    assert report.cores[0].cycles == pytest.approx(cycles)
    assert report.microseconds == pytest.approx(3 + cycles / 1800)


def test_forty_cores_share_the_bandwidth(run_program):
    report = run_program([load(64_000)], blocks=40)
    assert report.total("bytes_read") == 40 * 64_000
    assert report.microseconds == pytest.approx(3 + 40 * 64_000 / 1650e3 + (1 + 10 + 450) / 1800)


def test_the_guesses_can_be_varied(run_program):
    cycles = run_program(LOAD_THEN_ADD, guesses="high").cores[0].cycles
    assert cycles == pytest.approx(2 + ONE_LOAD - 450 + 900 + 25 + 128 + 24)


@pytest.mark.parametrize(
    ("program", "complaint"),
    [
        ([load(64_004)], "out of bounds"),
        ([f"%p = getelementptr float, {X}, i64 16000", f"store float 0.0, {MEMORY} %p"], "out of bounds"),
        ([binary("VADD.f32", 2, out=192 * 1024 - 256)], "outside the buffer"),
        ([binary("VADD.f32", 1, out=4)], "not aligned"),
        ([wait(LOAD, VECTOR)], "would hang"),
        ([set_flag(VECTOR, STORE)] * 2, "set twice"),
        ([set_flag(VECTOR, STORE)], "left set"),
        ([binary("VMADD.f32", 1)], "no instruction VMADD"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_faults(run_program, program, complaint):
    with pytest.raises(Fault, match=complaint):
        run_program(program)


SIZE = tl.constexpr(1024)


@triton.jit
def larger(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@kernel
def square_often(x: tl.tensor, times: tl.constexpr):
    places = tl.arange(0, 4096)
    values = tl.load(x + places)
    for _ in tl.static_range(times):
        values = values * values
    tl.store(x + places, values)


def test_a_compiled_product_takes_its_repeats_its_latency_and_its_mask(device):
    for times in (10, 20):
        device.run(square_often, 1, torch.ones(4096), times)
    fewer, more = (report.cores[0] for report in device.reports)
    assert more.vector_instructions - fewer.vector_instructions == 10
    assert more.cycles - fewer.cycles == pytest.approx(10 * (128 + 25 + 16))


@kernel
def rearrange(out: tl.tensor, x: tl.tensor, indices: tl.tensor, start: tl.int64):
    places = tl.arange(0, SIZE)
    values = tl.load(x + places)
    ordered = extension.sort(values, 0, True)
    tl.store(out + places, ordered)
    tl.store(out + SIZE + places, tl.gather(values, tl.load(indices + places), 0))
    piece = extension.extract_slice(ordered, (start.to(tl.int32),), (64,), (1,))
    tl.store(out + 2 * SIZE + tl.arange(0, 64), piece + extension.get_element(ordered, (start.to(tl.int32) + 3,)))
    rows = tl.load(indices + tl.arange(0, 16)) & 15
    tl.store(out + 3 * SIZE + places, tl.reshape(tl.load(x + rows[:, None] * 64 + tl.arange(0, 64)[None, :]), (SIZE,)))


def test_sort_gather_and_slices(device):
    out, x, indices = torch.zeros(4, 1024), torch.randn(1024).round(decimals=2), torch.randint(1024, (1024,)).int()
    device.run(rearrange, 1, out, x, indices, 72)
    ordered = np.sort(x.numpy())[::-1]
    np.testing.assert_array_equal(out[0], ordered)
    np.testing.assert_array_equal(out[1], x.numpy()[indices])
    np.testing.assert_array_equal(out[2, :64], ordered[72:136] + ordered[75])
    np.testing.assert_array_equal(out[3].view(16, 64), x.view(16, 64).numpy()[indices[:16] & 15])


@kernel
def reduce_every_way(out: tl.tensor, x: tl.tensor):
    values = tl.load(x + tl.arange(0, SIZE))
    square = tl.reshape(values, (16, 64))
    tl.store(out + tl.arange(0, 16), tl.reduce(square, 1, larger))
    tl.store(out + 16 + tl.arange(0, 16), tl.sum(square, 1))
    tl.store(out + 32 + tl.arange(0, 64), tl.reduce(square, 0, larger))
    tl.store(out + 96, tl.sum(values, 0))
    tl.store(out + 97, tl.min(values, 0))
    tl.store(out + 98, tl.argmax(values, 0))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_reductions(device, dtype):
    """Small integers, so that every sum is exact in any order."""
    out, x = torch.zeros(99), torch.randint(-9, 10, (1024,)).to(dtype)
    x[[700, 900]] = 11
    device.run(reduce_every_way, 1, out, x)
    square = x.double().view(16, 64).numpy()
    want = [*square.max(1), *square.sum(1), *square.max(0), square.sum(), square.min(), 700]
    assert out.tolist() == want


@kernel
def convert(out: tl.tensor, x: tl.tensor):
    places = tl.arange(0, SIZE)
    tl.store(out + places, tl.load(x + places).to(out.dtype.element_ty))


@pytest.mark.parametrize(
    ("source", "target", "scale"),
    [
        (torch.float32, torch.bfloat16, 1e30),
        (torch.float32, torch.float16, 5e4),
        (torch.float32, torch.int32, 1e3),
        (torch.float16, torch.float32, 1e-5),
        (torch.int32, torch.float32, 1e8),
        (torch.int32, torch.int8, 1e8),
        (torch.int64, torch.int32, 1e17),
    ],
    ids=str,
)
def test_conversions(device, source, target, scale):
    out, x = torch.zeros(1024, dtype=target), (torch.randn(1024, dtype=torch.float64) * scale).to(source)
    device.run(convert, 1, out, x)
    assert torch.equal(out, x.to(target))


@kernel
def divide_scalars(out: tl.tensor, dividends: tl.tensor, divisors: tl.tensor, count: tl.int64):
    for place in range(count):
        tl.store(out + place, tl.load(dividends + place) / tl.load(divisors + place))


def test_a_scalar_division_errs_too(device):
    """Nobody has measured the scalar unit's, so it is not trusted."""
    out, dividends, divisors = torch.rand(3, 10_000) + 1
    device.run(divide_scalars, 1, out, dividends, divisors, 10_000)
    errors = out.numpy().view(np.int32) - (dividends.numpy() / divisors.numpy()).view(np.int32)
    assert np.unique(errors).tolist() == [-1, 0, 1]
    assert np.abs(errors).mean() == pytest.approx(1 / 16, abs=0.01)
