"""What each of four real processes checks. test_sharding.py starts them with torchrun."""

import functools
import itertools
import math

import oracle
import torch
import torch.distributed as dist
from helpers import assert_same, refused, state
from portable_cases import portable
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Replicate, Shard, distribute_tensor, init_device_mesh
from torch.distributed.tensor.debug import CommDebugMode
from torch.distributed.tensor.placement_types import _StridedShard
from torch.utils._python_dispatch import TorchDispatchMode

import torch_ascend_ops as ao
from torch_ascend_ops.core.sharding import whole_of

op = torch.ops.ascend.stateless_exponential_


def spread(tensor, mesh, placements):
    return distribute_tensor(tensor, mesh, placements, src_data_rank=None)


def layouts(meshes, rank):
    for mesh in meshes:
        for placements in itertools.product([Replicate(), *map(Shard, range(rank))], repeat=mesh.ndim):
            yield mesh, placements


def assert_shard_of(got, whole):
    assert got.shape == whole.shape
    assert_same(got.to_local(), spread(whole, got.device_mesh, got.placements).to_local())


class Exchanged(TorchDispatchMode):
    """The bytes that this rank gives to collectives."""

    total = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if DTensor in types:
            return NotImplemented
        if "c10d" in func.namespace and "wait" not in func.__name__ and "wrap" not in func.__name__:
            self.total += args[0].nbytes
        return func(*args, **kwargs or {})


def check_fill(meshes):
    for shape, dtype in [
        ((7, 3, 50), torch.float32),
        ((5, 140_001), torch.bfloat16),
        ((), torch.float16),
        ((0, 5), torch.float32),
    ]:
        want = oracle.noise(shape, 5, 12, 0.3, dtype)
        for (mesh, placements), backend in itertools.product(layouts(meshes, len(shape)), ("native", "torch")):
            x = spread(torch.zeros_like(want), mesh, placements)
            with CommDebugMode() as communication, ao.use_backend(backend):
                assert op(x, state(5), state(4), 8, 0.3) is x
            assert communication.get_total_counts() == 0
            assert_shard_of(x, want)


def check_fill_of_views_and_in_other_modes(meshes):
    for mesh, placements in layouts(meshes[:1], 2):
        assert_shard_of(
            ao.stateless_exponential_(spread(torch.zeros(6, 9), mesh, placements).t(), 1), oracle.noise((9, 6), 1)
        )
        with torch.inference_mode():
            x = ao.stateless_exponential_(
                spread(torch.zeros(6, 9), mesh, placements), spread(state(1), mesh, [Replicate()])
            )
            assert_shard_of(x, oracle.noise((6, 9), 1))
        leaf = spread(torch.ones(6, 9), mesh, placements).requires_grad_()
        (ao.stateless_exponential_(leaf * 2, 1) * leaf).sum().backward()
        assert_same(leaf.grad.full_tensor(), oracle.noise((6, 9), 1))


def check_every_draw_on_plain_and_strided_shards(meshes):
    strided = [
        (meshes[1], [_StridedShard(0, split_factor=2), Shard(0)]),  # FSDP over tensor parallelism
        (meshes[1], [_StridedShard(1, split_factor=3), Replicate()]),
        (meshes[0], [_StridedShard(0, split_factor=2)]),
    ]
    for shape in ((8, 12), (11, 7)) if torch.__version__ >= "2.13" else [(8, 12)]:  # uneven strided shards are recent
        p, seeds = torch.rand(shape), torch.arange(shape[0])
        fills = [
            lambda x: ao.stateless_exponential_(x, 1),
            lambda x: ao.stateless_normal_(x, 1),
            lambda x, seeds=seeds: ao.stateless_uniform_(x, seeds),
            lambda x, p=p: ao.stateless_bernoulli_(x, 1, p),
            lambda x: ao.stateless_randint_(x.long(), 1, 0, 1000),
        ]
        for (mesh, placements), fill in itertools.product([*layouts(meshes[:2], 2), *strided], fills):
            assert_shard_of(fill(spread(torch.zeros(shape), mesh, placements)), fill(torch.zeros(shape)))
        for mesh, placements in layouts(meshes[:2], 2):
            x = spread(p, mesh, placements).requires_grad_()
            for seed in (1, seeds):
                dropped = ao.stateless_dropout(x, seed)
                assert_shard_of(dropped.detach(), ao.stateless_dropout(p, seed))
                assert_shard_of(torch.autograd.grad(dropped, x, x.detach())[0], ao.stateless_dropout(p, seed))
            assert_shard_of(ao.gumbel_softmax(x, seeds, hard=True).detach(), ao.gumbel_softmax(p, seeds, hard=True))
            assert_shard_of(ao.stateless_bernoulli_(torch.zeros_like(x), 1, x), ao.stateless_bernoulli(shape, 1, p))


