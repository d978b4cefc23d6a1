"""What holds for every fill and for dropout: a seed for each row, blocks of a whole, ops and transforms."""

import io

import numpy as np
import oracle
import pytest
import torch
from helpers import assert_same, refused, state, strided
from hypothesis import given, settings
from hypothesis import strategies as st

import torch_ascend_ops as ao
from torch_ascend_ops.routes import slabs

ascend = torch.ops.ascend
PARAMETERS = {
    "uniform": (-1.0, 2.0),
    "normal": (0.5, 2.0),
    "trunc_normal": (0.0, 1.0, -1.0, 3.0),
    "bernoulli": (0.4,),
    "randint": (-5, 1000),
}
# Each takes a float tensor, and gives its draw.
DRAWS = {
    "exponential": lambda x, seed, **block: ao.stateless_exponential_(x, seed, 8, 0.5, **block),
    "dropout": lambda x, seed, **block: ao.stateless_dropout(x.fill_(3), seed, 0.3, **block),
    "bernoulli of a tensor": lambda x, seed, **block: ao.stateless_bernoulli_(x, seed, torch.tensor(0.4), **block),
} | {
    name: lambda x, seed, name=name, **block: getattr(ao, f"stateless_{name}_")(
        x.int() if name == "randint" else x, seed, *PARAMETERS[name], **block
    )
    for name in PARAMETERS
}
every_draw = pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)


@st.composite
def blocks(draw):
    whole = draw(st.lists(st.sampled_from([1, 2, 3, 7, 70]), min_size=1, max_size=3))
    start = [draw(st.integers(0, size - 1)) for size in whole]
    return whole, start, [draw(st.integers(0, size - at) | st.just(size - at)) for size, at in zip(whole, start)]


