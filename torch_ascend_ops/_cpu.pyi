from collections.abc import Callable, Sequence

from torch import Tensor

_Box = tuple[int, Sequence[int], Sequence[int]]
_Matrix = tuple[int, int, Sequence[int], Sequence[int]]
_Prepare = Callable[..., tuple[int, tuple[float, ...]] | None]

DISTRIBUTIONS: list[str]

class Kernels:
    @property
    def name(self) -> str: ...
    def fill(
        self,
        out: int,
        dtype: int,
        distribution: int,
        reals: Sequence[float],
        seed: int,
        offset: int,
        box: _Box,
        piece_begin: int,
        piece_end: int,
        operand: int,
        /,
    ) -> None: ...
    def fill_rows(
        self,
        out: int,
        dtype: int,
        distribution: int,
        reals: Sequence[float],
        seeds: int,
        rows: int,
        offset: int,
        box: _Box,
        piece_begin: int,
        piece_end: int,
        operand: int,
        /,
    ) -> None: ...
    def transform(
        self, words: int, count: int, distribution: int, reals: Sequence[float], dtype: int, out: int, /
    ) -> None: ...
    def sample_probs(
        self,
        probs: _Matrix,
        seeds: int,
        positions: int,
        increment: int,
        extra_offset: int,
        first_element: int,
        first_token: int,
        vocabulary: int,
        tickets: int,
        /,
    ) -> None: ...
    def top_tickets(
        self,
        probs: _Matrix,
        seeds: int,
        is_per_row: bool,
        offset: int,
        pieces: Sequence[tuple[int, int, int]],
        count: int,
        tickets: int,
        /,
    ) -> None: ...
    def sample_logits(
        self, logits: _Matrix, seeds: int, positions: int, increment: int, settings: Sequence[int], tickets: int, /
    ) -> None: ...
    def kept_tokens(self, logits: _Matrix, settings: Sequence[int], mask: int, mass: int, largest: int, /) -> None: ...

class StandardFloats:
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

def supported_kernels() -> list[Kernels]: ...
def current_kernels() -> Kernels: ...
def use_kernels(kernels: Kernels, /) -> None: ...
def fold_in(seeds: int, ids: int, count: int, out: int, /) -> None: ...
def set_parallel_for(address: int, /) -> None: ...
def set_openmp(parallel: int, thread_number: int, team_size: int, get_num_threads: Callable[[], int], /) -> None: ...
def enable_shortcuts(means: dict[str, object] | None, /) -> None: ...
def try_exponential(x: object, seed: object, offset: object, lambd: object, /) -> bool: ...
def try_fill(x: object, seed: object, parameters: list[object], prepare: _Prepare, /) -> bool: ...
def try_map(
    x: object, seed: object, parameters: list[object], prepare: _Prepare, record: Callable[..., Tensor], /
) -> Tensor | None: ...
def in_front_of_exponential_op(slow: Callable[..., Tensor], /) -> Callable[..., Tensor]: ...
def is_plain_device_fill(keys: object, x: Tensor, seed: Tensor, base: Tensor, offset: int, /) -> bool: ...
def try_fold_in(seed: object, ids: tuple[object, ...], /) -> int | None: ...
def try_sample_probs(probs: object, seeds: object, positions: object, /) -> Tensor | None: ...
def try_sample_logits(logits: object, seeds: object, positions: object, /, *settings: object) -> Tensor | None: ...