def check_ranks_outside_the_mesh(meshes):
    x = ao.stateless_exponential_(spread(torch.zeros(6), DeviceMesh("cpu", [3, 1]), [Shard(0)]), 1)
    want = {3: oracle.noise((6,), 1)[:3], 1: oracle.noise((6,), 1)[3:]}
    assert_same(x.to_local(), want.get(dist.get_rank(), torch.empty(0)))


def check_compiled(meshes):
    def step(x, seed, seeds):
        op(x, seed, torch.zeros_like(seed))
        return ao.sample_from_probs(x, seeds, 1)

    # One rank compiles first, so that the others find its graph in the cache that they share.
    def fill_in_turns(x):
        for first in (True, False):
            if (dist.get_rank() == 0) == first:
                torch.compile(lambda x: ao.stateless_exponential_(x, 3), fullgraph=True)(x)
            dist.barrier()
        return x

    assert_shard_of(fill_in_turns(spread(torch.zeros(8, 12), meshes[0], [Shard(1)])), oracle.noise((8, 12), 3))
    assert_shard_of(fill_in_turns(spread(torch.zeros(8, 12), meshes[2], [Shard(0)])), oracle.noise((8, 12), 3))
    assert_shard_of(fill_in_turns(spread(torch.zeros(3, 9), meshes[0], [Shard(1)])), oracle.noise((3, 9), 3))
    compiled = torch.compile(step, fullgraph=True, backend="aot_eager")
    for seed, shape in [(1, (5, 11)), (2, (5, 11)), (3, (7, 13))]:
        x, want = spread(torch.zeros(shape), meshes[1], [Shard(0), Shard(1)]), oracle.noise(shape, seed)
        tokens = compiled(x, state(seed), torch.arange(shape[0]))
        assert_shard_of(x, want)
        assert_shard_of(tokens, oracle.tokens(want, range(shape[0]), [1] * shape[0]))


def check_refusals(meshes):
    for placement in (_StridedShard(0, split_factor=2), Partial()):
        x = DTensor.from_local(torch.ones(4, 4), meshes[0], [placement], shape=(16, 4), stride=(4, 1))
        with refused("placements of probs"):
            ao.sample_from_probs(x, range(16), 0)
    with refused("placements of self must be Shard or Replicate", x.to_local()):
        ao.stateless_exponential_(x, 1)
    with refused("whole and start are for plain tensors"):
        ao.stateless_normal_(spread(torch.ones(4), meshes[0], [Shard(0)]), 1, whole=[8])
    misshapen = DTensor.from_local(torch.ones(3), meshes[0], [Shard(0)], shape=(16,), stride=(1,))
    with refused(r"must have shape \[4\]", misshapen.to_local()):
        ao.stateless_exponential_(misshapen, 1)
    with refused("all plain tensors or all DTensors"):
        ao.stack([torch.ones(4), spread(torch.ones(4), meshes[0], [Shard(0)])])
    probs = torch.ones(3, 8)
    probs[2, 0] = math.nan  # only rank 0 holds it, and all must raise
    with refused("row 2 of probs has a NaN"):
        ao.sample_from_probs(spread(probs, meshes[0], [Shard(1)]), range(3), 0)


def check_tokens(meshes):
    tied = oracle.fine_noise((1, 11), 0, 4)
    tied[0, :4] = 0
    for probs in (
        torch.rand(5, 3),
        torch.rand(3, 170_001).half(),
        tied,
        torch.rand(9, 8) * torch.tensor([1e9, 9e9]).repeat_interleave(4),
    ):
        rows = len(probs)
        want = oracle.tokens(probs, range(rows), [1] * rows)
        for (mesh, placements), backend in itertools.product(layouts(meshes, 2), ("native", "torch")):
            with ao.use_backend(backend), torch.inference_mode(backend == "torch"):
                sharded = spread(probs, mesh, placements)
                with Exchanged() as exchanged:
                    tokens = ao.sample_from_probs(sharded, range(rows), 1)
                assert_shard_of(tokens, want)
            assert exchanged.total == placements.count(Shard(1)) * 8 * len(tokens.to_local())


