from collections.abc import Sequence

_Box = tuple[int, Sequence[int], Sequence[int]]
_Matrix = tuple[int, int, Sequence[int], Sequence[int]]

class Kernels:
    @property
    def name(self) -> str: ...
    def fill(self, out: int, dtype: int, seed: int, offset: int, lambd: float, count: int, /) -> None: ...
    def fill_box(
        self, out: int, dtype: int, seed: int, offset: int, lambd: float, box: _Box, begin: int, end: int, /
    ) -> None: ...
    def transform(self, words: int, count: int, lambd: float, dtype: int, out: int, /) -> None: ...
    def sample_probs(
        self,
        probs: _Matrix,
        seeds: int,
        positions: int,
        increment: int,
        extra_offset: int,
        first_element: int,
        first_token: int,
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

def supported_kernels() -> list[Kernels]: ...
def fold_in(seeds: int, ids: int, count: int, out: int, /) -> None: ...
def set_parallel_for(address: int, /) -> None: ...
