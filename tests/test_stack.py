import itertools

import numpy as np
import pytest
import torch
from helpers import MIXABLE, WIDE, assert_same, refused, stackable, strided
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.profiler import profile

import torch_ascend_ops as ao

both_forms = pytest.mark.parametrize("stack", [torch.ops.ascend.stack, ao.stack], ids=["op", "wrapper"])


@both_forms
@settings(max_examples=200)
@given(case=stackable(), data=st.data())
def test_equals_torch(stack, case, data):
    tensors, dim, cast = case
    want = torch.stack(tensors, dim)
    if cast is None:
        got = stack(tensors, dim)
        assert got.is_contiguous()
    else:
        want = torch.stack([tensor.to(cast) for tensor in tensors], dim)
        got = data.draw(strided(want.shape, cast) | st.just(torch.empty(0, dtype=cast)))
        assert stack(tensors, dim, out=got) is got
    assert_same(got, want)


@both_forms
def test_all_pairs_of_dtypes(stack):
    for a, b in itertools.product(MIXABLE + WIDE, repeat=2):
        tensors = [torch.ones(2, dtype=a), torch.ones(2, dtype=b)]
        if a != b and (a in WIDE or b in WIDE):
            with refused("do not promote"):
                stack(tensors)
        else:
            assert_same(stack(tensors), torch.ones(2, 2, dtype=torch.promote_types(a, b)))


@both_forms
@pytest.mark.parametrize("count", [1, 32, 33, 1025])
def test_any_number_of_inputs(stack, count):
    x = torch.rand(3, count)
    assert_same(stack(x.unbind(1), -1), x)
    assert_same(stack([x] * count), x.expand(count, 3, count))


@pytest.mark.parametrize("compiler", [None, "aot_eager", "inductor"])
@pytest.mark.filterwarnings("ignore:Torchinductor does not support code generation for complex")
def test_lazy_views(compiler):
    def function(z, conjugated):
        return ao.stack([z.conj(), conjugated]), ao.stack([z.conj().imag])

    z = torch.tensor([1j, 2j])
    results = (torch.compile(function, fullgraph=True, backend=compiler) if compiler else function)(z, z.conj())
    assert [each.tolist() for each in results] == [[[-1j, -2j]] * 2, [[-1, -2]]]
    assert ao.stack([z], out=torch.zeros(1, 2, dtype=z.dtype).conj()).tolist() == [[1j, 2j]]


def test_out_is_cast_to_once():
    tensors = [torch.tensor([2049, 70000]), torch.zeros(2, dtype=torch.float16)]
    assert ao.stack(tensors, out=torch.empty(2, 2))[0].tolist() == [2049, 70000]


@both_forms
@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_the_result_is_contiguous_and_the_only_allocation(stack, memory_format):
    tensors = [torch.rand(8, 8, 8, 8).contiguous(memory_format=memory_format)] * 2
    with profile(profile_memory=True) as profiler:
        result = stack(tensors, 1)
    assert result.is_contiguous()
    assert sum(max(0, event.self_cpu_memory_usage) for event in profiler.events()) == result.nbytes


def test_other_spellings():
    x = torch.rand(2, 3)
    assert_same(ao.stack((row for row in x), np.int64(-1)), x.t())


@both_forms
@pytest.mark.parametrize("transposed", [False, True])
def test_derivatives(stack, transposed):
    def function(a, b):
        a, b = (a.t(), b.t()) if transposed else (a, b)
        return stack([a, b, a], 1)

    a, b = (
        torch.rand(2, 3, dtype=torch.float64, requires_grad=True),
        torch.rand(2, 3, dtype=torch.complex128, requires_grad=True),
    )
    assert torch.autograd.gradcheck(function, (a, b), check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, (a, b))
    want = torch.autograd.functional.jacobian(lambda x: torch.stack([x, x * x], 1), a)
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        assert_same(transform(lambda x: stack([x, x * x], 1))(a).detach(), want)


@both_forms
def test_compiled_with_gradients_and_out(stack):
    def function(a, b, out):
        stack([b, b], out=out)
        return stack([a, b], -1)

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for size in (3, 5):
        a, b, out = torch.rand(size, requires_grad=True), torch.arange(size), torch.empty(2, size)
        result = compiled(a, b, out)
        assert_same(result, torch.stack([a, b], -1))
        assert_same(torch.autograd.grad(result, a, result.detach())[0], a.detach())
        assert_same(out, b.float().expand(2, size))


@both_forms
@pytest.mark.parametrize("shape", [(), (2, 3), (1,) * 8])
def test_vmap(stack, shape):
    a, b = torch.rand(*shape, 4, requires_grad=True), torch.rand(shape)
    got, want = (torch.vmap(lambda a, f=f: f([a, b], -1), in_dims=-1)(a) for f in (stack, torch.stack))
    assert_same(got, want)
    assert_same(torch.autograd.grad(got, a, want.detach())[0], a.detach())


ONES = torch.ones(2, 3)


@both_forms
@pytest.mark.parametrize(
    ("tensors", "dim", "message"),
    [
        ([], 0, "got an empty list"),
        ([ONES, ONES.t()], 0, r"same shape, got \[2, 3\] at index 0 and \[3, 2\] at index 1"),
        ([ONES, torch.ones(0)], 0, "same shape"),
        ([ONES, ONES.to("meta")], 0, "one device, got cpu at index 0 and meta at index 1"),
        ([ONES], 3, "dim is out of range: it must be from -3 to 2, got 3"),
        ([ONES], -4, "dim is out of range"),
        ([torch.ones([1] * 9)], 0, "0 to 8 dims, got 9"),
        ([ONES.to(torch.float8_e5m2)], 0, "unsupported dtype torch.float8_e5m2"),
        ([ONES, ONES.to_sparse()], 0, "dense tensor"),
    ],
)
def test_bad_inputs(stack, tensors, dim, message):
    with refused(f"^stack: .*{message}"):
        stack(tensors, dim)


@both_forms
@pytest.mark.parametrize(
    ("out", "message"),
    [
        (torch.zeros(2, 3, 2), r"out must have shape \[2, 2, 3\] or no elements"),
        (torch.zeros(2, 2, 3, dtype=torch.int64), "torch.float32, can be cast to, got torch.int64"),
        (torch.zeros(0, dtype=torch.bool), "can be cast to"),
        (torch.zeros(3).expand(2, 2, 3), "must not be expanded"),
        (torch.zeros(2, 2, 3, requires_grad=True), "no derivatives"),
    ],
)
def test_bad_out(stack, out, message):
    with refused(f"^stack: .*{message}", out):
        stack([ONES, ONES], out=out)


def test_out_may_interleave_with_an_input_but_not_overlap_it():
    base = torch.arange(12.0).view(4, 3)
    for shared in (base[:, 1], base[0:4, 2].view(torch.int32), base.view(-1)[:4]):
        with refused("out must not overlap an input, but it shares memory with input 1", base):
            ao.stack([torch.ones(4), shared], 1, out=base[:, 1:])
    ao.stack([base[:, 0], base[:, 0]], 1, out=base[:, 1:])
    assert_same(base, torch.arange(0.0, 12, 3)[:, None].expand(4, 3))


def test_the_wrapper_refuses_what_is_no_list_of_tensors():
    for tensors in (ONES, 3, [ONES, 1.0], [None]):
        with refused("^stack: .*tensors must be"):
            ao.stack(tensors)
