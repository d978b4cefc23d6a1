"""The same noise and tokens on any number of ranks: torchrun --standalone --nproc-per-node 2 examples/sharded.py"""

import hashlib

import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard, empty, init_device_mesh

import torch_ascend_ops as ao

device = "npu" if hasattr(torch, "npu") and torch.npu.is_available() else "cpu"
dist.init_process_group("hccl" if device == "npu" else "gloo")
mesh = init_device_mesh(device, (dist.get_world_size(),))

# Each rank holds a part of the vocabulary, and fills it without talking to the others.
noise = ao.stateless_exponential_(empty(8, 50_257, device_mesh=mesh, placements=[Shard(1)]), seed=42)
# The noise serves as weights here. The ranks exchange one integer for each row.
tokens = ao.sample_from_probs(noise, seeds=range(8), positions=0).full_tensor()

whole = noise.full_tensor().cpu()
if dist.get_rank() == 0:
    print("noise:", whole[0, :4], hashlib.sha256(whole.numpy().tobytes()).hexdigest()[:16])
    print("tokens:", tokens.tolist())
dist.destroy_process_group()
