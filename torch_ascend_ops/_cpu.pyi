from collections.abc import Callable, Sequence

from torch import Tensor

_Box = tuple[int, Sequence[int], Sequence[int]]
_Matrix = tuple[int, int, Sequence[int], Sequence[int]]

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
    def sample_logits(
        self,
        logits: _Matrix,
        seeds: int,
        positions: int,
        increment: int,
        temperature: int,
        top_k: int,
        top_p: int,
        tickets: int,
        /,
    ) -> None: ...

class StandardFloats:
    def __enter__(self) -> None: ...
    def __exit__(self, *exception: object) -> None: ...

def supported_kernels() -> list[Kernels]: ...
def current_kernels() -> Kernels: ...
def use_kernels(kernels: Kernels, /) -> None: ...
def fold_in(seeds: int, ids: int, count: int, out: int, /) -> None: ...
def set_parallel_for(address: int, /) -> None: ...
def enable_shortcuts(means: dict[str, object] | None, /) -> None: ...
def try_exponential(x: object, seed: object, offset: object, lambd: object, /) -> bool: ...
def in_front_of_exponential_op(slow: Callable[..., Tensor], /) -> Callable[..., Tensor]: ...
def is_plain_device_fill(keys: object, x: Tensor, seed: Tensor, base: Tensor, offset: int, /) -> bool: ...
def try_fold_in(seed: object, ids: tuple[object, ...], /) -> int | None: ...
def try_sample_probs(probs: object, seeds: object, positions: object, /) -> Tensor | None: ...
def try_sample_logits(logits: object, seeds: object, positions: object, /, *settings: object) -> Tensor | None: ...
