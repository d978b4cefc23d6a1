import os

import pytest
import torch
from helpers import python, refused

import torch_ascend_ops as ao
from torch_ascend_ops.core.chips import find_chip, target_chip

FAMILIES = {
    "310P": "310P 310p Ascend310P1 Ascend310P5 ASCEND310P7",
    "310B": "310B Ascend310B1 Ascend310B4",
    "910": "910 Ascend910 Ascend910A Ascend910ProA Ascend910ProB Ascend910PremiumA",
    "A2": "A2 a2 Ascend910B1 Ascend910B2C ascend910b3 Ascend910B4-1 910B4",
    "A3": "A3 910_93 Ascend910_93 Ascend910_9362 Ascend910_9372 Ascend910_9382 Ascend910_9391",
    "950": "950 A5 Ascend950PR_9599 Ascend950DT_9591 Ascend910_9589",
    "350": "350 Ascend350",
    "960DT": "960DT Ascend960DT_966B7",
}
BRAIN, FLOAT = torch.ones(2, dtype=torch.bfloat16), torch.ones(2)
NEED_BFLOAT16 = [
    lambda: ao.stack([BRAIN]),
    lambda: torch.ops.ascend.stack([FLOAT, BRAIN]),
    lambda: ao.stack([FLOAT], out=BRAIN.new_zeros(1, 2)),
    lambda: ao.any(BRAIN),
    lambda: torch.func.grad(lambda x: ao.stack([x]).sum())(BRAIN),
]


@pytest.mark.parametrize("family", FAMILIES)
def test_names_and_rules(family):
    for name in FAMILIES[family].split():
        with ao.target(name):
            assert target_chip().family == family
    for call in NEED_BFLOAT16:
        with ao.target(family):
            if family in ("310P", "310B", "910"):
                with refused(f"on the chip {family}, .* unsupported dtype torch.bfloat16"):
                    call()
            else:
                assert call().all()
        assert call().all()  # the default is the 950


@pytest.mark.parametrize("name", ["910B", "Ascend910B", " ascend910b "])
def test_910b_is_ambiguous_as_a_target_but_not_as_a_device(name):
    with refused("ambiguous.*first-generation 910.*A2"):
        ao.target(name)
    assert find_chip(name).family == "910"


@pytest.mark.parametrize("name", ["H100", "", "Ascend310P6", "Ascend910B9", None])
def test_an_unknown_name_lists_the_known_ones(name):
    with refused("unknown chip name.*" + ".*".join(FAMILIES)):
        ao.target(name)


@pytest.mark.parametrize("function", [lambda x: ao.stack([x, x.float()]), ao.any], ids=["stack", "any"])
def test_the_target_holds_in_code_compiled_before_it_was_set(function):
    compiled = torch.compile(function, fullgraph=True)
    assert compiled(BRAIN).all()
    with ao.target("310P"), refused("bfloat16"):
        compiled(BRAIN)


def test_a_target_set_inside_compiled_code_is_not_traced_away():
    @torch.compile(backend="aot_eager")
    def function(x):
        with ao.target("310P"):
            return ao.any(x)

    with refused("bfloat16"):
        function(BRAIN)


def test_the_environment_sets_the_defaults():
    program = """
try:
    from torch_ascend_ops import routes; from torch_ascend_ops.core import chips
    print(chips.target_chip().family, routes.choice.backend())
except RuntimeError as error:
    print(error)
"""
    chosen = {"TORCH_ASCEND_OPS_TARGET": "ascend310p3", "TORCH_ASCEND_OPS_BACKEND": "TORCH"}
    assert python("-c", program, env=os.environ | chosen) == "310P torch\n"
    mistyped = python("-c", program, env=os.environ | {"TORCH_ASCEND_OPS_TARGET": "31OP"})
    assert mistyped.startswith("TORCH_ASCEND_OPS_TARGET: unknown chip name '31OP'")
