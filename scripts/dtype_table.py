"""Prints the table of op, chip and dtype for docs/api.md."""

import itertools

from torch_ascend_ops.chips import CHIPS
from torch_ascend_ops.ops.info import OPS

print("| Op | Chips | Dtypes |\n|---|---|---|")
for info in OPS:
    for dtypes, chips in itertools.groupby(CHIPS, info.dtypes):
        ordered = sorted(
            dtypes, key=lambda dtype: (dtype.is_complex, dtype.is_floating_point, dtype.itemsize, str(dtype))
        )
        names = ", ".join(str(dtype).removeprefix("torch.") for dtype in ordered)
        print(f"| `{info.name}` | {', '.join(chip.family for chip in chips)} | {names} |")
