"""The families of Ascend chips, their names, and the one whose rules a CPU applies."""

import re
from contextlib import AbstractContextManager
from typing import NamedTuple

from ..errors import InvalidArgumentError
from .overrides import Override

A2_ARCH = "DAV_2201"
A5_ARCHES = ("DAV_3510", "DAV_9201")


class Chip(NamedTuple):
    family: str
    arch: str
    names: str  # a pattern for the family's name and its devices' names, in lower case and without "Ascend"
    example: str


CHIPS = (
    Chip("310P", "DAV_2002", r"310p[1-57]?", "Ascend310P3"),
    Chip("310B", "DAV_3002", r"310b[1-4]?", "Ascend310B1"),
    Chip("910", "DAV_1001", r"910(a|b|proa|prob|premiuma)?", "Ascend910A"),
    Chip("A2", A2_ARCH, r"a2|910b([1-4]|2c|4-1)", "Ascend910B3"),
    Chip("A3", A2_ARCH, r"a3|910_93(6[23]|72|8[12]|9[12])?", "Ascend910_9391"),
    Chip("950", "DAV_3510", r"a5|(950|910_95)\w*", "Ascend950PR_9599"),
    Chip("350", "DAV_3510", r"350\w*", "Ascend350"),
    Chip("960DT", "DAV_9201", r"960(dt\w*)?", "Ascend960DT_966B7"),
)
KNOWN_CHIPS = ", ".join(f"{chip.family} (such as {chip.example})" for chip in CHIPS)


def _bare(name: object) -> str:
    return re.sub(r"^ascend[ _-]?", "", str(name).strip().lower())


def find_chip(name: str) -> Chip | None:
    """The family of a device name. As a device name, `Ascend910B` is a first-generation 910."""
    return next((chip for chip in CHIPS if re.fullmatch(chip.names, _bare(name))), None)


def _parse_target(source: str, name: str) -> Chip:
    if _bare(name) == "910b":
        raise InvalidArgumentError(
            source,
            f"the name {name!r} is ambiguous: the device Ascend910B is a first-generation 910, but 910B also "
            "stands for the A2 family. Say '910' for the first, and 'A2' or a name like 'Ascend910B3' for the second",
        )
    chip = find_chip(name)
    if chip is None:
        raise InvalidArgumentError(source, f"unknown chip name {name!r}; the known ones are {KNOWN_CHIPS}")
    return chip


_target = Override("TORCH_ASCEND_OPS_TARGET", "950", _parse_target)
target_chip = _target.get


def target(name: str) -> AbstractContextManager[None]:
    """Makes ops on a CPU refuse what a chip would refuse, within a `with` block and in this thread.

    An NPU applies its own rules. Outside any block, the chip is that of TORCH_ASCEND_OPS_TARGET, or else the 950.

    Args:
        name: A family, such as "A2", or a device name, such as "Ascend910B3", in any letter case.

    Returns:
        A context manager.

    Example:
        >>> with ao.target("310P"):
        ...     ao.stack([torch.ones(2, dtype=torch.bfloat16)])
        Traceback (most recent call last):
        torch_ascend_ops.errors.OperandError: stack: on the chip 310P, ... unsupported dtype torch.bfloat16...
    """
    return _target.override("target", name)
