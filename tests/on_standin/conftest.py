import functools
import warnings
from unittest import mock

import pytest
import torch
from cann_standin import control

import torch_ascend_ops as ao
from torch_ascend_ops.definition.distributions import EXPONENTIAL
from torch_ascend_ops.doctor.cases.draws import jobs_of
from torch_ascend_ops.routes import choice
from torch_ascend_ops.routes.jobs import every_job


@pytest.fixture(autouse=True)
def _nothing_leaks():
    before = control.get("live_descriptors"), control.get("live_executors")
    yield
    control.drain()
    assert (control.get("live_descriptors"), control.get("live_executors")) == before


def prove(jobs):
    """Chooses a route for every variant. To save half a minute, the verdict on a job's first stands for them all."""
    verdict = functools.cache(choice.fault_of)

    def fault_of_first(route, cpu, job, device):
        return verdict(route, cpu, job._replace(variant=None).variants()[0], device)

    with warnings.catch_warnings(), mock.patch.object(choice, "fault_of", fault_of_first):
        warnings.simplefilter("ignore", ao.RouteWarning)
        for job in jobs:
            for variant in job.variants():
                choice.route_for("test", variant, torch.device("npu", 0))


@pytest.fixture(scope="session")
def exponential_proved():
    prove(jobs_of(EXPONENTIAL))


@pytest.fixture(scope="session")
def proved():
    """Every route has been chosen, so no proof adds to a test's launches and syncs."""
    prove(every_job())


@pytest.fixture
def first_use():
    """As in a new process. The list collects the warnings about routes."""
    saved = [(memory, memory.copy()) for memory in (choice._chosen, choice._faults, choice._warned)]
    choice.forget_choices()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("ignore")
        warnings.simplefilter("always", ao.RouteWarning)
        yield caught
    choice.forget_choices()
    for memory, contents in saved:  # which the fixtures above made, once for the session
        memory.update(contents)
