import pytest

from tests.support.waiting import until
from tune_magic.client import routing


@pytest.fixture
def interrupt():
    """Make the shared runner drop an experiment, which then reads as it would after a crash."""

    def drop(experiment):
        routing.release(experiment._handle.folder, patience=0)
        until(lambda: experiment.state == "INTERRUPTED")

    return drop
