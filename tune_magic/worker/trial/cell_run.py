"""Running a `%%tune` cell."""

from tune_magic.engine.events import Outcome
from tune_magic.model.spec import PROMOTION
from tune_magic.program.compiled_cell import CompiledCell
from tune_magic.worker.trial.final_snapshot import FinalSnapshot
from tune_magic.worker.trial.loops.trial_loops import TrialLoops
from tune_magic.worker.trial.session import Session, TrialEnded

_ONE_REPORT = (
    "The scheduler saves no time on a trial that reports only once, when its work is done. "
    "Report after each epoch or fold, or leave the scheduler out."
)


def run_cell(session: Session, cell: CompiledCell, loops: TrialLoops, digests: dict[str, str | None]) -> Outcome:
    """`digests` caches, across trials, those of the notebook's data."""
    snapshot = FinalSnapshot(session, digests) if loops.plan["may_have_no_steps"] else None
    outcome = Outcome.FINISHED
    if loops.plan["loops"]:
        outcome = loops.run(lambda: cell.run(session.namespace))
    else:
        session.end_if_at_limit()
        try:
            _run_whole(session, cell, loops)
        except TrialEnded:
            if snapshot and session.ending and session.ending[0] is not Outcome.YIELDED:
                snapshot.save(loops.metric.locals())
            raise
        session.settle_early_reports()
        if session.iteration == 1 and session.orders.settings.scheduler not in ("fifo", PROMOTION):
            session.send_notice("one report", _ONE_REPORT)
    if snapshot:
        snapshot.save(loops.metric.locals())
    return outcome


def _run_whole(session: Session, cell: CompiledCell, loops: TrialLoops) -> None:
    try:
        cell.run(session.namespace)
    except SystemExit as request:
        if request.code:
            raise
    row = {} if (own := loops.metric.row()).keys() & session.row.keys() else own
    row |= {name: value for name, value in loops.other_values().items() if row or session.row.get(name) != value}
    if session.function and row:
        session.function.report_returned(row)
