"""A route's first use on a device: inputs on which a wrong kernel shows, and the CPU's answers to them."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..core.box import Box, Shard
from ..core.key import Key, RowKeys
from ..core.transfers import CPU
from ..definition.distributions import DISTRIBUTIONS, RANDINT, UNIFORM, UNIT, Draw, Words
from ..definition.sampler_settings import Settings
from ..definition.stream import DTYPES, LANES, ROUND, offset_increment
from ..definition.tickets import tokens_of, top_tokens_of
from ..errors import AscendError
from .base import Route
from .jobs import FILLS, Job, Kind

OP = "proof"
LONG_ROW = LANES + 300  # crosses a row of the stream
SMALLEST_SEED, SMALLEST_TOKEN = 69, 89_062  # where the stream has its smallest value


class Trial(NamedTuple):
    name: str
    got: Tensor
    want: Tensor
    ulps: int = 0  # allowed in float32; 16 bits may then be one step off


def ulps_apart(got: Tensor, want: Tensor) -> int | None:
    """The largest difference in units of the last place. None if the two cannot be compared."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return None
    if not got.is_floating_point():
        return int(not torch.equal(got, want))
    bits = {2: torch.int16, 4: torch.int32, 8: torch.int64}[got.itemsize]
    return int((got.view(bits).long() - want.view(bits).long()).abs().max()) if got.numel() else 0


def allowed_ulps(in_float32: int, dtype: torch.dtype) -> int:
    return in_float32 if dtype == torch.float32 else min(in_float32, int(dtype.is_floating_point))


def _int64(values: Any) -> Tensor:
    return torch.tensor(values, dtype=torch.int64, device=CPU)


