"""The ops under torch.compile, torch.export, vmap and autograd."""

import io

import numpy as np
import oracle
import pytest
import torch
from helpers import assert_same, refused, state
from torch._dynamo.testing import CompileCounterWithBackend
from torch._inductor.utils import run_and_get_code
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

import torch_ascend_ops as ao
from torch_ascend_ops.doctor.cases import CASES

op = torch.ops.ascend.stateless_exponential_


class Noisy(torch.nn.Module):
    def forward(self, x, seed, offset):
        return x + op(torch.empty_like(x), seed, offset, 4, 2.0)


class EveryOp(torch.nn.Module):
    def forward(self, x, seed):
        noise = torch.ops.ascend.stateless_exponential(x.shape, seed, torch.zeros_like(seed))
        both = ao.stack([x, ao.stateless_exponential_(x * 2, ao.fold_in(seed, 1), 4), noise], 1)
        seeds = ao.fold_in(seed, torch.arange(x.shape[0]))
        tokens = ao.sample_from_probs(x, seeds, 3), ao.sample_from_logits(x, seeds, 1, 0.7, 3, 0.9)
        return (
            both,
            ao.any(both > 2, [0, -1]),
            *tokens,
            ao.multinomial(x, 2, seed),
            ao.gumbel_softmax(x, seed, hard=True),
        )


class OurCalls(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "namespace", None) == "ascend":
            self.calls.append((function, args, kwargs))
        return function(*args, **kwargs or {})


@pytest.mark.parametrize("info", CASES, ids=lambda info: info.name)
def test_opcheck(info):
    with OurCalls() as ours:
        for arguments in info.samples(torch.device("cpu")):
            info.function(*arguments)
    assert ours.calls
    for call in ours.calls[:3]:
        torch.library.opcheck(*call)


def test_opcheck_of_the_other_overloads():
    ascend, x = torch.ops.ascend, torch.rand(2, 3)
    torch.library.opcheck(op.default, (x.t(), state(1), state(8), 4, 0.3))
    torch.library.opcheck(ascend.stateless_exponential.default, ([2, 3], state(1), state(0)), {"dtype": torch.float16})
    torch.library.opcheck(ascend.stack.default, ([x.clone().requires_grad_(), x.double().requires_grad_()], 1))
    torch.library.opcheck(ascend.stack.out, ([x, x], 1), {"out": torch.zeros(2, 2, 3, dtype=torch.float64)})
    torch.library.opcheck(ascend.any.out, (x, [1]), {"out": torch.zeros(2, dtype=torch.uint8)})
    torch.library.opcheck(
        ascend._stack.default, ([torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)] * 2, 0)
    )


@pytest.mark.parametrize("dynamic", [False, True])
def test_inductor_compiles_once_for_every_seed_and_offset(dynamic):
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(Noisy(), fullgraph=True, dynamic=dynamic, backend=counter)
    for step in range(3):
        x = torch.ones(3 + step * dynamic, 7)
        assert_same(compiled(x, state(-step), state(8 * step)), x + oracle.noise(x.shape, -step, 8 * step + 4, 2.0))
    assert counter.frame_count == 1
    with refused("multiple of 4"):
        compiled(x, state(1), state(1))


def test_inductor_fills_an_input_in_place():
    x = torch.zeros(4, 5)
    result, (code,) = run_and_get_code(
        torch.compile(lambda x, s, o: op(x, s, o), fullgraph=True), x, state(1), state(0)
    )
    assert result is x
    assert_same(x, oracle.noise((4, 5), 1))
    assert "ascend._draw" in code and "empty_strided_cpu(" not in code and "cpp_fused" not in code


def test_inductor_fills_views():
    def fill_views(x, seed):
        ao.stateless_exponential_(x[0], seed)
        ao.stateless_exponential_(x[1:].t(), seed, 4)

    x = torch.zeros(3, 4)
    torch.compile(fill_views, fullgraph=True)(x, state(1))
    assert_same(x, torch.cat([oracle.noise((1, 4), 1), oracle.noise((4, 2), 1, 4).t()]))


@pytest.mark.parametrize("dynamic", [None, True])
def test_the_wrappers_compile_with_changing_ints(dynamic):
    def draw(x, seed, step):
        first = ao.stateless_exponential_(x, seed, step * ao.offset_increment(x.numel()))
        return first, ao.stateless_exponential(x.shape, ao.fold_in(seed, step, 7), dtype=torch.float16)

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(draw, fullgraph=True, dynamic=dynamic, backend=counter)
    for step, seed in enumerate([5, 6, 2**63 + 5, 2**64 - 1, 2**40, -9], 2):
        first, second = compiled(torch.empty(6), seed, step)
        assert_same(first, oracle.noise((6,), seed, 4 * step))
        assert_same(second, oracle.noise((6,), ao.fold_in(seed, step, 7), dtype=torch.float16))
    assert counter.frame_count <= 3


def test_numpy_seeds_and_settings_compile():
    def draw(x, seed, seeds, temperature):
        noise = ao.stateless_exponential(x.shape, ao.fold_in(seed, seed), seed)
        return noise, ao.sample_from_logits(x, seeds, seed, temperature, seed)

    arguments = torch.rand(2, 9), np.int32(4), np.array([1, 2]), np.float64(0.5)
    for got, want in zip(torch.compile(draw, fullgraph=True, backend="aot_eager")(*arguments), draw(*arguments)):
        assert_same(got, want)


