"""Schedulers: which trials go on."""

from typing import Any

from tune_magic.core.policies import Scheduler
from tune_magic.core.spec import Spec
from tune_magic.schedulers.fifo import Fifo

_BY_NAME = {"fifo": Fifo}


def make_scheduler(spec: Spec, state: Any) -> Scheduler:
    return _BY_NAME[spec.settings.scheduler]()
