"""What CANN's exponential kernels share: one launch fills from the start of a round."""

import torch
from torch import Tensor

from ...core.box import Shard
from ...core.key import Key
from ...definition.distributions import EXPONENTIAL, Draw
from ...definition.stream import ROUND, pieces
from ..base import Route
from ..jobs import FILLS, Job

WINDOW = 16 * ROUND  # the most scratch that a fill uses: 41 MB in float32


class CannFill(Route):
    """A route through one of CANN's exponential operators, which `name` names."""

    def serves(self, job: Job, device: torch.device) -> bool:
        return job.kind in FILLS and job.distribution == EXPONENTIAL.name

    def launch(self, out: Tensor, lambd: float, key: Key) -> None:
        """One launch, which fills `out` from the key's offset on."""
        raise NotImplementedError

    def draw_window(self, count: int, like: Tensor, lambd: float, key: Key) -> Tensor:
        """The first `count` values for `like`, in scratch."""
        scratch = like.new_empty(count)
        self.launch(scratch, lambd, key)
        return scratch

    def fill_dense(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        flat = out.view(-1)
        if shard is not None:
            self.fill_through_windows(flat, draw, key, shard)
            return
        for piece in pieces(len(flat), flat.dtype, 0, len(flat)):
            self.launch(flat[piece.begin : piece.end], draw.parameters[0], key.advance(piece.offset))

    def fill_through_windows(self, flat: Tensor, draw: Draw, key: Key, shard: Shard) -> None:
        """Fills scratch from where a round starts, and copies our elements out."""
        box, total = shard
        for piece in pieces(total, flat.dtype, box.first, box.end):
            begin = box.count_before(piece.begin)
            piece_end = box.count_before(piece.end)
            while begin < piece_end:
                rounds = (box.global_index(begin) - piece.begin) // ROUND
                origin = piece.begin + rounds * ROUND
                end = min(box.count_before(origin + WINDOW), piece_end)
                count = box.global_index(end - 1) + 1 - origin
                window = self.draw_window(count, flat, draw.parameters[0], key.advance(piece.offset + 4 * rounds))
                for local, part in box.parts(begin, end):
                    # Squeezed, since a copy takes at most 8 dims, and a box may have a ninth of size 1.
                    ours = window[part.first - origin :].as_strided(part.sizes, part.strides).squeeze()
                    flat[local : local + part.numel].view(ours.shape).copy_(ours)
                del window, ours  # before the next is allocated
                begin = end
