"""ao.sample: its definition, its bounds, its odds, and that every backend gives the same tokens."""

import math

import grouped_oracle
import numpy as np
import pytest
import torch
from helpers import FLOATS, assert_same, refused, seeds
from hypothesis import example, given, settings
from hypothesis import strategies as st
from kernel_cases import awkward_rows
from scipy import stats

import torch_ascend_ops as ao
from torch_ascend_ops.definition import grouped_race

positions = st.integers(0, 2**63 - 1)


def noise(seed, position, count):
    return grouped_race.noise(torch.tensor([seed]), torch.tensor([position]), count)[0]


def expected(logits, seed, position, temperature=1.0, *filters, **options):
    with ao.use_backend("native"):
        kept = ao.filter_logits(logits, temperature, *filters, **options) > -math.inf
    return grouped_oracle.tokens(logits, kept, [seed] * len(logits), [position] * len(logits), temperature)


def test_known_answers():
    def printed(*values):  # to eight decimals, or to the last digit that float32 has
        return pytest.approx(np.float32(values), rel=0, abs=5e-9)

    assert noise(42, 7, 151_936)[[0, 1, 64, -1]].numpy() == printed(1.3313506, 0.55492765, 0.73453724, 0.11567018)
    assert noise(-3, 2**33 + 5, 64_049)[[1300, 1320, -1]].numpy() == printed(1.4683837, 0.2963766, 0.0288637)
    assert grouped_oracle.noise(-3, 2**33 + 5, [1300, 2**24 - 1]) == printed(1.4683837, 1.5942284)
    key = torch.tensor([-3]), torch.tensor([2**33 + 5])
    scores = grouped_race.scores(torch.tensor([[0.0, -3]]), torch.zeros(1, 1), torch.full((1, 1), 1.1), *key)
    assert scores[0, 1].item() == np.float32(-3.146708)


WORDS = st.integers(0, 2**32 - 1) | st.integers(0, 4096) | st.integers(2**32 - 4096, 2**32 - 1)


