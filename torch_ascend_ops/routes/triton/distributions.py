"""What words become."""

import triton
import triton.language as tl


@triton.jit
def _unsigned_as_float(words: tl.tensor) -> tl.tensor:
    """Both halves convert exactly, so the sum rounds once, as the conversion that an A2 lacks would."""
    return ((words >> 16) & 0xFFFF).to(tl.float32) * 65536.0 + (words & 0xFFFF).to(tl.float32)


@triton.jit
def exponential(words: tl.tensor, scale: tl.tensor) -> tl.tensor:
    """`scale` is -1 / rate."""
    return tl.log(tl.minimum(_unsigned_as_float(words) * 2.0**-32 + 2.0**-33, 1 - 2.0**-24)) * scale
