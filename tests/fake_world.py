"""One rank of a large world, on torch's fake process group."""

from contextlib import contextmanager

import numpy as np
import oracle
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.testing._internal.distributed.fake_pg import FakeStore


@contextmanager
def mesh_of(rank, ranks, device="cpu"):
    dist.init_process_group(f"{device}:fake", rank=rank, world_size=ranks, store=FakeStore())
    try:
        yield init_device_mesh(device, (ranks,))
    finally:
        dist.destroy_process_group()


@contextmanager
def shard_of(local, dim, rank, ranks):
    with mesh_of(rank, ranks, local.device.type) as mesh:
        yield DTensor.from_local(local, mesh, [Shard(dim)])


def expected_noise(local, dim, rank, ranks, seed, offset, lambd=1.0):
    whole = [size * ranks if each == dim else size for each, size in enumerate(local.shape)]
    axes = [np.arange(size) + rank * size * (each == dim) for each, size in enumerate(local.shape)]
    index = np.ravel_multi_index(np.ix_(*axes), whole)
    return oracle.noise_of_large(index, torch.Size(whole).numel(), seed, offset, lambd, local.dtype).view(local.shape)
