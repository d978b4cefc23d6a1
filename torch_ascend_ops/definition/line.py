"""A fill in torch ops for the layout `line`, where block `b` holds words `4 b` to `4 b + 3`."""

import torch
from torch import Tensor

from ..key import Key
from .box import Box
from .distributions import Draw, Words
from .philox import TensorPhilox


def fill(out: Tensor, draw: Draw, key: Key, box: Box) -> None:
    """`out` is flat and not empty, and the draw has no operand."""
    per_block = 1 if draw.distribution.words is Words.BLOCKS else 4
    is_run = len(box.sizes) == 1
    # One thread is fastest when its buffers stay in cache. A device wants few launches.
    most = 2**14 if out.is_cpu and torch.get_num_threads() == 1 else 2**17
    step = min(len(out), most * per_block if is_run else most)
    blocks = step // per_block + 2 if is_run else step
    philox = TensorPhilox(key.seed if key.seed_tensor is None else key.seed_tensor, blocks, out.device)
    for begin in range(0, len(out), step):
        part = out[begin : begin + step]
        if is_run:
            first_block, skipped = divmod(box.first + begin, per_block)
            counters = torch.arange(blocks, device=out.device) + first_block
        else:
            index = box.global_index(torch.arange(begin, begin + step, device=out.device))
            counters = index // per_block
        m = torch.stack([(words & 2**23 - 1).float() for words in philox(counters, 0, 0)], -1).mul_(2.0**-23)
        values = draw.distribution.transform(m, *draw.parameters).view(blocks, per_block)
        ours = values.view(-1)[skipped:] if is_run else values.gather(1, (index % per_block)[:, None])[:, 0]
        part.copy_(ours[: len(part)])