class _Prover:
    def __init__(self, route: Route, cpu: Route, device: torch.device) -> None:
        self.route, self.cpu, self.device = route, cpu, device

    def noise(self, rows: int, columns: int) -> Tensor:
        return self.cpu.noise_rows([Key.of_ints(OP, 1)], Shard.whole(rows * columns), CPU).view(rows, columns)

    def on_device(self, key: Key, with_offset: bool) -> Key:
        offset = (_int64([key.offset - 4]).to(self.device), 4) if with_offset else (None, 0)
        return Key(OP, _int64([key.seed]).to(self.device), 0, *offset)

    def fill(self, job: Job) -> Iterator[Trial]:
        distribution = DISTRIBUTIONS[job.distribution]
        first, *others = (dtype for dtype in distribution.dtypes if dtype != torch.float64)
        is_grid = distribution.words is Words.GRID
        # Across a round, whose block carries into the counter's high word.
        cases = [(first, ROUND + 300, 0, Key.of_ints(OP, -(2**40) - 3, 2**34 - 4))] if is_grid else []
        cases.append((first, SMALLEST_TOKEN + 1 if is_grid else 20_006, 0, Key.of_ints(OP, SMALLEST_SEED)))
        cases += [(dtype, 1001, -1, Key.of_ints(OP, 2**63 + 5)) for dtype in (first, *others)]
        for dtype, count, example, key in cases:
            shard, shape = None, [count]
            if job.kind is Kind.FILL_SHARD or (job.kind is Kind.FILL_ROWS and count > 1001):
                shard = Shard(Box.within((5, count // 5), (1, count // 5 - 77), (4, 77)), count // 5 * 5)
                shape = [shard.box.numel]
            is_on_host = job.kind is Kind.FILL or (job.kind is Kind.FILL_SHARD and not is_grid and count > 1001)
            there = key if is_on_host else self.on_device(key, is_grid)
            if job.kind is Kind.FILL_ROWS:
                key, shape = key._replace(seed_tensor=_int64([key.seed, 1, -1])), [3, *shape]
                there = there._replace(seed_tensor=key.tensors["seed"].to(self.device))
            parameters = distribution.examples[example]
            if distribution is RANDINT and dtype != first:  # a cast that saturates shows in the upper half
                parameters = torch.iinfo(dtype).min + 1, torch.iinfo(dtype).max
            draw = here = Draw.of(OP, job.distribution, dtype, *parameters)
            if distribution.words is Words.OPERAND:
                operand = (self.noise(1, math.prod(shape)).view(shape) / 2).to(
                    dtype if dtype in DTYPES else torch.float32
                )
                draw, here = draw._replace(operand=operand.to(self.device)), draw._replace(operand=operand)
            got, want = (torch.empty(shape, dtype=dtype, device=each) for each in (self.device, CPU))
            self.route.fill(got, draw, there, shard)
            self.cpu.fill(want, here, key, shard)
            yield Trial(f"{want.numel():,} values of {dtype}", got, want, distribution.device_ulps)
        if self.route.most_words and distribution is UNIFORM:
            yield self.end_of_longest_fill(job, self.route.most_words)

    def end_of_longest_fill(self, job: Job, count: int) -> Trial:
        """A closed generator might lay a long fill out otherwise."""
        key, got = Key.of_ints(OP, 3), torch.empty(count, dtype=torch.float32, device=self.device)
        self.route.fill(got, UNIT, key if job.kind is Kind.FILL else self.on_device(key, False), None)
        want = torch.empty(1000, dtype=torch.float32, device=CPU)
        self.cpu.fill(want, UNIT, key, Shard(Box.run(count - len(want), len(want)), count))
        return Trial(f"the last of {count:,} uniform values", got[-len(want) :], want)

    def fold_in(self) -> Iterator[Trial]:
        edges = _int64([0, 1, -1, 2**24 + 1, 2**31, 2**32 - 1, 2**63 - 1, -(2**63), 0x123456789ABCDEF])
        seeds, ids = (each.contiguous() for each in torch.broadcast_tensors(edges[:, None], edges))
        got = self.route.fold_in(seeds.to(self.device), ids.to(self.device))
        yield Trial("seeds", got, self.cpu.fold_in(seeds, ids))

    def fine_noise(self) -> Iterator[Trial]:
        key = Key.of_ints(OP, SMALLEST_SEED)
        block = Box.within((2, SMALLEST_TOKEN + 1), (0, SMALLEST_TOKEN - 200), (2, 201))
        for shard in (Shard.whole(LONG_ROW), Shard(block, 2 * SMALLEST_TOKEN + 2)):
            got, want = self.route.fine_noise(key, shard, self.device).cpu(), self.cpu.fine_noise(key, shard, CPU)
            # The last bits of the device's logarithm can move a value's place in its cell by a step or two.
            close = (got - want).abs() <= 2.0**-44 + want * 2.0**-20
            yield Trial("the samplers' noise", close, torch.ones_like(close))

    def long_weights(self) -> Tensor:
        """The smallest noise just wins, then just loses to a token in the stream's next row."""
        noise = self.cpu.fine_noise(Key.of_ints(OP, SMALLEST_SEED), Shard.whole(LONG_ROW), CPU)
        weights = (noise * 0.5).repeat(2, 1)
        weights[:, -1] = noise[-1]
        weights[:, SMALLEST_TOKEN] = noise[SMALLEST_TOKEN] * noise.new_tensor([1.01, 0.99])
        return weights

    def short_weights(self) -> Tensor:
        weights = self.noise(12, 300)
        weights[1], weights[2], weights[3] = weights[1].round(), weights[2] * 1e37, weights[3] * 1e-42
        weights[4, 7], weights[5, 299], weights[6, 0], weights[7] = math.nan, math.inf, -1, 0
        return weights

    def row_keys(self, rows: Tensor) -> tuple[RowKeys, RowKeys]:
        """For the device, and for the CPU."""
        if rows.shape[1] == LONG_ROW:
            seeds, positions = _int64([SMALLEST_SEED] * len(rows)), _int64([0] * len(rows))
        else:
            seeds = torch.arange(-3, len(rows) - 3, device=CPU) * 0x123456789ABCDEF
            positions = torch.arange(len(rows), device=CPU) * (2**31 + 1)
        keys = RowKeys(OP, seeds, positions, offset_increment(rows.shape[1]))
        return keys._replace(seeds=seeds.to(self.device), positions=positions.to(self.device)), keys

    def probs(self) -> Iterator[Trial]:
        for weights in (*(self.short_weights().to(dtype) for dtype in DTYPES), self.long_weights()):
            (there, here), columns = self.row_keys(weights), weights.shape[1]
            want = tokens_of(self.cpu.probs_tickets(weights, here, 0, columns))
            yield Trial(f"tokens of {columns:,}", self.route.sample_probs(weights.to(self.device), there), want)
        weights = self.short_weights()
        (there, here), place = self.row_keys(weights), (700, 1000)
        got = self.route.tokens_of_probs(OP, self.route.probs_tickets(weights.to(self.device), there, *place))
        yield Trial("a shard's tokens", got, tokens_of(self.cpu.probs_tickets(weights, here, *place)))

    def logits_and_settings(self) -> list[tuple[Tensor, Settings]]:
        short = self.noise(12, 300)
        short[:4], short[4], short[5, ::2] = short[:4].round().clamp(max=2), 0, -math.inf
        short[4, ::3], short[9, 7], short[10, 299], short[11] = -0.0, math.nan, math.inf, -math.inf
        per_row = Settings(
            short.new_tensor([0, 1, 0.5, 2, 0, 1, 1e-30, 0.7, 3e38, 1, 1, 1]),
            _int64([0, 5, -1, 299, 3, 200, 1, 50, 0, 0, 0, 0]),
            short.new_tensor([1, 0.5, 0.1, 1, 1, 0.9, 1, 0.95, 0.01, 1, 1, 1]),
            short.new_tensor([0, 0, 0, 0.5, 1, 0.2, 0, 0.01, 0, 0, 0, 0]),
        )
        numbers = Settings(0.7, 50, 0.95), Settings(top_p=0.3), Settings(min_p=0.1), Settings(0.0)
        # Ties from one end of a row to the other, so that they lie on different cores.
        tied = self.noise(1, LONG_ROW).mul(2).round().clamp(max=9)
        for_tied = Settings(0.7, 50, 0.3), Settings(top_p=0.7), Settings(0.0)
        in_each_dtype = [(short.to(dtype), per_row) for dtype in DTYPES]
        return [*in_each_dtype, *((short, each) for each in numbers), *((tied, each) for each in for_tied)]

    def settings_there(self, settings: Settings) -> Settings:
        return settings.mapped(lambda setting, values: values.to(self.device))

    def logits(self) -> Iterator[Trial]:
        for logits, settings in [*self.logits_and_settings(), (self.long_weights().log(), Settings())]:
            there, here = self.row_keys(logits)
            got = self.route.sample_logits(logits.to(self.device), there, self.settings_there(settings))
            yield Trial(
                f"tokens of {logits.shape[1]:,}", got, tokens_of(self.cpu.logits_tickets(logits, here, settings))
            )

    def kept(self) -> Iterator[Trial]:
        for logits, settings in self.logits_and_settings():
            got = self.route.kept_tokens(OP, logits.to(self.device), self.settings_there(settings))
            want = self.cpu.kept_tokens(OP, logits, settings)
            good = tokens_of(want.mass) >= 0
            yield Trial("masses", got.mass, want.mass)
            yield Trial("the kept tokens", got.mask.cpu()[good], want.mask[good])
            yield Trial("the largest logits", got.largest.cpu()[good] + 0, want.largest[good] + 0)  # either zero

    def top_tokens(self) -> Iterator[Trial]:
        one = Key.of_ints(OP, SMALLEST_SEED)
        per_row = one._replace(seed_tensor=torch.arange(12, device=CPU))
        short, long = self.short_weights(), self.long_weights()[0]
        for weights, key, count in ((short, one, 9), (short, per_row, 1), (long, one, 2)):
            got = self.route.top_tokens(weights.to(self.device), key, count)
            yield Trial(
                f"tokens of {weights.shape[-1]:,}", got, top_tokens_of(self.cpu.top_tickets(weights, key, count))
            )

    def with_replacement(self) -> Iterator[Trial]:
        weights = self.short_weights()
        draws = ((self.noise(12, 50) / 23).double().sqrt() * 2**62).long()
        draws[:, 0], draws[:, 1] = 0, 2**62 - 1
        got = self.route.replaced_tokens(OP, weights.to(self.device), draws.to(self.device))
        yield Trial("tokens", got, tokens_of(self.cpu.replaced_tickets(weights, draws)))

    def order(self) -> Iterator[Trial]:
        values = 2**62 + (self.noise(2, 3000) * 500).long()  # with ties, and all one number in float32
        yield Trial("the order", self.route.order(values.to(self.device)), self.cpu.order(values))

    def trials(self, job: Job) -> Iterator[Trial]:
        if job.kind in FILLS:
            return self.fill(job)
        by_kind: dict[Kind, Callable[[], Iterator[Trial]]] = {
            Kind.FOLD_IN: self.fold_in,
            Kind.PROBS: self.probs,
            Kind.LOGITS: self.logits,
            Kind.KEPT: self.kept,
            Kind.TOP_TOKENS: self.top_tokens,
            Kind.WITH_REPLACEMENT: self.with_replacement,
            Kind.ORDER: self.order,
            Kind.FINE_NOISE: self.fine_noise,
        }
        return by_kind[job.kind]()


def fault_of(route: Route, cpu: Route, job: Job, device: torch.device) -> str | None:
    """What went wrong, or None if `route` gave the answers of `cpu`."""
    # An error of the caller's own earlier work surfaces here, and is not blamed on the route.
    torch.get_device_module(device).synchronize(*([] if device.type == "mps" else [device]))
    try:
        for name, got, want, allowed in _Prover(route, cpu, device).trials(job):
            ulps = ulps_apart(got.cpu(), want)
            if ulps is None or ulps > allowed_ulps(allowed, want.dtype):
                by = f" by up to {ulps:,} ulps" if want.is_floating_point() else ""
                return f"{name} differed from the CPU's{by}"
    except torch.OutOfMemoryError:
        raise  # this says nothing of the route
    except AscendError as error:
        return error.problem
    except Exception as error:  # a compiler can raise anything
        return f"{type(error).__name__}: {str(error).strip()[:500]}"
    return None
