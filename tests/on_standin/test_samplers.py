"""The samplers on an NPU: our fill, and torch_npu's own ops."""

import contextlib
import math
import warnings

import oracle
import pytest
import torch
from cann_standin import control
from fake_world import shard_of
from helpers import FLOATS, assert_same, refused
from hypothesis import given, settings
from hypothesis import strategies as st
from kernel_cases import assert_same_kept, kept_by
from machine import CAN_CAPTURE, IS_OLD_CHIP, OPERATOR, TENSOR_SEEDS, captured, fills, only_if

import torch_ascend_ops as ao
from torch_ascend_ops.core.placement import UNSHARDED
from torch_ascend_ops.definition import cutoff as cutoffs
from torch_ascend_ops.definition import sampling
from torch_ascend_ops.definition.sampler_settings import Settings
from torch_ascend_ops.doctor.cases import rows as samples
from torch_ascend_ops.routes.ascend.cutoff import weigh_kept
from torch_ascend_ops.routes.ascend.steps import find_steps
from torch_ascend_ops.routes.choice import PLAIN_TORCH, route_for
from torch_ascend_ops.routes.jobs import Job, Kind

pytestmark = pytest.mark.usefixtures("proved")


def without_sync_where_possible(seeds_on):
    return (
        control.no_sync() if OPERATOR == TENSOR_SEEDS or (OPERATOR and seeds_on == "cpu") else contextlib.nullcontext()
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("seeds_on", ["cpu", "npu"])
def test_tokens_are_the_cpus_at_one_launch_a_row(dtype, seeds_on):
    rows = torch.rand(5, 700).to(dtype)
    per_row = [
        torch.tensor([1, -1, 3, 4, 2**62]),
        torch.arange(5),
        torch.tensor([0, 0.1, 1, 1, 2]),
        torch.tensor([0, 5, 700, 50, 1]),
        torch.tensor([1, 0.9, 0.1, 0.5, 1]),
    ]
    there, per_row_there = rows.npu(), [each.to(seeds_on) for each in per_row]
    with control.launches() as launches, without_sync_where_possible(seeds_on):
        from_probs, from_logits = (
            ao.sample_from_probs(there, *per_row_there[:2]),
            ao.sample_from_logits(there, *per_row_there),
        )
    assert_same(from_probs, oracle.tokens(rows, per_row[0].tolist(), range(5)))
    assert_same(from_logits, ao.sample_from_logits(rows, *per_row))
    assert len(fills(launches)) == (10 if OPERATOR else 0)


def test_the_other_functions():
    x = torch.rand(3, 50)
    there = x.npu()
    for function in (
        lambda x: ao.multinomial(x, 7, 1),
        lambda x: ao.multinomial(x, 7, [1, -2, 3], 8),
        lambda x: ao.multinomial(x, 70, 1, 4, replacement=True),
        lambda x: ao.multinomial(x, 70, [1, -2, 3], replacement=True),
        lambda x: ao.gumbel_softmax(x, [1, -2, 3], 4),
        lambda x: ao.filter_logits(x, 0.7, 20, 0.9, 0.5),
        lambda x: ao.filter_logits(x, 0.7, 20, 0.9, 0.5, min_p_first=True),
        lambda x: ao.token_logprobs(x, x.argmax(-1), 0.7, 0, 0.9, 0.5, min_p_first=True),
        lambda x: ao.stateless_randperm(99, 1, dtype=torch.int32, device=x.device),
        lambda x: ao.gumbel_softmax(x, 1, hard=True),
        lambda x: ao.gumbel_softmax(x, 1, 4, 0.5),
    ):
        with without_sync_where_possible("cpu"):
            got = function(there)
        torch.testing.assert_close(got.cpu(), function(x))


def test_log_probabilities_and_their_gradients():
    x, results = torch.randn(4, 50), []
    for device in ("cpu", "npu"):
        logits, tokens = x.to(device, copy=True).requires_grad_(), x.topk(2).indices[:, 1].to(device)
        logprobs = ao.token_logprobs(logits, tokens, [0.7, 1, 2, 0], [9, -1, 1, 0], 0.95, 0.01)
        logprobs.backward(torch.ones(4).to(device))
        results.append([logprobs.detach().cpu(), logits.grad.cpu()])
    assert results[0][0].isfinite().tolist() == [True, True, False, False]
    torch.testing.assert_close(*results)


def test_a_bad_row_has_no_log_probability():
    logits = torch.tensor([[0, 0], [0, math.nan], [0, math.inf], [-math.inf] * 2, [0, 0], [0, 0]]).npu()
    tokens, min_p = torch.tensor([1, 0, 0, 0, 2, 0]).npu(), torch.tensor([0.5] * 5 + [2]).npu()
    assert_same(ao.token_logprobs(logits, tokens, min_p=min_p), torch.tensor([-math.log(2)] + [math.nan] * 5))
    assert ao.filter_logits(logits, min_p=min_p).cpu().isnan().all(-1).tolist() == [0, 1, 1, 1, 0, 1]


def tied_rows(rows, columns, levels, seed):
    """With few levels, most tokens tie. Some are -inf, and zeros have either sign."""
    generator = torch.Generator().manual_seed(seed)
    logits = (torch.randn(rows, columns, generator=generator) * levels).round() / levels
    logits[:, 1:][torch.rand(rows, columns - 1, generator=generator) < seed % 4 / 3.01] = -math.inf
    return logits


def check_cutoffs(logits, here, there):
    """A token rarely shows a weight's last bit, or one token too many in the nucleus."""
    on_device = logits.npu()
    route = route_for("test", Job(Kind.KEPT), on_device.device)
    with control.launches() as launches, control.no_sync():
        cutoff = route.find_cutoffs("test", on_device, there, needs_mass=True)
        mask = route.mark_kept("test", on_device, cutoff)
    assert logits.shape[1] == 1 or not any(launch["ai_cpu"] for launch in launches)
    assert_same_kept(
        [mask.cpu(), cutoff.mass.cpu()[:, 0], cutoff.largest.cpu()[:, 0]], kept_by(PLAIN_TORCH, logits, here)
    )
    if (steps := find_steps("test", there, logits.shape[1], on_device.device)) is not None:
        got = weigh_kept(on_device, cutoff, steps).cpu() * 2.0**-38
        want = cutoffs.weigh_kept(logits, cutoffs.find_cutoffs(logits, here, needs_mass=False))
        lightest = sampling.exp_exactly(torch.tensor(sampling.LOWEST_EXPONENT))
        assert_same(got.clamp(min=lightest), want.clamp(min=lightest))


def one_or_one_a_row(values, rows):
    each = st.sampled_from(values)
    a_row = st.lists(each, min_size=rows, max_size=rows)
    return st.tuples(each, st.just("cpu")) | st.tuples(a_row.map(torch.tensor), st.sampled_from(["cpu", "npu"]))


@only_if(not IS_OLD_CHIP)
@pytest.mark.thorough
@settings(max_examples=60)
@given(
    columns=st.sampled_from([1, 2, 126, 127, 300, 300, 1000, 5003]),
    levels=st.sampled_from([0.3, 1, 4, 1e4]),
    scale=st.sampled_from([1, 1, 1, 30, 1e-40, 6e37]),
    dtype=st.sampled_from(FLOATS),
    seed=st.integers(0, 1000),
    temperature=one_or_one_a_row([1.0, 0.7, 0.7, 3.0, 0.0], 6),
    top_k=one_or_one_a_row([50, 7, 2, 1, 0, -1, 299, 10**12], 6),
    top_p=one_or_one_a_row([0.9, 0.5, 0.05, 1.0, 1 - 2.0**-24, 1e-30], 6),
    min_p=one_or_one_a_row([0.0, 0.0, 0.1, 1.0, 1.2e-38], 6),
)
def test_logits_give_the_cpus_tokens(columns, levels, scale, dtype, seed, temperature, top_k, top_p, min_p):
    logits = (tied_rows(6, columns, levels, seed) * scale).to(dtype if 1 <= scale <= 30 else torch.float32)
    logits, temperature = logits.clamp(max=torch.finfo(logits.dtype).max), (temperature[0] * scale, temperature[1])
    here = [value for value, _ in (temperature, top_k, top_p, min_p)]
    there = [value.npu() if place == "npu" else value for value, place in (temperature, top_k, top_p, min_p)]
    seeds, on_device = range(seed, seed + 6), logits.npu()
    with control.launches() as launches, control.no_sync():
        tokens = ao.sample_from_logits(on_device, seeds, seed, *there)
    assert_same(tokens, ao.sample_from_logits(logits, seeds, seed, *here))
    assert columns == 1 or not any(launch["ai_cpu"] for launch in launches)
    check_cutoffs(logits, Settings(*here), Settings(*there))


@only_if(not IS_OLD_CHIP)
@pytest.mark.parametrize("top_k", [None, 3, 40])
@pytest.mark.parametrize(("top_p", "kept"), [(0.5, 100), (0.5 + 2.0**-24, 101), (0.004, 1), (1.0, 200)])
def test_top_p_keeps_exactly_the_first_of_equal_tokens(top_k, top_p, kept):
    """200 tokens tie, whatever top-k says. With these seeds the last that is kept wins, and the next one would."""
    logits = torch.tensor([-math.inf, 0.0]).repeat(2, 200)
    noise = {seed: oracle.fine_noise((400,), seed)[1::2] for seed in range(700)}
    seeds = [
        next(seed for seed in noise if noise[seed][:first].argmin() == first - 1)
        for first in (kept, min(kept + 1, 200))
    ]
    want = [2 * noise[seed][:kept].argmin().item() + 1 for seed in seeds]
    assert ao.sample_from_logits(logits.npu(), seeds, 0, 1.0, top_k, top_p).tolist() == want


@only_if(not IS_OLD_CHIP)
@pytest.mark.thorough
@given(
    columns=st.sampled_from([1, 8, 127, 1000]),
    scale=st.sampled_from([1, 1e-42, 1e-20, 65_000, 1e37]),
    is_wide=st.booleans(),
    seed=st.integers(0, 1000),
    data=st.data(),
)
def test_weights_give_the_cpus_tokens(columns, scale, is_wide, seed, data):
    generator = torch.Generator().manual_seed(seed)
    weights = (torch.rand(5, columns, generator=generator) + 1) * scale
    if is_wide:
        weights = 2 ** (torch.rand(5, columns, generator=generator) * 275 - 148)
    weights[:, 1::3], weights[:, 2::6] = 0.0, -0.0
    count, there = data.draw(st.integers(1, int((weights[0] > 0).sum()))), weights.npu()
    with control.launches() as launches, control.no_sync():
        tokens, several = ao.sample_from_probs(there, range(5), seed), ao.multinomial(there, count, seed)
    assert_same(tokens, ao.sample_from_probs(weights, range(5), seed))
    assert_same(several, ao.multinomial(weights, count, seed))
    assert not any(launch["ai_cpu"] for launch in launches)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.thorough
def test_a_denormal_temperature(backend):
    """A 950 would divide 0 by 0."""
    logits = torch.tensor([[0, 1e-40, 2e-40]]).repeat(20, 1)
    with ao.use_backend(backend), warnings.catch_warnings():
        warnings.simplefilter("ignore", ao.RouteWarning)
        tokens = ao.sample_from_logits(logits.npu(), range(20), 0, 1e-40)
    assert_same(tokens, ao.sample_from_logits(logits, range(20), 0, 1e-40))


def test_multinomial_takes_the_first_of_equal_scores():
    weights = oracle.fine_noise((2, 300), 3) * torch.tensor([[2.0**-20], [2.0**20]])
    for count in (1, 5):
        assert ao.multinomial(weights.npu(), count, 3).tolist() == [list(range(count))] * 2


@pytest.mark.parametrize("count", [samples.SMALLEST_TOKEN + 1, 128 * 800 - 2, 128 * 800 - 1])
def test_the_fine_noise_is_the_cpus(count):
    key = None, samples.SMALLEST_SEED, None, 0
    noise = torch.ops.ascend._fine_noise(torch.empty(count, device="npu"), *key, *UNSHARDED)
    assert_same(noise, oracle.fine_noise((count,), samples.SMALLEST_SEED))


def test_a_light_token_wins_where_it_does_on_the_cpu():
    weights, seed = samples.lightest_winner(), samples.SMALLEST_SEED
    last = [weights.shape[1] - 1]
    assert oracle.tokens(weights, [seed], [0]).tolist() == last
    assert ao.sample_from_probs(weights.npu(), seed, 0).tolist() == last
    assert ao.sample_from_logits(weights.log().npu(), seed, 0, top_k=2).tolist() == last
    assert ao.multinomial(weights.npu(), 1, seed).tolist() == [last]
    assert ao.gumbel_softmax(weights.log().npu(), seed, hard=True).cpu().argmax(-1).tolist() == last


@only_if(OPERATOR)
@pytest.mark.thorough
def test_what_a_decoding_step_costs():
    logits, seeds = tied_rows(8, 151_936, 16, 0), torch.arange(8)
    there, seeds_there = logits.npu(), seeds.npu()
    for filters, most_launches, most_syncs in (((0.7, 50, 0.95), 186 + 8, OPERATOR != TENSOR_SEEDS), ((0,), 16, 0)):
        torch.npu.reset_peak_memory_stats()
        memory, syncs = torch.npu.memory_allocated(), control.get("syncs")
        with control.launches() as launches:
            tokens = ao.sample_from_logits(there, seeds_there, seeds_there, *filters)
        assert len(launches) <= most_launches and control.get("syncs") - syncs <= most_syncs
        assert torch.npu.max_memory_allocated() - memory <= 7 * logits.nbytes
        assert not any(launch["ai_cpu"] or launch["op"] == "aclnnSort" for launch in launches)
        assert_same(tokens, ao.sample_from_logits(logits, seeds, seeds, *filters))


def test_a_bad_row_gives_minus_one():
    probs = torch.tensor([[0, 1], [1, math.nan], [1, -1], [1, math.inf], [0, 0], [0, 1]]).npu()
    positions = torch.tensor([0, 0, 0, 0, 0, -1]).npu()
    assert ao.sample_from_probs(probs, range(6), positions).tolist() == [1, -1, -1, -1, -1, -1]
    assert ao.multinomial(probs, 1, 1).tolist() == [[1], [-1], [-1], [-1], [-1], [1]]
    assert ao.multinomial(probs[0], 2, 1).tolist() == [-1, -1]

    logits = torch.tensor([[0, 99], [0, math.nan], [0, math.inf], [-math.inf] * 2, [0, 99], [0, 99]]).npu()
    for temperature in (0, 1):
        temperatures, top_p = torch.tensor([temperature] * 4 + [-1, 1]).npu(), torch.tensor([0.5] * 5 + [2]).npu()
        assert ao.sample_from_logits(logits, range(6), 0, temperatures, 1, top_p).tolist() == [1, -1, -1, -1, -1, -1]
        assert ao.sample_from_logits(logits, range(6), positions, temperature).tolist() == [1, -1, -1, -1, 1, -1]
    for filters in ({"top_k": 2}, {"top_p": 0.5}, {"top_k": 2, "top_p": 0.5}):
        wide = torch.cat([logits.cpu(), torch.full((6, 30), -math.inf)], 1).npu()
        assert ao.sample_from_logits(wide, range(6), 0, **filters).tolist() == [1, -1, -1, -1, 1, 1]
    with refused("positions must be from 0"):  # the host can see this one
        ao.sample_from_probs(probs, range(6), -1)


@only_if(CAN_CAPTURE and OPERATOR == TENSOR_SEEDS)
def test_a_decoding_step_replays():
    logits, seeds, positions = torch.rand(3, 200), torch.arange(3).npu(), torch.zeros(3, dtype=torch.int64).npu()
    there = logits.npu()

    def step():
        with pytest.raises(ao.GraphCaptureError, match="positions is on the host"):
            ao.sample_from_probs(there, seeds, 0)
        return ao.sample_from_logits(there, seeds, positions.add_(1), 0.7, 50, 0.9)

    copies = control.get("async_copies")
    graph, tokens = captured(step)
    assert control.get("async_copies") == copies  # a replay would read host memory that has been reused
    for position in (1, 2, 3):
        graph.replay()
        assert_same(tokens, ao.sample_from_logits(logits, range(3), position, 0.7, 50, 0.9))


@pytest.mark.thorough
@pytest.mark.parametrize("dim", [0, 1])
def test_a_shard_samples_with_the_whole_tensors_noise(dim):
    """The fake group's reduction leaves this rank's own ticket, as if the other rank's weights were 0."""
    local = torch.rand(4, 300)
    with shard_of(local.npu(), dim, 1, 2) as sharded:
        rows = sharded.shape[0]
        tokens = ao.sample_from_probs(sharded, range(rows), 1).to_local()
    assert_same(tokens, oracle.tokens(torch.cat([local * 0, local], dim), range(rows), [1] * rows)[-4:])
