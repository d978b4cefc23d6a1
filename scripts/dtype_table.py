"""Prints the table of function, chip and dtype for docs/api.md."""

import itertools

from torch_ascend_ops.core.chips import CHIPS
from torch_ascend_ops.doctor.cases import CASES

functions: dict[tuple[str, str], list[str]] = {}
for info in sorted((each for each in CASES if not each.variant), key=lambda each: each.name):
    for dtypes, chips in itertools.groupby(CHIPS, info.dtypes):
        ordered = sorted(
            dtypes, key=lambda dtype: (dtype.is_complex, dtype.is_floating_point, dtype.itemsize, str(dtype))
        )
        families = [chip.family for chip in chips]
        where = "All" if len(families) == len(CHIPS) else ", ".join(families)
        names = ", ".join(str(dtype).removeprefix("torch.") for dtype in ordered)
        functions.setdefault((where, names), []).append(f"`{info.name}`")

print("| Function | Chips | Dtypes |\n|---|---|---|")
for (where, names), sharing in functions.items():
    print(f"| {', '.join(sharing)} | {where} | {names} |")