def test_a_graph_break_does_not_let_the_compiler_into_a_kernel():
    counter = CompileCounterWithBackend("eager")

    @torch.compile(backend=counter)
    def draw(x, seed, offset):
        with ao.use_backend("torch"):  # this breaks the graph
            return op(x, seed, offset)

    assert_same(draw(torch.empty(5), state(1), state(0)), oracle.noise((5,), 1))
    assert counter.op_count <= 1


def test_every_function_compiles_with_dynamic_shapes():
    compiled = torch.compile(EveryOp(), fullgraph=True, dynamic=True)
    for rows in (3, 4, 5):
        arguments = torch.rand(rows, 2 * rows), state(rows)
        with torch.compiler.set_stance("default" if rows == 3 else "fail_on_recompile"):
            results = compiled(*arguments)
        for got, want in zip(results, EveryOp()(*arguments), strict=True):
            assert_same(got, want)


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("decompose", [False, True])
def test_export_saves_and_loads(strict, decompose):
    shapes = {"x": {0: torch.export.Dim("rows", min=2, max=1000)}, "seed": None}
    program = torch.export.export(EveryOp(), (torch.rand(3, 6), state(1)), dynamic_shapes=shapes, strict=strict)
    file = io.BytesIO()
    torch.export.save(program.run_decompositions() if decompose else program, file)
    file.seek(0)
    arguments = torch.rand(5, 6), state(2)
    for got, want in zip(torch.export.load(file).module()(*arguments), EveryOp()(*arguments), strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("inference", [False, True])
def test_meta_and_fake_tensors(inference):
    want = [(each.shape, each.dtype) for each in EveryOp()(torch.rand(3, 6), state(1))]
    with torch.inference_mode(inference):
        with FakeTensorMode():
            fake = EveryOp()(torch.empty(3, 6), torch.empty(1, dtype=torch.int64))
        meta = EveryOp()(torch.empty(3, 6, device="meta"), state(1, "meta"))
    assert [(each.shape, each.dtype) for each in fake] == [(each.shape, each.dtype) for each in meta] == want


def test_vmap_over_seeds_and_offsets():
    seeds, offsets = torch.tensor([[1], [2], [3]]), torch.tensor([[0], [8]])
    want = torch.stack([torch.stack([oracle.noise((2, 5), seed, offset) for offset in (0, 8)]) for seed in (1, 2, 3)])
    for draw in (torch.ops.ascend.stateless_exponential, ao.stateless_exponential):
        nested = torch.vmap(torch.vmap(draw, in_dims=(None, None, 0)), in_dims=(None, 0, None))
        assert_same(nested((2, 5), seeds, offsets), want)
    over_seeds = torch.vmap(lambda seed: ao.stateless_exponential((2, 5), seed))
    assert_same(torch.compile(over_seeds, fullgraph=True, backend="aot_eager")(seeds[:, 0]), want[:, 0])

    assert over_seeds(seeds[:0, 0]).shape == (0, 2, 5)

    x = torch.zeros(2, 3, 5)
    version = x._version
    torch.vmap(op, in_dims=(1, 0, None), out_dims=1)(x, seeds, state(0))
    assert_same(x.transpose(0, 1), want[:, 0])
    assert x._version > version
    with refused("self must be batched", x):
        torch.vmap(lambda seed: op(x, seed, state(0)))(seeds)
    with refused("multiple of 4", x):
        torch.vmap(op, in_dims=(0, None, 0))(x, state(9), torch.tensor([[0], [1]]))


def overwrite_a_row(x):
    y = x * x
    ao.stateless_exponential_(y[0], 1)
    return (y * x).sum()


def test_gradients_through_an_overwritten_tensor():
    x = torch.rand(2, 3, requires_grad=True)
    want = torch.stack([oracle.noise((3,), 1), 3 * x[1].detach() ** 2])
    for function in (overwrite_a_row, torch.compile(overwrite_a_row, fullgraph=True)):
        torch.testing.assert_close(torch.autograd.grad(function(x), x)[0], want)
    torch.testing.assert_close(torch.func.grad(overwrite_a_row)(x), want)
    torch.testing.assert_close(torch.func.jacfwd(overwrite_a_row)(x), want)
    torch.testing.assert_close(torch.vmap(torch.func.grad(overwrite_a_row))(x[None])[0], want)
    torch.testing.assert_close(torch.autograd.grad(torch.vmap(overwrite_a_row)(x[None]).sum(), x)[0], want)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x.detach(), torch.ones(2, 3))
        torch.testing.assert_close(forward_ad.unpack_dual(overwrite_a_row(dual)).tangent, want.sum())


def test_overwriting_a_saved_tensor_is_noticed():
    saved, x = torch.ones(3), torch.ones(3, requires_grad=True)
    y = (x * saved).sum()
    ao.stateless_exponential_(saved, 1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


def test_a_parameter_can_be_initialised():
    with torch.no_grad():
        assert_same(ao.stateless_exponential_(torch.nn.Parameter(torch.empty(4)), 1).detach(), oracle.noise((4,), 1))


@pytest.mark.parametrize(("reentrant", "compiled"), [(False, False), (True, False), (False, True)])
def test_checkpointing_recomputes_the_same_noise(reentrant, compiled):
    def scaled(x):
        return checkpoint(
            lambda x: x * ao.stateless_exponential_(torch.empty_like(x), 1),
            x,
            use_reentrant=reentrant,
            preserve_rng_state=False,
        )

    x = torch.ones(5, requires_grad=True)
    (torch.compile(scaled, fullgraph=True, backend="aot_eager") if compiled else scaled)(x).sum().backward()
    assert_same(x.grad, oracle.noise((5,), 1))
