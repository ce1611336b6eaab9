"""The real desks, in this process and on the simulator's clock."""

import copy

from tune_magic.core.advice import DeskFailed
from tune_magic.service.executor import Batch
from tune_magic.worker.desks import keeping
from tune_magic.worker.desks.desk import Desk


class SimulatedDesks:
    def __init__(self, cluster, entry, post, crashes=lambda: False):
        self._cluster, self.entry, self._post, self._crashes = cluster, entry, post, crashes
        self._desks = {}

    def consult(self, job, errand):
        consult = errand.consult
        if consult.fresh:
            self._desks[job, consult.role] = Desk(
                consult.role, job.context.spec, copy.deepcopy(self.entry), {}, errand.state
            )
        answer = self._desks[job, consult.role].answer(errand)
        if self._crashes():
            answer = DeskFailed(consult.role, consult.number, "it crashed", crashed=True)
        self._cluster.after(self._cluster.random.uniform(0, 0.3), lambda: self._post(Batch(job, [answer])))

    def dismiss(self, job):
        self._desks = {key: desk for key, desk in self._desks.items() if key[0] is not job}


def stored_attributes(tables, role):
    """Of the one policy in that role."""
    stored = keeping.unpack(tables.desk_state(1, role), {})
    return {key.rpartition(".")[2]: value for key, value in stored.items() if "." in key}
