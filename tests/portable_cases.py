"""Calls of torch's random ops, for the tests of use_portable_random on each device."""

import contextlib

import torch

import torch_ascend_ops as ao


@contextlib.contextmanager
def portable():
    ao.use_portable_random(True)
    try:
        yield
    finally:
        ao.use_portable_random(False)


def seeds_from(seed):
    """The first seeds after torch.manual_seed(seed). Call it while torch's own kernels serve."""
    return torch.empty(8, dtype=torch.int64).random_(generator=torch.Generator().manual_seed(seed)).tolist()


def tagged_ops(namespace):
    """Found from the schemas that TorchScript knows, which is not how the package finds them."""
    schemas = [each for each in torch._C._jit_get_all_schemas() if each.name.startswith(f"{namespace}::")]
    packets = getattr(torch.ops, namespace)
    ops = [getattr(getattr(packets, each.name.split("::")[1]), each.overload_name or "default") for each in schemas]
    return sorted((op for op in ops if torch.Tag.nondeterministic_seeded in op.tags), key=str)


def arguments_for(op, device):
    """Keywords with which a simple op draws [4, 4] values, and a fused one is asked for dropout."""
    name = op.name().split("::")[1]
    dtype = torch.int64 if name.startswith(("randint", "randperm", "multinomial")) else torch.float32
    named = {"low": 1, "from": 1, "high": 90, "to": 90, "n": 16, "size": [4, 4], "num_samples": 4, "generator": None}

    def value(argument):
        kind = str(argument.type)
        if kind == "Tensor":
            if argument.name in ("out", "high"):
                return torch.tensor(90) if argument.name == "high" else torch.empty(0, dtype=dtype, device=device)
            return torch.full((4, 4), 9.0 if argument.name == "count" else 0.5).to(device)
        if argument.name in named:
            return float(named[argument.name]) if kind == "float" else named[argument.name]
        if kind.startswith("Optional"):
            return {"device": torch.device(device), "train": True}.get(argument.name)
        if kind == "List[Tensor]":
            return [torch.ones(4, 4).to(device)] * 2
        return {"float": 0.5, "number": 0.5, "int": 1, "bool": True, "str": "BSH", "List[int]": [4, 4]}[kind]

    wanted = ("device", "dropout_p", "keep_prob", "training")
    return {
        each.name: value(each) for each in op._schema.arguments if not each.has_default_value() or each.name in wanted
    }
