"""stateless_dropout."""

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
    if not compiled:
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