@settings(max_examples=300)
@given(group_word=WORDS, own_words=st.lists(WORDS, min_size=4, max_size=4))
@example(0, [0] * 4)
@example(2**32 - 1, [2**32 - 1] * 4)
def test_the_bounds_that_kernels_skip_by_hold_for_any_words(group_word, own_words):
    own = torch.tensor(own_words).repeat(16)
    values = grouped_race.noise_of_words(torch.tensor([group_word]), own).numpy()
    luck = -grouped_oracle.log(values)
    assert np.abs(luck + np.log(values.astype(float))).max() < 4e-6
    assert values.min() >= max(np.float32(group_word // 64 * 2.0**-32), 2.0**-65) and values.max() <= 16.9
    is_other = np.arange(64) != group_word % 64
    assert (values >= own.numpy() // 64 * 2.0**-26 * (1 - 1e-6))[is_other].all()


@given(
    count=st.sampled_from([1, 2, 8, 63, 64, 65, 200, 1100, 4200]),
    dtype=st.sampled_from(FLOATS),
    seed=seeds,
    position=positions,
    temperature=st.sampled_from([1.0, 1.0, 0.7, 30.0, 0.0, 1e-3, 1e-42, 2.0**100, 3e38]),
    top_k=st.sampled_from([0, 0, 1, 5, 50, 900]),
    top_p=st.sampled_from([1.0, 1.0, 1 - 2**-24, 0.95, 0.5, 0.1, 1e-3, 1e-45]),
    min_p=st.sampled_from([0.0, 0.0, 1e-45, 1e-3, 0.5, 0.999, 1.0]),
    min_p_first=st.booleans(),
)
def test_awkward_rows(backend, count, dtype, seed, position, temperature, top_k, top_p, min_p, min_p_first):
    """Some have every score tied, so any bound that is too low, or any last bit that is off, changes a token."""
    rows = awkward_rows(torch.from_numpy(grouped_oracle.noise(seed, position, np.arange(count))))
    logits = torch.stack(list(rows.values())).to(dtype)
    logits = logits[(logits < math.inf).all(-1) & (logits > -math.inf).any(-1)]
    filters = temperature, top_k, top_p, min_p
    got = ao.sample(logits, [seed] * len(logits), position, *filters, min_p_first=min_p_first)
    # filter_logits also gives -inf to a kept token whose quotient overflows, and such a token never wins.
    assert_same(got, expected(logits, seed, position, *filters, min_p_first=min_p_first))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("count", [1, 2, 8, 17, 64])
def test_many_short_rows(kernels, count, dtype):
    """The kernel gives each a lane of a vector. In half of them all scores lie within a few ulps."""
    rows = 203
    seeds, places = torch.randint(-(2**63), 2**63 - 1, (rows,)), torch.randint(2**63 - 1, (rows,))
    temperatures = torch.tensor([1, 0.7, 1.3, 0, 1e-42, 3e38, 2.5]).repeat(29)
    logits = torch.randn(count, rows).t() * 2
    logits[::2] = grouped_race.noise(seeds, places, count).log()[::2] * temperatures[::2, None].clamp(0.1, 9)
    logits[::5, 1::2] = -math.inf
    logits = logits.to(dtype)
    top_k = torch.tensor([0, 64, -1, 0, 0, 2] * 34)[:rows]
    kept = ao.filter_logits(logits, temperatures, top_k) > -math.inf
    want = grouped_oracle.tokens(logits, kept, seeds.tolist(), places.tolist(), temperatures)
    assert_same(ao.sample(logits, seeds, places, temperatures, top_k), want)
    for value, problem in (math.nan, "has a NaN"), (math.inf, "has a NaN"), (-math.inf, "has nothing"):
        logits[21] = value
        with refused(f"row 21 of logits {problem}"):
            ao.sample(logits, seeds, places)


def test_a_winner_at_the_very_edge_of_the_nucleus(backend):
    """top_p goes float by float across the mass above the unfiltered winner, where only exact masses can tell."""
    row = torch.randn(3000) * 2
    for seed in range(4):
        winner = ao.sample(row, seed, 0)
        above = row.double().softmax(0)[row > row[winner]].sum().float().clamp(min=1e-3)
        top_p = (above.view(torch.int32) + torch.arange(-12, 13, dtype=torch.int32)).view(torch.float32)
        logits = row.expand(len(top_p), -1)
        got = ao.sample(logits, [seed] * len(top_p), 0, top_p=top_p)
        assert_same(got, expected(logits, seed, 0, 1.0, None, top_p))
        assert row[winner] == row.max() or (got[0] != winner and got[-1] == winner)


@pytest.mark.parametrize("filters", [(1.0,), (0.8, 50, 0.95), (1.0, None, 0.1), (1.3, 20_000), (1.0, None, 0.9, 0.02)])
def test_long_rows_in_any_layout(kernels, filters):
    logits = torch.randn(4, 151_936) * torch.tensor([1, 4, 1e-3, 2])[:, None]
    logits[3] = logits[3].round()
    want = expected(logits, 5, 9, *filters)
    for laid_out in (logits, logits.t().contiguous().t(), logits.repeat(1, 2)[:, :151_936]):
        assert_same(ao.sample(laid_out, [5] * 4, 9, *filters), want)


def test_the_last_token_of_the_longest_row(kernels):
    logits = torch.full((2**24,), -math.inf, dtype=torch.bfloat16)
    logits[1320], logits[-1] = 0, 1.6875  # their noise is 0.2963766 and 1.5942284, whose ratio is e^1.6825
    assert ao.sample(logits, -3, 2**33 + 5) == 2**24 - 1
    logits[-1] = 1.6796875
    assert ao.sample(logits, -3, 2**33 + 5) == 1320


@pytest.mark.parametrize("varying", ["seeds", "positions"])
@pytest.mark.parametrize("count", [3, 64, 200])
def test_the_odds(varying, count):
    logits, draws = torch.randn(count) * 1.5, torch.arange(400_000)
    key = (draws, 3) if varying == "seeds" else (torch.full_like(draws, 5), draws)
    tokens = ao.sample(logits.expand(len(draws), -1), *key, 1.2)
    odds = (logits.double() / 1.2).softmax(0)
    assert stats.chisquare(tokens.bincount(minlength=count), odds * len(draws)).pvalue > 0.001
    repeats = (tokens[1:] == tokens[:-1]).sum().item()  # neighbouring keys are independent
    assert stats.binomtest(repeats, len(draws) - 1, odds.square().sum().item()).pvalue > 0.001


def test_the_odds_under_filters():
    logits, filters = torch.randn(300), (0.9, 100, 0.8, 0.05)
    odds = ao.filter_logits(logits, *filters).double().softmax(0)
    counts = ao.sample(logits.expand(200_000, -1), torch.arange(200_000), 0, *filters).bincount(minlength=300)
    assert not counts[odds == 0].any() and stats.chisquare(counts[odds > 0], odds[odds > 0] * 200_000).pvalue > 0.001


def test_a_tail_of_weights_at_one_in_a_billion_gets_its_odds():
    torch.set_num_threads(2)
    logits, draws = torch.full((2**14,), math.log(1e-9)), 1_500_000
    logits[77] = 0
    wins = (ao.sample(logits.expand(draws, -1), torch.arange(draws), 0) != 77).sum().item()
    assert wins > 5 and stats.binomtest(wins, draws, (len(logits) - 1) * 1e-9).pvalue > 0.001  # 25 are due


@pytest.mark.parametrize("temperature", [3e38, 2.0**127, 1e-45, 1e-38])
def test_extreme_temperatures_keep_the_odds(temperature):
    gap = float(np.float32(temperature))
    logits = torch.tensor([gap, -gap]).expand(20_000, 2)
    hits = ao.sample(logits, torch.arange(20_000), 0, temperature).sum().item()
    assert stats.binomtest(hits, 20_000, 1 / (1 + math.e**2)).pvalue > 0.001


@given(count=st.integers(1, 300), padding=st.integers(1, 5000), seed=seeds)
def test_padding_changes_nothing(backend, count, padding, seed):
    logits, keys = torch.randn(4, count), (ao.fold_in(seed, range(4)), 7)
    padded = torch.nn.functional.pad(logits, (0, padding), value=-math.inf)
    for filters in [(), (0.7, 50, 0.9, 0.01), (1.0, 400)]:
        assert_same(ao.sample(padded, *keys, *filters), ao.sample(logits, *keys, *filters))


def test_each_row_has_its_own_key_and_settings(backend):
    logits, row_seeds, row_positions = torch.randn(2, 3, 500), [7, 2**64 - 1], torch.arange(6).view(2, 3) * 2**60
    filters = [0.0, 1.3], torch.tensor([[0, 5, 1], [50, -1, 9]]), [1.0, 0.8], 0.01
    got = ao.sample(logits, row_seeds, row_positions, *filters, min_p_first=True)
    for b, t in np.ndindex(2, 3):
        own = filters[0][b], filters[1][b, t].item(), filters[2][b], filters[3]
        assert got[b, t] == expected(
            logits[b, t][None], row_seeds[b], row_positions[b, t].item(), *own, min_p_first=True
        )


def test_min_p_first_changes_the_nucleus(backend):
    logits = torch.tensor([0.4, 0.3, 0.1, 0.1, 0.1]).log().expand(300, -1)
    for min_p_first, tokens in ((False, {0, 1}), (True, {0})):  # 0.4 is half of what min-p leaves, and more
        assert set(ao.sample(logits, range(300), 0, 1.0, None, 0.55, 0.5, min_p_first=min_p_first).tolist()) == tokens


def spoiled(value, place=(1, 70)):
    logits = torch.randn(3, 300)
    logits[place] = value
    return logits


@pytest.mark.parametrize(
    "arguments",
    [
        (spoiled(math.nan), range(3), 0),
        (spoiled(math.nan, (2, 299)).half(), range(3), 0, 0),
        (spoiled(math.inf), range(3), 0, 1.0, 5, 0.9),
        (spoiled(-math.inf, 1), range(3), 0),
        (spoiled(0), 1, 0),
        (spoiled(0), range(3), 0, -1),
        (spoiled(0), range(3), 0, 1, -2),
        (spoiled(0), range(3), 0, 1, 5, [1, 0, 1]),
        (spoiled(0), range(3), 0, 1, 5, 1, 1.5),
        (spoiled(0).long(), range(3), 0),
        (spoiled(0)[None], [1], 0),
        (torch.empty(3, 0), range(3), 0),
        (torch.zeros(1).expand(1, 2**24 + 1), [1], 0),
        ([1.0], 1, 0),
    ],
)
def test_bad_input_gets_the_errors_of_sample_from_logits(backend, arguments):
    messages = []
    for function in (ao.sample, ao.sample_from_logits):
        with pytest.raises(ao.InvalidArgumentError) as caught:
            function(*arguments)
        assert caught.value.op == function.__name__
        messages.append(caught.value.problem)
    assert messages[0] == messages[1]


def test_positions_go_up_to_the_largest_int64(backend):
    with refused(f"^sample: positions must be from 0 to {2**63 - 1}, got -1"):
        ao.sample(torch.zeros(3), 1, -1)
    assert ao.sample(torch.zeros(0, 3), [], 0).shape == (0,)


def test_huge_logits_beside_minus_infinity_are_no_nan(backend):
    logits = torch.tensor([3e38, -math.inf]).repeat_interleave(128).repeat(2)[None]
    assert_same(ao.sample(logits, [1], 0), expected(logits, 1, 0))


class Step(torch.nn.Module):
    def forward(self, logits, seeds, positions, top_p):
        return ao.sample(logits, seeds, positions, 0.8, 20, top_p, 0.01, min_p_first=True)


def test_compiled_exported_and_batched():
    def inputs(rows, count):
        return torch.randn(rows, count), torch.arange(rows), torch.arange(rows) * 3, torch.rand(rows) / 2 + 0.5

    step, rows = Step(), {0: torch.export.Dim("rows")}
    compiled = torch.compile(step, fullgraph=True, dynamic=True)
    program = torch.export.export(step, inputs(4, 99), dynamic_shapes=[rows] * 4)
    for arguments in (inputs(5, 99), inputs(7, 99)):
        for function in (compiled, program.module(), program.run_decompositions().module(), torch.vmap(step)):
            assert_same(function(*arguments), step(*arguments))
    assert step(*(each.to("meta") for each in inputs(5, 9))).shape == (5,)
