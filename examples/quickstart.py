"""A module that adds exponential noise, eager and compiled: the same values, and how fast they come."""

import timeit

import torch

import torch_ascend_ops as ao


class Jitter(torch.nn.Module):
    def forward(self, x: torch.Tensor, seed: torch.Tensor, offset: torch.Tensor) -> torch.Tensor:
        noise = torch.ops.ascend.stateless_exponential_(torch.empty_like(x), seed, offset)
        return x + noise


x, seed = torch.zeros(16, 151_936), torch.tensor([42])
eager = Jitter()
compiled = torch.compile(eager, fullgraph=True)

for step in range(3):
    offset = torch.tensor([step * ao.offset_increment(x.numel())])
    values = eager(x, seed, offset)
    assert torch.equal(compiled(x, seed, offset), values)
    print(f"step {step}, eager and compiled: {values[0, :4]}")

calls = {
    "eager": lambda: eager(x, seed, offset),
    "compiled": lambda: compiled(x, seed, offset),
    "with torch's exponential_": lambda: x + torch.empty_like(x).exponential_(),
}
for name, call in calls.items():
    print(f"{name}: {min(timeit.repeat(call, number=1, repeat=10)) * 1e3:.1f} ms on {torch.get_num_threads()} threads")
