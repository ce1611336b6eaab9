import functools
import sys

import pytest

from tests.support import command


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs a line in this process, which afterwards forgets the file that `run` imported."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield functools.partial(command.run, capsys)
    sys.modules.pop("train", None)
