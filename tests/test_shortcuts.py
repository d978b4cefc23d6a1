"""The shortcuts and the plans accept, refuse and record exactly what the way through the dispatcher does."""

import contextlib
import math

import numpy as np
import pytest
import torch
from helpers import state, without_shortcuts
from hypothesis import given, settings
from hypothesis import strategies as st
from python_calls import list_our_functions
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import torch_ascend_ops as ao
from torch_ascend_ops.routes.cpu import NativeCpu
from torch_ascend_ops.routes.plain import PlainTorch

op = torch.ops.ascend.stateless_exponential_


class Subclass(torch.Tensor):
    pass


def shrunk(tensor):
    tensor.untyped_storage().resize_(tensor.nbytes - 1)
    return tensor


def in_inference(tensor):
    with torch.inference_mode():
        return tensor.clone()


def ramp():
    return torch.arange(1.0, 13).view(2, 6)


VARIANTS = [
    lambda t: t.half() if t.is_floating_point() else t.int(),
    lambda t: t.bfloat16() if t.is_floating_point() else t.view(torch.uint64),
    lambda t: t.double(),
    lambda t: t.to(torch.uint8),
    lambda t: t.bool(),
    lambda t: torch.stack([t, t], -1)[..., 1],
    lambda t: t[None],
    lambda t: t[0],
    lambda t: t[:0],
    lambda t: t[:1].expand(t.shape),
    lambda t: t.view(*t.shape, *[1] * 7),
    lambda t: torch._neg_view(-t),
    lambda t: t.to_sparse(),
    lambda t: t.to("meta"),
    lambda t: t.as_subclass(Subclass),
    lambda t: t.float().requires_grad_(),
    lambda t: t.float().requires_grad_() * 1,
    lambda t: torch.nn.Parameter(t, requires_grad=t.is_floating_point()),
    lambda t: t * math.nan,
    lambda t: t * 0,
    lambda t: -t,
    in_inference,
    shrunk,
]
MODES = [contextlib.nullcontext] * 3 + [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]


def usually(good, *others):
    """Makers of an argument, so that each of the two runs gets its own."""
    return st.one_of(*[good] * 3, *others)


def tensors(make):
    return usually(st.just(make), st.sampled_from(VARIANTS).map(lambda vary: lambda: vary(make())))


def plain(*values):
    return st.sampled_from(values).map(lambda value: lambda: value)


ODD = (None, True, 1.5, "1", np.int64(4), 2**64, -(2**63) - 1)
RATES = usually(plain(1.0, 0.3, 2), plain(0.0, 2.0**-150, 1e-45, math.nan, math.inf, -1, *ODD))


def outcome(function, makers, mode):
    arguments = [make() for make in makers]
    with mode():
        try:
            result = function(*arguments)
        except (RuntimeError, TypeError) as error:
            result = error
    if not isinstance(result, torch.Tensor):
        return type(result), str(result)
    version = None if result.is_inference() else result._version > 0 and result is arguments[0]
    values = result.is_meta or repr(result.detach().resolve_neg().tolist())  # so that NaNs are equal
    return type(result), result.dtype, values, version, result.requires_grad, result is arguments[0]


def assert_agree(function, makers, mode):
    with without_shortcuts():
        slow = outcome(function, makers, mode)
    assert outcome(function, makers, mode) == slow


@settings(max_examples=500)
@given(
    makers=st.tuples(
        tensors(ramp),
        tensors(lambda: state(-5)),
        tensors(lambda: state(8)),
        usually(plain(0, 4, -8), plain(1, -12, 2**63 - 4)),
        RATES,
    ),
    mode=st.sampled_from(MODES),
)
def test_the_op(makers, mode):
    assert_agree(op, makers, mode)


@settings(max_examples=500)
@given(
    makers=st.tuples(
        tensors(ramp),
        usually(plain(0, -1, 2**64 - 1), tensors(lambda: state(-5)), plain(*ODD)),
        usually(plain(0, 2**63 - 4), tensors(lambda: state(8)), plain(1, -4, 2**63, *ODD)),
        RATES,
    ),
    mode=st.sampled_from(MODES),
)
def test_the_fill(makers, mode):
    assert_agree(ao.stateless_exponential_, makers, mode)


REALS = usually(plain(0.0, 0.3, 1, 1.0), plain(-0.0, -1, 2**70, 10**400, 1e39, 7e4, math.nan, math.inf, *ODD))
INTS = usually(plain(0, 1, 100), plain(1.0, -1, 256, 2**63, -(2**63), *ODD))
SEEDS = usually(
    plain(0, -1, 2**64 - 1),
    tensors(lambda: state(-5)),
    tensors(lambda: torch.arange(2)),
    plain([1, 2], [1], [1, 2**64], (1, np.int64(2)), *ODD),
)
DRAWS = {
    "uniform_": (tensors(ramp), SEEDS, REALS, REALS),
    "normal_": (tensors(ramp), SEEDS, REALS, REALS),
    "normal": (plain([2, 3], [], [0], [-1]), SEEDS, REALS, REALS),
    "trunc_normal_": (tensors(ramp), SEEDS, REALS, REALS, REALS),
    "bernoulli_": (tensors(ramp), SEEDS, REALS),
    "bernoulli": (plain([2, 6], [6]), SEEDS, tensors(lambda: ramp() / 12)),
    "randint_": (tensors(lambda: ramp().long()), SEEDS, INTS, INTS),
    "dropout": (tensors(ramp), SEEDS, REALS, plain(True, True, False, 1)),
}


