"""FSDP2 over tensor parallelism trains as one device does.

torchrun --standalone --nproc-per-node 4 examples/train_sharded.py
"""

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import torch_ascend_ops as ao

DEVICE = "npu" if hasattr(torch, "npu") and torch.npu.is_available() else "cpu"
BATCH, WIDTH, STEPS = 8, 16, 5


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor, seeds: list[int]) -> Tensor:
        # Data parallelism gives each rank other samples, in a plain tensor. With a seed for each, their masks stay.
        return self.down(ao.stateless_dropout(self.up(x).relu(), seeds, 0.1))


def train(mesh: DeviceMesh | None) -> Tensor:
    torch.manual_seed(0)  # the same on every rank, for the plain tensor of each step
    with torch.device("meta"):
        model = Model()
    samples = torch.arange(BATCH)
    if mesh is not None:
        plan = {"up": ColwiseParallel(use_local_output=False), "down": RowwiseParallel()}
        fully_shard(parallelize_module(model, mesh["tensor"], plan), mesh=mesh["data"])
        samples = samples.chunk(mesh["data"].size())[mesh["data"].get_local_rank()]
    model.to_empty(device=DEVICE)
    for layer in model.children():
        layer.reset_parameters()  # torch's own init. Each rank fills only its shard.

    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.5), []
    for step in range(STEPS):
        x = torch.randn(BATCH, WIDTH, device=DEVICE)[samples]
        loss = (model(x, [ao.fold_in(0, "dropout", step, sample) for sample in samples.tolist()]) - x).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses)


dist.init_process_group("hccl" if DEVICE == "npu" else "gloo")
ranks = dist.get_world_size()
tensor_ranks = min(ranks, 2)
mesh = init_device_mesh(DEVICE, (ranks // tensor_ranks, tensor_ranks), mesh_dim_names=("data", "tensor"))
ao.use_portable_random(True)

sharded = train(mesh) / ranks
dist.all_reduce(sharded)
if dist.get_rank() == 0:
    for name, losses in (("sharded", sharded), ("one device", train(None))):
        print(f"{name:>10}:", *(f"{loss:.6f}" for loss in losses.tolist()))
dist.destroy_process_group()
