import pytest
from cann_standin import control


@pytest.fixture(autouse=True)
def _nothing_leaks():
    before = control.get("live_descriptors"), control.get("live_executors")
    yield
    control.drain()
    assert (control.get("live_descriptors"), control.get("live_executors")) == before
