"""torch's private names stand in one module, mean what it takes them to mean, and can go without breaking us."""

import operator
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from fake_world import shard_of
from helpers import python
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode, is_in_torch_dispatch_mode

from torch_ascend_ops import _cpu
from torch_ascend_ops.core import _torch
from torch_ascend_ops.core.library import is_eager, is_eager_cpu
from torch_ascend_ops.routes import shortcuts


def test_no_other_module_has_one():
    private = re.compile(
        r"\btorch(?:\.(?!ops\.)\w+)*\._(?!_)\w|from torch\S* import .*\b_\w|\._(?:base|cdata|local_tensor)\b"
    )
    package = Path(_cpu.__file__).parent
    found = {path.name for path in package.rglob("*.py") if private.search(path.read_text())}
    assert found == {"_torch.py", "_torch_tracing.py"}


@pytest.mark.parametrize("name", _torch.NAMES)
def test_this_torch_has_it(name):
    if name == "_C._remove_obj_from_tls" and torch.__version__ < "2.13":
        pytest.skip("an older torch can only overwrite what it holds")
    assert operator.attrgetter(name)(torch) is not None


def test_the_shortcuts_have_all_that_they_need():
    assert all(shortcuts.MEANS.values()) and _cpu.try_fold_in(42, (1, 2), int) == 13564471017765392747


def test_dispatch_keys():
    x = torch.ones(1)
    assert is_eager_cpu(_torch.keys_of_tensor(x)) and is_eager(_torch.keys_of_thread())
    assert not any(is_eager(_torch.keys_of_tensor(each)) for each in (x.to("meta"), x.to_sparse(), torch._neg_view(x)))
    with TorchDispatchMode():
        assert not is_eager(_torch.keys_of_thread())
        with _torch.without_modes():
            assert is_eager(_torch.keys_of_thread()) or not is_in_torch_dispatch_mode()


def test_the_profiler_and_forward_mode():
    assert not _torch.is_profiling() and not _torch.may_be_in_forward_ad() and _torch.dual_level() < 0
    with torch.autograd.profiler.profile(), forward_ad.dual_level():
        assert _torch.is_profiling() and _torch.may_be_in_forward_ad() and _torch.dual_level() == 0


def test_transforms():
    seen = []

    def look(x):
        seen.append((_torch.may_be_transformed(), _torch.may_be_differentiated_by_a_transform()))
        return x.sum()

    for transform in (lambda f: f, torch.vmap, torch.func.grad):
        transform(look)(torch.ones(1))
    assert seen == [(False, False), (True, False), (True, True)]


def test_tensors():
    x = torch.ones(2)
    assert _torch.base_of(x[1:]) is x and _torch.base_of(x) is x
    _torch.increment_versions((x,))
    assert x._version == 1
    with shard_of(x, 0, 1, 2) as sharded:
        assert _torch.local_tensor(sharded).data_ptr() == x.data_ptr()
        assert _torch.ranks_of_sibling_meshes(sharded.device_mesh) == [0, 1]


def test_what_is_left_for_backward_is_there_only_then():
    seen, x = [], torch.ones(1, requires_grad=True)
    x.register_hook(lambda grad: seen.append(_torch.left_for_backward("name")))
    for value in ("left", None):
        _torch.leave_for_backward("name", value)
        x.backward()
        assert _torch.left_for_backward("name") is None
    assert seen == ["left", None]


def test_ops_and_their_kernels():
    fill = torch.ops.aten.fill_.Scalar
    assert {fill, torch.ops.ascend.stateless_dropout.default} < set(_torch.all_ops())
    assert [each.name for each in _torch.arguments_of(fill)] == ["self", "value"]
    below = _torch.keys_after(_torch.keys_of_tensor(torch.ones(1)), "BackendSelect")
    assert _torch.key_bits(below) == _torch.key_bits(_torch.cpu_keys())
    library = torch.library.Library("aten", "IMPL")
    library.impl(fill, lambda x, value: x, "BackendSelect")
    skipped, direct = torch.tensor(1).fill_(2), fill.redispatch(_torch.cpu_keys(), torch.tensor(1), 2)
    _torch.destroy_library(library)
    assert (skipped, direct, torch.tensor(1).fill_(2)) == (1, 2, 2)


def test_dtensor_hooks():
    with shard_of(torch.ones(2), 0, 1, 2) as sharded:
        handlers = {torch.ops.aten.neg.default: lambda op, args, kwargs: args[0]}
        with _torch.dtensor_hooks(handlers, lambda original, function, *args, **kwargs: function):
            assert (-sharded).to_local().sum() == 2 and torch.distributed.tensor.ones(2) is torch.ones
        assert (-sharded).to_local().sum() == -2


def test_generators():
    seeded = torch.Generator().manual_seed(5)
    assert _torch.state_bytes(seeded) == bytes(seeded.get_state().tolist())
    assert _torch.is_same_generator(seeded, seeded) and not _torch.is_same_generator(seeded, torch.Generator())
    # NumPy has the same generator, and says what its words are.
    twister = np.random.RandomState(7)
    generator = _torch.generator_from_words(torch.tensor(twister.get_state()[1].astype(np.int64)))
    drawn = torch.empty(700, dtype=torch.int32).random_(generator=generator)
    assert drawn.tolist() == (twister.randint(2**32, size=700, dtype=np.uint32) % 2**31).tolist()


def test_hooks_on_seeding_and_on_trunc_normal():
    seen = []
    with _torch.seeding_hook(seen.append), _torch.trunc_normal_hook(lambda x, *numbers, generator: numbers):
        torch.manual_seed(3)
        assert torch.nn.init.trunc_normal_(torch.empty(1), 1, 2, 3, 4) == (1, 2, 3, 4)
    torch.manual_seed(4)
    assert seen == [3]


WITHOUT_ANY = """
import operator, torch, torch._dynamo
getter = operator.attrgetter
operator.attrgetter = lambda path: getter("renamed" if path in {names} else path)
import torch_ascend_ops as ao
operator.attrgetter = getter
x = torch.ones(2, 4, requires_grad=True)
with ao.use_backend("native"):
    print(torch.ops.ascend.stateless_exponential_(x * 1, torch.tensor([0]), torch.tensor([0]))[0, 0].item())
print(ao.sample_from_probs(ao.stack([torch.tensor([0.1, 0.2, 0.3, 0.4])]), [0], 0).item(), ao.fold_in(42, 1, 2))
"""


def test_the_package_works_without_any_of_them():
    printed = python("-c", WITHOUT_ANY.format(names=_torch.NAMES))
    assert printed.split() == ["0.9186773896217346", "3", "13564471017765392747"]