def check_other_functions(meshes):
    x, weights = torch.randn(5, 6), torch.randn(5, 6)
    sparse = ((x > 0.8) * 200).byte()
    for mesh, placements in layouts(meshes, 2):
        sharded = spread(x, mesh, placements).requires_grad_()
        for dim, hard in itertools.product((0, 1), (False, True)):
            leaf = x.clone().requires_grad_()
            got, want = (
                whole_of(ao.gumbel_softmax(sharded, 1, hard=hard, dim=dim)),
                ao.gumbel_softmax(leaf, 1, hard=hard, dim=dim),
            )
            torch.testing.assert_close(got, want)
            torch.testing.assert_close(
                torch.autograd.grad(got, sharded, weights)[0].full_tensor(), torch.autograd.grad(want, leaf, weights)[0]
            )
        for dim, other in itertools.product(range(3), (placements, [Shard(0)] * mesh.ndim)):
            stacked = whole_of(ao.stack([sharded, spread(sparse, mesh, other)], dim))
            assert_same(stacked, torch.stack([x, sparse], dim))
            assert_same(torch.autograd.grad(stacked, sharded, stacked.detach())[0].full_tensor(), x)
        for dim, keepdim in itertools.product((None, 0, 1), (False, True)):
            assert_same(
                ao.any(spread(sparse, mesh, placements), dim, keepdim).full_tensor(), torch.any(sparse, dim, keepdim)
            )
        plain = sharded.detach()
        assert_same(
            ao.stack([plain] * 2, out=spread(torch.zeros(2, 5, 6), mesh, placements)).full_tensor(), x.expand(2, 5, 6)
        )
        assert_same(
            ao.any(plain > 1, 0, out=spread(torch.zeros(6).bool(), mesh, [Shard(0)] * mesh.ndim)).full_tensor(),
            (x > 1).any(0),
        )
        assert_shard_of(
            ao.sample_from_logits(sharded, range(5), 0, 0.7, 4), ao.sample_from_logits(x, range(5), 0, 0.7, 4)
        )
        assert_shard_of(ao.token_logprobs(sharded, range(5), 0.7).detach(), ao.token_logprobs(x, range(5), 0.7))
        assert_shard_of(ao.filter_logits(sharded[None], top_k=2).detach(), ao.filter_logits(x[None], top_k=2))
        assert_shard_of(ao.multinomial(sharded.abs(), 2, 1), ao.multinomial(x.abs(), 2, 1))
    cancelling = DTensor.from_local(torch.tensor([(-1.0) ** dist.get_rank()]), meshes[0], [Partial()])
    assert not ao.any(cancelling).full_tensor()


def check_portable_random_takes_the_seed_of_the_first_rank(meshes):
    def layers(seed, place):
        torch.manual_seed(seed)
        first = torch.nn.init.trunc_normal_(place(torch.empty(8, 6)), std=0.02, a=-0.01, b=0.02)
        return first, torch.nn.functional.dropout(first), torch.randn_like(first), first.abs().multinomial(2)

    with portable():
        for mesh, placements in layouts(meshes, 2):
            expected = layers(mesh.mesh.flatten()[0].item(), torch.clone)
            got = layers(dist.get_rank(), functools.partial(spread, mesh=mesh, placements=placements))
            for sharded, whole in zip(got, expected):
                assert_shard_of(sharded, whole)


if __name__ == "__main__":
    dist.init_process_group("gloo")
    grid = init_device_mesh("cpu", (2, 2), mesh_dim_names=("outer", "inner"))
    every_mesh = [init_device_mesh("cpu", (4,)), grid, grid["outer"]]
    for name, check in list(globals().items()):
        if name.startswith("check_"):
            torch.manual_seed(0)
            check(every_mesh)
            if dist.get_rank() == 0:
                print(name, "passed", flush=True)
    dist.barrier()
    dist.destroy_process_group()