@pytest.mark.parametrize("name", DRAWS)
@settings(max_examples=150)
@given(data=st.data(), mode=st.sampled_from(MODES))
def test_the_other_draws(name, data, mode):
    assert_agree(getattr(ao, f"stateless_{name}"), data.draw(st.tuples(*DRAWS[name])), mode)


@settings(max_examples=200)
@given(st.lists(usually(plain(0, 7, -1, 2**63, 2**64 - 1, -(2**63)), plain(*ODD)), min_size=1, max_size=4))
def test_fold_in(makers):
    assert_agree(ao.fold_in, makers, contextlib.nullcontext)


def for_rows(good, bad, tensor):
    pairs = [(first, second) for first in good for second in (*good, *bad)]
    return usually(plain(*good) | tensors(tensor), plain(*bad, *pairs, *map(list, pairs), [good[0]], [good[0]] * 3))


@settings(max_examples=700)
@given(
    makers=st.tuples(
        tensors(ramp),
        usually(plain([1, 2**64 - 1], (0, -1)) | tensors(lambda: torch.arange(2)), plain(1, [1], range(2), [1, 2**64])),
        for_rows([0, 2**61 - 1], [-1, 2**61, *ODD], lambda: torch.tensor([3, 4])),
        for_rows([0, 0.7, None, 3e38, 1e-50], [-1e-50, 3.4028235e38, 1e39, math.nan, *ODD], lambda: torch.ones(2) * 9),
        for_rows([None, 0, 3, 2**63 - 1], [-2, 2**63, *ODD], lambda: torch.tensor([2, 5])),
        for_rows([None, 1, 0.5, 1e-45], [0, 1e-50, 1 + 1e-9, math.nan, *ODD], lambda: torch.tensor([0.5, 0.9])),
        for_rows([None, 0, 0.2, 1], [-1e-50, 1 + 1e-9, math.nan, *ODD], lambda: torch.tensor([0.0, 0.9])),
    ),
    mode=st.sampled_from(MODES),
)
def test_the_samplers(makers, mode):
    assert_agree(ao.sample_from_logits, makers, mode)
    assert_agree(ao.sample_from_probs, makers[:3], mode)
    assert_agree(ao.filter_logits, [makers[0], *makers[3:]], mode)
    assert_agree(ao.token_logprobs, [makers[0], *makers[2:]], mode)


def per_request_or_row(dtype, *values):
    """For rows of shape [2, 3, V]."""
    shapes = st.sampled_from([(), (1,), (2,), (3,), (2, 1), (1, 3), (2, 3), (6,), (2, 3, 1)])
    tensors = shapes.map(lambda shape: torch.tensor(values * 3, dtype=dtype)[: math.prod(shape)].view(shape))
    spellings = [torch.Tensor.tolist, torch.clone, lambda t: torch.stack([t, t], -1)[..., 0]]
    spellings.append(lambda t: t.double() if t.is_floating_point() else t.int())
    return st.builds(lambda tensor, spell: lambda: spell(tensor), tensors, st.sampled_from(spellings))


@settings(max_examples=300)
@given(
    seeds=usually(plain([5, 2**64 - 1]), per_request_or_row(torch.int64, 5, -6, 7)),
    positions=usually(plain(torch.arange(6).view(3, 2).t()), per_request_or_row(torch.int64, 0, 1, 2)),
    temperature=per_request_or_row(torch.float32, 0.3, 0, 9),
    top_k=usually(plain(None, 2), per_request_or_row(torch.int64, 1, 0, 3)),
)
def test_the_samplers_with_leading_dims(seeds, positions, temperature, top_k):
    def logits():
        return torch.arange(48.0).view(3, 2, 8).transpose(0, 1).sin()

    assert_agree(ao.sample_from_logits, [logits, seeds, positions, temperature, top_k], contextlib.nullcontext)
    assert_agree(ao.token_logprobs, [logits, positions, temperature, top_k], contextlib.nullcontext)