@every_draw
@settings(max_examples=20)
@given(block=blocks(), slab=st.sampled_from([50, 300, slabs.SLAB]), data=st.data())
def test_a_block_and_a_row_get_their_own_numbers(backend, monkeypatch, draw, block, slab, data):
    whole, start, shape = block
    ours = tuple(slice(at, at + size) for at, size in zip(start, shape))
    seeds = [2**64 - 1 - 5 * row for row in range(shape[0])]
    monkeypatch.undo()
    one_seed = draw(torch.empty(whole), 9)[ours]
    rows = [draw(torch.empty(whole[1:]), seed)[ours[1:]] for seed in seeds[:3]]
    monkeypatch.setattr(slabs, "SLAB", max(slab, torch.Size(shape).numel() // 9))
    assert_same(draw(data.draw(strided(shape, torch.float32)), 9, whole=whole, start=start), one_seed)
    per_row = draw(data.draw(strided(shape, torch.float32)), seeds, whole=[-1, *whole[1:]], start=[99, *start[1:]])
    for got, want in zip(per_row, rows):
        assert_same(got, want)


@every_draw
def test_every_spelling_of_rows_seeds(draw):
    want = torch.stack([draw(torch.empty(5), seed) for seed in range(3)])
    for seeds in (range(3), (0, 1, 2), np.arange(3), torch.arange(3), torch.arange(3).int(), torch.arange(6)[::2] // 2):
        assert_same(draw(torch.empty(3, 5), seeds), want)
    assert_same(draw(torch.empty(3, 2), [0, 1, 2], whole=np.array([3, 5])), want[:, :2])  # padded sequences


def test_a_block_far_into_a_huge_tensor(backend):
    got = ao.stateless_uniform(9, 3, whole=2**62, start=2**61 - 2)
    assert_same(got, torch.from_numpy(oracle.line(9, 3, 2**61 - 2)))


@pytest.mark.parametrize(
    "draw",
    [
        lambda x, seed: ao.multinomial(x, 3, seed, 4),
        lambda x, seed: ao.multinomial(x, 9, seed, state(4), replacement=True),
        lambda x, seed: ao.gumbel_softmax(x, seed, 4),
    ],
)
def test_the_samplers_take_a_seed_for_each_row(backend, draw):
    x = torch.rand(3, 5000)
    assert_same(draw(x, [4, 5, 6]), torch.stack([draw(row, seed) for row, seed in zip(x, [4, 5, 6])]))
    with refused("seed"):
        draw(x[0, :3], torch.arange(3))


@every_draw
@pytest.mark.parametrize(
    ("seed", "block", "message"),
    [
        ([1], {}, r"one for each index of dim 0 of shape \[2, 3\], got 1"),
        (torch.arange(3), {}, r"seed must be .* \[2\] for a seed for each row"),
        (torch.ones(2), {}, "seed must hold integers"),
        (1, {"start": [0, 0]}, "start needs whole"),
        (1, {"whole": [6]}, "must have the tensor's 2 dims"),
        (1, {"whole": []}, "must have the tensor's 2 dims"),
        (1, {"whole": [4, 4], "start": [0, 2]}, r"block of shape \[2, 3\] at start=\[0, 2\] leaves whole=\[4, 4\]"),
        (1, {"whole": [4, 4], "start": [-1, 0]}, "leaves whole"),
        (1, {"whole": [2**40, 2**40]}, r"at most 2\*\*62"),
    ],
)
def test_bad_seeds_and_blocks(draw, seed, block, message):
    x = torch.full((2, 3), 3.0)
    with refused(f"^stateless_.*{message}", x):
        draw(x, seed, **block)


@every_draw
def test_one_seed_for_a_block_of_one_row(draw):
    block, whole = {"whole": [4, 5], "start": [2, 0]}, draw(torch.empty(4, 5), 7)
    assert_same(draw(torch.empty(1, 5), torch.tensor(7), **block), whole[2:3])
    assert_same(draw(torch.empty(1, 5), [7], **block), whole[:1])
    with refused("ambiguous"):
        draw(torch.empty(1, 5), state(7), **block)


@every_draw
def test_vmap_is_one_call_for_any_batch(draw):
    def sample(seed):
        return draw(seed.new_empty(2, 5, dtype=torch.float32), seed, whole=[3, 9], start=[1, 2])

    def in_rows(seeds):
        return draw(torch.empty(len(seeds), 5), seeds)

    compiled = [
        torch.compile(f, fullgraph=True, dynamic=True, backend="aot_eager") for f in (torch.vmap(sample), in_rows)
    ]
    for count in (3, 6, 7):
        seeds = torch.arange(count)
        with torch.compiler.set_stance("default" if count == 3 else "fail_on_recompile"):
            assert_same(compiled[0](seeds), torch.stack([sample(seed) for seed in seeds]))
            assert_same(compiled[1](seeds), in_rows(seeds))
    nested = torch.arange(6).view(2, 3)
    assert_same(torch.vmap(torch.vmap(sample))(nested).flatten(0, 1), torch.vmap(sample)(nested.flatten()))
    assert_same(torch.vmap(lambda x: draw(x, 4))(torch.empty(2, 5)), draw(torch.empty(5), 4).expand(2, 5))


@pytest.mark.parametrize("name", PARAMETERS)
def test_the_ops(name):
    parameters, block = PARAMETERS[name], {"whole": [4, 9], "start": [1, 2]}
    functional, in_place = (getattr(ascend, f"stateless_{name}{end}").default for end in ("", "_"))
    want = getattr(ao, f"stateless_{name}")([4, 9], 5, *parameters)[1:3, 2:5]
    assert_same(functional([2, 3], state(5), *parameters, **block), want)
    assert_same(in_place(torch.empty_like(want), torch.tensor(5), *parameters, **block), want)
    if name != "randint":
        assert_same(
            functional([7], state(5), dtype=torch.float16), getattr(ao, f"stateless_{name}")(7, 5, dtype=torch.float16)
        )
    assert functional([2], state(5), *parameters, device="meta").is_meta
    torch.library.opcheck(functional, ([2, 3], torch.arange(2), *parameters), block)
    torch.library.opcheck(in_place, (want.clone(), state(5), *parameters))


class Everything(torch.nn.Module):
    def forward(self, x, seed):
        seeds = ao.fold_in(seed, torch.arange(x.shape[0]), "rows")
        return (
            *(draw(x * 2, each) for draw in DRAWS.values() for each in (seed, seeds)),
            ascend.stateless_bernoulli(x.shape, seed, x),
            ascend.stateless_dropout(x, seeds, 0.2),
            ao.stateless_randperm(x.shape[0], seed),
            ao.multinomial(x, 9, seeds, replacement=True),
            ao.filter_logits(x, 0.5, 3, min_p=0.5),
            ao.token_logprobs(x, x.argmax(-1), top_k=1),
        )


@pytest.mark.parametrize("how", ["inductor", "export", "decomposed"])
def test_all_of_them_in_one_graph(how):
    if how == "decomposed" and torch.__version__ < "2.8":
        pytest.skip("this torch cannot save a graph that holds an infinity")
    if how == "inductor":
        module = torch.compile(Everything(), fullgraph=True, dynamic=True)
    else:
        shapes, file = ({0: torch.export.Dim("rows", min=2, max=99)}, None), io.BytesIO()
        program = torch.export.export(Everything(), (torch.rand(3, 6), state(1)), dynamic_shapes=shapes)
        torch.export.save(program.run_decompositions() if how == "decomposed" else program, file)
        module = torch.export.load(io.BytesIO(file.getvalue())).module()
    arguments = torch.rand(5, 6), state(2)
    for got, want in zip(module(*arguments), Everything()(*arguments), strict=True):
        assert_same(got, want)


@pytest.mark.parametrize("decomposed", [False, True])
def test_an_exported_block_gives_a_single_row_its_own_numbers(decomposed):
    class Blocks(torch.nn.Module):
        def forward(self, x, seeds):
            block = {"whole": (2**24, 128), "start": (8, 64)}
            noise = [ao.stateless_normal(x.shape, seeds, **block), ao.stateless_exponential(x.shape, seeds, **block)]
            return ao.stateless_dropout(x, seeds, 0.5, **block), *noise

    x, seeds, batch = torch.ones(4, 64), torch.arange(4), {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(Blocks(), (x, seeds), dynamic_shapes=(batch, batch))
    graph = (program.run_decompositions() if decomposed else program).module()
    for alone, in_batch in zip(graph(x[:1], seeds[2:3]), Blocks()(x, seeds), strict=True):
        assert_same(alone[0], in_batch[2])
