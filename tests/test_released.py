"""Graphs that earlier releases exported still give the outputs that they gave then."""

import re
import zipfile

import pytest
import torch
from fake_world import mesh_of, shard_of
from helpers import ROOT, assert_same, needs_stored_graphs

import torch_ascend_ops as ao

RELEASED = ROOT / "tests/released"
RELEASES = sorted(path.parent for path in RELEASED.glob("*/results.pt"))
GRAPHS = sorted(RELEASED.glob("*/*.pt2"))


def replay(path, name):
    stored, program = torch.load(path.parent / "results.pt"), torch.export.load(path)
    for got, want in zip(program.module()(*stored["inputs"]), stored["outputs"][name], strict=True):
        if name == "draws" and want.is_floating_point():  # torch's own log and softmax vary between CPUs
            torch.testing.assert_close(got, want, rtol=2e-6, atol=0)
        else:
            assert_same(got, want)


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
@pytest.mark.parametrize("name", ["native", "torch"])
@needs_stored_graphs
def test_a_stored_graph_gives_its_stored_outputs(path, name):
    program = path.name.partition(".")[0]
    with ao.use_backend(name):
        if program != "sharded":
            return replay(path, program)
        for rank in range(2):
            with mesh_of(rank, 2):
                replay(path, f"sharded on rank {rank}")


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
@needs_stored_graphs
def test_a_whole_graph_takes_a_dtensor(release):
    """torch exports DTensor code only decomposed, but a whole graph can be given one."""
    stored, module = torch.load(release / "results.pt"), torch.export.load(release / "noise.whole.pt2").module()
    (x, *key), want = stored["inputs"], stored["outputs"]["noise"]
    with shard_of(x[3:], 0, 1, 2) as sharded:
        got = module(sharded, *key)
    assert_same(got[0].to_local(), want[0][3:])
    assert_same(got[2].to_local(), want[2][:, 3:])


def contents(path):
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist())).decode(errors="replace")


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_released_schemas_stand_and_the_graphs_reach_them_all(release):
    schemas = set((release / "schemas.txt").read_text().splitlines())
    assert schemas <= {str(schema) for schema in torch._C._jit_get_all_schemas()}
    held = {
        name.removesuffix(".default")
        for path in GRAPHS
        for name in re.findall(r"ascend(?:\.|::)([\w.]+)", contents(path))
    }
    assert {re.match(r"ascend::([\w.]+)", schema)[1] for schema in schemas} <= held


def test_the_graphs_name_no_file():
    assert [path.name for path in GRAPHS if re.search(r"\.py\b|site-packages", contents(path))] == []
