"""stateless_dropout."""

import copy
import math

import oracle
import pytest
import torch
from helpers import FLOATS, assert_same, refused, state

import torch_ascend_ops as ao


def expected(x, seed, p):
    kept = torch.from_numpy(oracle.line(x.numel(), seed)).view(x.shape) >= torch.tensor(p)
    scale = torch.tensor(1 / (1 - p) if p < 1 else 0)
    return torch.where(kept, (x if x.dtype == torch.float64 else x.float()) * scale, 0).to(x.dtype)


@pytest.mark.parametrize("dtype", [*FLOATS, torch.float64])
@pytest.mark.parametrize("p", [0.0, 0.1, 0.9, 1.0])
def test_values(backend, dtype, p):
    x = torch.randn(33, 101, dtype=torch.float64).to(dtype)
    x[::3], x[1, ::2], x[2], x[4] = -math.inf, math.nan, 6e4, -1e-7
    for view in (x, x.t(), x[:1].expand(33, 101), x[5, 5]):
        got = ao.stateless_dropout(view, 3, p)
        assert_same(got, expected(view, 3, p))
        assert got.is_contiguous() and not got[got == 0].signbit().any()


def test_outside_training_it_is_the_input():
    x = torch.ones(3)
    assert ao.stateless_dropout(x, 1, training=False) is x
    assert_same(torch.ops.ascend.stateless_dropout(x, state(1), 0.5, False), x)
    for training in (True, False):
        with refused("^stateless_dropout: p must be from 0 to 1, got 1.5"):
            ao.stateless_dropout(x, 1, 1.5, training)
    with refused("x has the unsupported dtype torch.int64"):
        ao.stateless_dropout(x.long(), 1)


@pytest.mark.parametrize("compiled", [False, True])
def test_the_backward_draws_the_mask_again(compiled):
    x, grad, seed, saved = torch.randn(40, 50, requires_grad=True), torch.randn(50, 40).t(), state(3), []
    dropout = torch.compile(ao.stateless_dropout, fullgraph=True) if compiled else ao.stateless_dropout
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
        y = dropout(x, seed, 0.3)
    assert sum(saved) <= 2
    seed += 1
    assert_same(torch.autograd.grad(y, x, grad)[0], expected(grad, 3, 0.3))


def test_every_kind_of_derivative():
    x = torch.randn(2, 5, dtype=torch.float64, requires_grad=True)

    def dropout(x):
        return ao.stateless_dropout(x * x, [3, 4], 0.4, whole=[2, 9], start=[0, 2])

    assert torch.autograd.gradcheck(dropout, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(dropout, x)
    want = torch.autograd.grad(dropout(x).sum(), x)[0]
    torch.testing.assert_close(torch.vmap(torch.func.grad(lambda x: dropout(x).sum()))(x[None])[0], want)
    torch.testing.assert_close(torch.autograd.grad(torch.vmap(dropout)(x[None]).sum(), x)[0], want)
    torch.library.opcheck(torch.ops.ascend.stateless_dropout.default, (x, state(1), 0.3))


class Stepping(torch.nn.Module):
    """It steps its seeds in place after each use, and also uses one that it derives from them."""

    def __init__(self, function, seeds):
        super().__init__()
        self.function = function
        self.register_buffer("seeds", torch.tensor(seeds))

    def forward(self, x):
        y = self.function(x, self.seeds) + self.function(x, self.seeds + 100)
        self.seeds.add_(1)
        return y


@pytest.mark.parametrize("compiler", ["aot_eager", "inductor"])
def test_compiled_gradients_use_the_seed_from_before_its_step(compiler):
    def every_op_that_saves_a_seed(x, seeds):
        dropped = ao.stateless_dropout(x, seeds[0], 0.5) * torch.ops.ascend.stateless_dropout(x, seeds, 0.3)
        stored = torch.ops.ascend._dropped(x, "op", "dropout", [0.5], None, [], seeds, 0, None, 0, *[[]] * 6)
        return dropped + stored + ao.gumbel_softmax(x, seeds) + x * ao.stateless_normal(x.shape, seeds)

    def gradients(module):
        x = torch.linspace(1, 2, 200).view(2, 100).requires_grad_()
        return torch.autograd.grad(module(x) * module(x), x, torch.ones_like(x))[0]

    eager, compiled = (Stepping(every_op_that_saves_a_seed, [5, 50]) for _ in range(2))
    torch.testing.assert_close(gradients(torch.compile(compiled, backend=compiler, fullgraph=True)), gradients(eager))


@pytest.mark.parametrize("seeds", [state(3), torch.tensor([3, 4]), [3, 4]], ids=["one", "rows", "list"])
@pytest.mark.parametrize("layout", [torch.clone, lambda x: x.t().contiguous().t(), torch.Tensor.double])
def test_a_seed_may_change_before_the_backward(backend, seeds, layout):
    x, seeds = layout(torch.ones(2, 50)).requires_grad_(), copy.deepcopy(seeds)
    y = ao.stateless_dropout(x, seeds)
    seeds[0] += 1
    assert_same(torch.autograd.grad(y.sum(), x)[0], y.detach())
