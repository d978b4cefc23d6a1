import warnings

import pytest
import torch
from cann_standin import control

import torch_ascend_ops as ao
from torch_ascend_ops.definition.distributions import EXPONENTIAL
from torch_ascend_ops.doctor.cases import CASES
from torch_ascend_ops.doctor.cases.draws import jobs_of
from torch_ascend_ops.routes import choice


@pytest.fixture(autouse=True)
def _nothing_leaks():
    before = control.get("live_descriptors"), control.get("live_executors")
    yield
    control.drain()
    assert (control.get("live_descriptors"), control.get("live_executors")) == before


def prove(jobs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ao.RouteWarning)
        for job in jobs:
            choice.route_for("test", job, torch.device("npu", 0))


@pytest.fixture(scope="session")
def exponential_proved():
    prove(jobs_of(EXPONENTIAL))


@pytest.fixture(scope="session")
def proved():
    """Every route has been chosen, so no proof adds to a test's launches and syncs."""
    prove(job for info in CASES for job in info.jobs)


@pytest.fixture
def first_use(monkeypatch):
    """As in a new process. The list collects the warnings about routes."""
    for name, empty in (("_chosen", {}), ("_faults", {}), ("_warned", set())):
        monkeypatch.setattr(choice, name, empty)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ao.RouteWarning)
        yield caught