@settings(max_examples=300)
@given(
    rows=tensors(ramp),
    seed=SEEDS,
    offset=usually(plain(0, 8), tensors(lambda: state(8)), plain(1, -4, 2**63, *ODD)),
    count=usually(plain(1, 6), plain(0, 7, *ODD)),
    dim=usually(plain(-1, 0), plain(2, *ODD)),
    tau=plain(1.0, 0.3, 1e-30, 1e35),
    flag=st.booleans(),
    mode=st.sampled_from(MODES),
)
def test_multinomial_and_gumbel_softmax(rows, seed, offset, count, dim, tau, flag, mode):
    assert_agree(lambda *given: ao.multinomial(*given, replacement=flag), [rows, count, seed, offset], mode)
    assert_agree(ao.gumbel_softmax, [rows, seed, offset, tau, lambda: flag, dim], mode)


def test_the_derivatives_of_dropout():
    def derivatives():
        x = ramp().requires_grad_()
        y = ao.stateless_dropout(x * x, -7, 0.4).mul_(x)
        (first,) = torch.autograd.grad(y.sum(), x, create_graph=True)
        (batched,) = torch.autograd.grad(y, x, torch.stack([x, -x]), retain_graph=True, is_grads_batched=True)
        return [each.tolist() for each in (y, first, batched, *torch.autograd.grad(first.sum(), x))]

    with without_shortcuts():
        slow = derivatives()
    assert derivatives() == slow


SAMPLER_CALLS = {
    "probs": lambda x: ao.sample_from_probs(x, [1, 2], 0),
    "logits": lambda x: ao.sample_from_logits(x, [1, 2], 0, 0.7, 3, 0.9, 0.1),
    "lists and leading dims": lambda x: ao.sample_from_logits(x[:, None], [1, 2], 0, [0.7, 1], (3, None)),
    "filter_logits": lambda x: ao.filter_logits(x, 0.7, 3),
    "token_logprobs": lambda x: ao.token_logprobs(x, [5, 4], 0.7, 3),
    "multinomial": lambda x: ao.multinomial(x, 2, 1),
    "with replacement": lambda x: ao.multinomial(x, 2, 1, 4, replacement=True),
    "gumbel_softmax": lambda x: ao.gumbel_softmax(x, 1, 4, 0.5),
}
CALLS = {
    "op": lambda x: op(x, SEED, OFFSET),
    "fill": lambda x: ao.stateless_exponential_(x, 1),
    **SAMPLER_CALLS,
    "normal": lambda x: ao.stateless_normal_(x, 1, 0, 0.02),
    "dropout": lambda x: ao.stateless_dropout(x, SEED, 0.1),
}
SEED, OFFSET = state(1), state(0)


@pytest.mark.parametrize("name", [name for name in CALLS if name not in SAMPLER_CALLS])
def test_an_ordinary_call_takes_the_shortcut_unless_the_backend_is_torch(name, monkeypatch):
    for route in (NativeCpu, PlainTorch):
        monkeypatch.setattr(route, "fill", None)
    CALLS[name](ramp())
    with torch.inference_mode():
        CALLS[name](ramp())
    with ao.use_backend("torch"), pytest.raises(TypeError, match="NoneType"):
        CALLS[name](ramp())


@pytest.mark.parametrize("name", SAMPLER_CALLS)
def test_a_repeated_sampler_call_only_runs_its_plan(name):
    names = list_our_functions(lambda: SAMPLER_CALLS[name](ramp()))
    assert 5 < len(names) < 45 and not {"route_for", "check_operand", "check_storage"} & set(names), names
    with ao.use_backend("torch"):
        assert "describe_matrix" not in list_our_functions(lambda: SAMPLER_CALLS[name](ramp()))


def watched_by(mode_type, hook):
    def watch(call):
        seen, x = [], ramp()

        def record(self, function, types, args=(), kwargs=None):
            seen.append(str(function))
            return function(*args, **kwargs or {})

        with type("Recorder", (mode_type,), {hook: record})():
            call(x)
        return seen

    return watch


def profiled(call):
    with torch.autograd.profiler.profile() as profile:
        call(ramp())
    return [event.name for event in profile.function_events]


def tangent(call):
    with forward_ad.dual_level():
        return ["ascend", str(forward_ad.unpack_dual(call(forward_ad.make_dual(ramp(), ramp()))).tangent)]


WATCHERS = {
    "a dispatch mode": watched_by(TorchDispatchMode, "__torch_dispatch__"),
    "a function mode": watched_by(TorchFunctionMode, "__torch_function__"),
    "the profiler": profiled,
    "make_fx": lambda call: [str(node.target) for node in make_fx(call)(ramp()).graph.nodes],
    "make_fx before dispatch": lambda call: [
        str(n.target) for n in make_fx(call, pre_dispatch=True)(ramp()).graph.nodes
    ],
    "forward mode": tangent,
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("watcher", WATCHERS)
def test_whatever_is_watching_sees_the_same(name, watcher):
    def ours(seen):
        return [each for each in seen if "ascend" in each or "tensor(" in each]

    with without_shortcuts():
        slow = ours(WATCHERS[watcher](CALLS[name]))
    assert slow and ours(WATCHERS[watcher](CALLS[name])) == slow
