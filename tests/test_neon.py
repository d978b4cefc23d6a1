"""The NEON kernel, cross-compiled and run under qemu. It needs Debian's g++-aarch64-linux-gnu and qemu-user."""

import hashlib
import math
import subprocess

import numpy as np
import oracle
import pytest
import torch
from helpers import FLOATS, ROOT, assert_same, run

from torch_ascend_ops.backends.cpu import DTYPE_CODES
from torch_ascend_ops.sampling import plain

pytestmark = pytest.mark.neon


@pytest.fixture(scope="module")
def neon(tmp_path_factory):
    program = tmp_path_factory.mktemp("neon") / "kernel_pipe"
    sources = ["tests/native/kernel_pipe.cpp", "csrc/cpu/dispatch.cpp", *ROOT.glob("csrc/cpu/simd/*.cpp")]
    flags = ["-std=c++17", "-O3", "-ffp-contract=off", "-Wall", "-Werror", "-static", "-Icsrc"]
    run("aarch64-linux-gnu-g++", *flags, *sources, "-o", program)
    assert run("qemu-aarch64", program, "name") == "neon"

    def call(job, dtype, *arguments, inputs=(), result=None):
        command = ["qemu-aarch64", program, job, *map(str, (DTYPE_CODES[dtype], *arguments))]
        data = b"".join(each.contiguous().view(torch.uint8).numpy().tobytes() for each in inputs)
        printed = subprocess.run(command, input=data, capture_output=True, check=True).stdout
        return torch.frombuffer(bytearray(printed), dtype=result or dtype)

    return call


def test_known_answers(neon):
    for case in oracle.VECTORS["exponential"]:
        if "sha256" in case:
            x = neon("fill", getattr(torch, case["dtype"]), case["numel"], case["lambd"], case["seed"], case["offset"])
            assert hashlib.sha256(x.view(torch.uint8).numpy()).hexdigest() == case["sha256"], case["note"]


def test_every_uniform_value(neon):
    for words in oracle.words_of_every_uniform():
        log, bits = torch.from_numpy(oracle.rounded_log(oracle.uniform(words))), torch.from_numpy(words.view(np.int32))
        for dtype in FLOATS:
            assert torch.equal(neon("transform", dtype, len(words), 1.0, inputs=[bits]), (-log).to(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("columns", [3, 1001, 170_003])
def test_the_samplers(neon, dtype, columns):
    rows = 12
    seeds = positions = torch.arange(rows)
    noise = torch.stack([oracle.noise((columns,), row, 4 * row) for row in range(rows)])
    logits = (torch.randn(rows, columns) * torch.linspace(0, 6, rows)[:, None]).to(dtype)
    logits[5, 1], logits[6] = math.nan, -math.inf
    probs = logits.softmax(-1)
    tickets = neon("probs", dtype, columns, rows, inputs=[probs, seeds, positions], result=torch.int64)
    assert_same(tickets, plain.race(probs, noise))

    settings = torch.tensor([1, 0.7, 0] * 4), torch.tensor([0, 50] * 6), torch.tensor([0.3, 0.95, 1, 0.9] * 3)
    tickets = neon("logits", dtype, columns, rows, inputs=[logits, seeds, positions, *settings], result=torch.int64)
    assert_same(tickets, plain.logits_tickets(logits, noise, *settings))
