"""The samplers on an NPU: our fill, and torch_npu's own ops."""

import contextlib
import math

import oracle
import pytest
import torch
from cann_standin import control
from fake_world import shard_of
from helpers import FLOATS, assert_same, refused
from machine import CAN_CAPTURE, OPERATOR, TENSOR_SEEDS, captured, fills, only_if

import torch_ascend_ops as ao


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
    x, prompt = torch.rand(3, 50), torch.zeros(3, 4, dtype=torch.int64)
    there = x.npu()
    for function in (
        lambda x: ao.multinomial(x, 7, 1),
        lambda x: ao.gumbel_softmax(x, 1, hard=True),
        lambda x: ao.gumbel_softmax(x, 1, 4, 0.5),
        lambda x: ao.SeededSampler([1, 2, 3], 2, 0.7, 5, 0.9)(prompt, x),
    ):
        with without_sync_where_possible("cpu"):
            got = function(there)
        torch.testing.assert_close(got.cpu(), function(x))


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
    assert ao.SeededSampler(range(6), 0)(logits, logits).cpu().isnan().all(-1).tolist() == [
        False,
        True,
        True,
        True,
        False,
        False,
    ]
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
