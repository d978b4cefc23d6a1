"""Arguments of the samplers that would give a wrong result without a word, and so are refused."""

import pytest
import torch
from helpers import assert_same, refused
from torch.autograd import forward_ad

import torch_ascend_ops as ao

ROWS = torch.rand(2, 3, 4, 50, generator=torch.Generator().manual_seed(0))


def counting(*shape):
    return torch.arange(torch.Size(shape).numel()).view(shape)


@pytest.mark.parametrize("sample", [ao.sample_from_logits, ao.sample_from_probs])
@pytest.mark.parametrize(
    ("seeds", "positions", "shared_dim"),
    [
        (counting(2), 0, 1),
        ([1, 2], counting(2, 1, 1), 1),
        (counting(2, 3), 7, 2),
        (counting(2), counting(1, 3, 1), 2),
        (counting(2, 1, 4), counting(2, 1, 4), 1),
        (counting(2, 3, 4), 0, None),
        (counting(2, 3), counting(1, 1, 4), None),
        (counting(2), counting(1, 3, 4), None),
        (counting(2), counting(1, 1, 1).expand(2, 3, 4), None),  # said in full, so it is meant
    ],
)
def test_broadcasting_never_gives_two_rows_the_same_noise(sample, seeds, positions, shared_dim):
    if shared_dim:
        with refused(f"^{sample.__name__}: .* seeds or positions must vary along dim {shared_dim}"):
            sample(ROWS, seeds, positions)
        return
    each_seed = seeds.view(*seeds.shape, *[1] * (3 - seeds.dim())).expand(2, 3, 4).flatten()
    each_position = torch.as_tensor(positions).expand(2, 3, 4).flatten()
    assert_same(sample(ROWS, seeds, positions).flatten(), sample(ROWS.view(-1, 50), each_seed, each_position))


def test_rows_that_share_no_noise_need_no_positions_of_their_own():
    assert_same(ao.sample_from_logits(ROWS, [1, 2], 0, temperature=0), ROWS.argmax(-1))
    assert_same(
        ao.sample_from_logits(ROWS[:, :1, :1], [1, 2], 5)[:, 0, 0], ao.sample_from_logits(ROWS[:, 0, 0], [1, 2], 5)
    )


@pytest.mark.parametrize("name", ["temperature", "top_p", "min_p"])
@pytest.mark.parametrize("function", [ao.filter_logits, lambda x, **given: ao.token_logprobs(x, [0] * 4, **given)])
def test_a_setting_that_needs_a_gradient_is_refused(function, name):
    x, value, message = ROWS[0, 0], torch.tensor(0.7, requires_grad=True), f"{name} must .*need.* no gradient"
    for typed in (value, value.expand(4), [value] * 4):
        with refused(message):
            function(x, **{name: typed})
    with refused(message):
        torch.func.grad(lambda value: function(x, **{name: value}).sum())(value)
    with forward_ad.dual_level(), refused(message):
        function(x, **{name: forward_ad.make_dual(value.detach(), value.detach())})
    with torch.no_grad():
        assert_same(function(x, **{name: value}), function(x, **{name: 0.7}))
    assert_same(
        ao.sample_from_logits(x, range(4), 0, **{name: value}), ao.sample_from_logits(x, range(4), 0, **{name: 0.7})
    )


@pytest.mark.parametrize(
    "call",
    [
        lambda value: ao.gumbel_softmax(ROWS, 1, tau=value),
        lambda value: ao.stateless_normal(3, 1, std=value),
        lambda value: ao.stateless_dropout(ROWS, 1, value),
    ],
)
def test_a_number_that_has_a_tangent_is_refused(call):
    with forward_ad.dual_level(), refused("needs no gradient"):
        call(forward_ad.make_dual(torch.tensor(0.7), torch.tensor(1.0)))
