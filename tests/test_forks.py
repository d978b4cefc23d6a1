"""A small call touches no other thread. Once OpenMP has started its pool, a forked worker would hang in it."""

import sys

import pytest
from helpers import python

PROGRAM = """
import os, torch, torch_ascend_ops as ao

torch.set_num_threads(2)
x, seeds = torch.rand(4, 50), torch.arange(4)
calls = '''
ao.stateless_uniform(3, 0)
ao.stateless_exponential([4, 700], seeds, 0, 0.3)
ao.stateless_normal_(x.clone().t(), 1, whole=[60, 9])
ao.stateless_trunc_normal(3, 0, dtype=torch.float64)
ao.stateless_bernoulli(x.shape, seeds, x)
ao.stateless_randint(3, 0, 0, 9)
ao.stateless_dropout(x.double().requires_grad_(), seeds).sum().backward()
ao.stateless_randperm(300, 0)
ao.fold_in(seeds, "text")
ao.sample(x, seeds, 0, 0.7, 5, 0.9)
ao.sample_from_probs(x, seeds, 0)
ao.sample_from_logits(x[None], [1], seeds[None], [0.7], 5, 0.9)
ao.filter_logits(x, [0.7] * 4, 5, 0.9)
ao.token_logprobs(x, seeds, 0.7, 5, 0.9)
ao.token_logprobs(x.clone().requires_grad_(), seeds, 0.7, 5, 0.9)
ao.multinomial(x, 3, 1)
ao.multinomial(x, 300, 1, replacement=True)
ao.gumbel_softmax(x, seeds, hard=True)
ao.gumbel_softmax(x.clone().requires_grad_(), range(4))
'''
threads = len(os.listdir("/proc/self/task"))
for backend in ("native", "torch"):
    for call in calls.split("\\n")[1:-1]:
        with ao.use_backend(backend):
            eval(call)
        assert len(os.listdir("/proc/self/task")) == threads and torch.get_num_threads() == 2, (backend, call)
ao.stateless_uniform(10**6, 0)
assert len(os.listdir("/proc/self/task")) > threads, "a large call should use the pool"
"""


@pytest.mark.skipif(sys.platform != "linux", reason="threads are counted in /proc")
def test_small_calls_start_no_thread():
    python("-c", PROGRAM)
