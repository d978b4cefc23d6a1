"""What a route is."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ..core.box import Shard
from ..core.key import Key, RowKeys
from ..definition.distributions import NOISE, Draw
from ..definition.sampler_settings import Settings
from ..definition.sampling import Kept
from ..definition.tickets import FAULTS_OF_LOGITS, FAULTS_OF_WEIGHTS, decide, decide_top, tokens_of
from .jobs import Job
from .slabs import fill_by_copies, fill_from_digits

BoundFill = Callable[[Tensor, Tensor | None, Key], None]  # it takes the tensor to fill, the operand and the key


class Route:
    """One way to compute the definition. It implements the methods of the jobs that it serves.

    Arguments have been checked, keys have had their host values read, and a sampler has at least one row and one token.
    """

    name: str
    syncs = "never"
    capturable = "yes"
    cost = ""  # what a user loses by it, for the warning when a better route gives way
    takes_device_keys = False  # and so need not read them back
    most_words = 0  # if it bounds a launch, so that its proof can go up to the bound

    def serves(self, job: Job, device: torch.device) -> bool:
        """Whether it is meant for the job. Its proof then shows whether it works."""
        raise NotImplementedError

    def choose_helpers(self, op: str, job: Job, device: torch.device) -> None:
        """Before its proof, so that a warning about a route that it builds on names the user's call."""

    def fill(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        """Fills `out` with the draw, or with the part of it that `shard` names.

        With a seed for each row, `shard` names the part of one row.
        """
        if not self.takes_device_keys:
            key = key.move_to_host(out.device)
        if out.numel() == 0:
            return
        if not self.has_kernel_for(draw) or (draw.operand is not None and not out.is_contiguous()):
            fill_from_digits(out, draw, key, shard, out.device, self.fill_contiguous)
        elif out.is_contiguous():
            self.fill_contiguous(out, draw, key, shard)
        else:
            fill_by_copies(out, draw, key, shard, out.device, self.fill_contiguous)

    def bind_fill(self, out: Tensor, draw: Draw, shard: Shard | None) -> BoundFill:
        """`fill`, for any tensor and operand that are laid out as these are. The result holds neither."""
        draw = draw._replace(operand=None)

        def fill(out: Tensor, operand: Tensor | None, key: Key) -> None:
            self.fill(out, draw if operand is None else draw._replace(operand=operand), key, shard)

        return fill

    def has_kernel_for(self, draw: Draw) -> bool:
        """Whether `fill_dense` makes this draw, reading its operand. If not, it is asked for uniform values."""
        return draw.operand is None

    def fill_contiguous(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        if key.is_per_row:
            self.fill_rows(out, draw, key, shard)
        else:
            self.fill_dense(out, draw, key, shard)

    def fill_rows(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        """As `fill_dense`, with a seed for each index of dim 0. The draw has no operand."""
        for row, row_key in zip(out, key.each()):
            self.fill_dense(row, draw, row_key, shard)

    def fill_dense(self, out: Tensor, draw: Draw, key: Key, shard: Shard | None) -> None:
        """`out` is contiguous and not empty, and the key has one seed."""
        raise NotImplementedError

    def noise_rows(self, keys: Sequence[Key], shard: Shard, device: torch.device) -> Tensor:
        """The stream at rate 1, as a float32 row for each key."""
        noise = torch.empty(len(keys), shard.box.numel, dtype=torch.float32, device=device)
        for row, key in zip(noise, keys):
            self.fill(row, NOISE, key, None if shard.box.numel == shard.total else shard)
        return noise

    def fold_in(self, seeds: Tensor, ids: Tensor) -> Tensor:
        """The two have one shape and one device."""
        raise NotImplementedError

    def fine_noise(self, key: Key, shard: Shard, device: torch.device) -> Tensor:
        """The samplers' noise for the elements of `shard`: flat, or a row for each of the key's seeds."""
        raise NotImplementedError

    def probs_tickets(self, probs: Tensor, keys: RowKeys, first_token: int, vocabulary: int) -> Tensor:
        """For some columns of each row. A bad position on the device gives INVALID_TICKET."""
        raise NotImplementedError

    def logits_tickets(self, logits: Tensor, keys: RowKeys, settings: Settings) -> Tensor:
        """A bad position or setting on the device gives INVALID_TICKET."""
        raise NotImplementedError

    def kept_tokens(self, op: str, logits: Tensor, settings: Settings) -> Kept:
        """A bad setting on the device gives the mass INVALID_TICKET."""
        raise NotImplementedError

    def top_tickets(self, probs: Tensor, key: Key, count: int) -> Tensor:
        raise NotImplementedError

    def replaced_tickets(self, probs: Tensor, draws: Tensor) -> Tensor:
        raise NotImplementedError

    def order(self, values: Tensor) -> Tensor:
        """The stable argsort of int64 values along the last dim."""
        raise NotImplementedError

    def replaced_tokens(self, op: str, probs: Tensor, draws: Tensor) -> Tensor:
        """multinomial, with replacement."""
        tickets = self.replaced_tickets(probs, draws)
        if tickets.is_cpu:
            decide(op, "probs", tickets[:, 0], FAULTS_OF_WEIGHTS)
        return tokens_of(tickets)

    def sample_probs(self, probs: Tensor, keys: RowKeys) -> Tensor:
        return self.tokens_of_probs(keys.op, self.probs_tickets(probs, keys, 0, probs.shape[1]))

    def tokens_of_probs(self, op: str, tickets: Tensor, first_row: int = 0) -> Tensor:
        return decide(op, "probs", tickets, FAULTS_OF_WEIGHTS, first_row)

    def sample_logits(self, logits: Tensor, keys: RowKeys, settings: Settings) -> Tensor:
        return decide(keys.op, "logits", self.logits_tickets(logits, keys, settings), FAULTS_OF_LOGITS)

    def top_tokens(self, probs: Tensor, key: Key, count: int) -> Tensor:
        """multinomial, without replacement."""
        return decide_top(key.op, self.top_tickets(probs, key, count))


Chooser = Callable[[str, Job, torch.device], Route]  # route_for, for a route that builds on another
