"""Which checkpoints may be deleted."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tune_magic.model.front import pareto_front
from tune_magic.model.ranking import best_checkpoint, possible_winners, ranked, scored_checkpoint, scores_of
from tune_magic.model.run import RunRecord
from tune_magic.model.spec import Settings
from tune_magic.model.trial import UNFINISHED, CheckpointRecord, TrialRecord
from tune_magic.model.versions import Validity


class DiskUse:
    """The bytes that a set of checkpoints takes, counting each shared part once."""

    def __init__(self, checkpoints: Iterable[CheckpointRecord]) -> None:
        self.total = 0
        self._users: Counter[str] = Counter()
        for saved in checkpoints:
            self.add(saved)

    def add(self, saved: CheckpointRecord) -> None:
        self.total += saved.size + sum(size for part, size in saved.parts.items() if not self._users[part])
        self._users.update(saved.parts.keys())

    def remove(self, saved: CheckpointRecord) -> None:
        self._users.subtract(saved.parts.keys())
        self.total -= saved.size
        for part, size in saved.parts.items():
            if not self._users[part]:
                self.total -= size
                del self._users[part]


def superseded(trial: TrialRecord, settings: Settings) -> list[CheckpointRecord]:
    """The trial's checkpoints that are not among its `keep` newest iterations, or as many that it can resume from.

    Its best stays too.
    """
    if settings.keep == "all":
        return []
    resume_points = [saved for saved in trial.checkpoints if saved.resumable]
    needed = _best_ones(trial, settings)
    for some in (trial.checkpoints, resume_points):
        newest = sorted({saved.iteration for saved in some})[-settings.keep :]
        needed += [saved for saved in some if saved.iteration in newest]
    return [saved for saved in trial.checkpoints if saved not in needed]


def _best_ones(trial: TrialRecord, settings: Settings) -> list[CheckpointRecord | None]:
    """The trial's best checkpoint, and the best of those that are left if it goes back to its resume point."""
    point = trial.resume_point
    left = trial.checkpoints[: trial.checkpoints.index(point) + 1] if point else []
    steps = [best.iteration for best in (trial.best_step, point and point.best_step) if best]
    of_steps = (saved for saved in trial.checkpoints if saved.iteration in steps)
    return [best_checkpoint(trial.checkpoints, settings), best_checkpoint(left, settings), *of_steps]


def expendable(trials: Sequence[TrialRecord], run: RunRecord) -> Iterator[tuple[TrialRecord, CheckpointRecord]]:
    """The checkpoints that a disk budget may take, least useful first: older ones, then finished trials' last."""
    settings, holders = run.spec.settings, [trial for trial in trials if trial.checkpoints]
    places: dict[int, int] = {}
    winners = set(run.confirmation.leaders if run.confirmation else ())
    for validity in Validity:  # Older scores may yet come to count, so their best is spared too.
        alike = [trial for trial in holders if run.validity(trial.version) is validity]
        places |= {score.trial: place for place, score in enumerate(ranked(scores_of(alike, settings)), len(places))}
        # A running trial may lead now and lose in the end, so it is the best of the finished ones that is spared.
        finished = scores_of((trial for trial in alike if trial.state not in UNFINISHED), settings)
        winners |= {score.trial for score in possible_winners(finished)}
        if settings.objectives.are_several:
            winners.update(pareto_front([t for t in alike if t.state not in UNFINISHED], settings.objectives))
    holders.sort(key=lambda trial: (places.get(trial.id, len(places)), -trial.id), reverse=True)
    spare: list[tuple[TrialRecord, CheckpointRecord]] = []
    final: list[tuple[TrialRecord, CheckpointRecord]] = []
    for trial in holders:
        own_best = (
            _best_ones(trial, settings)
            if trial.state in UNFINISHED
            else [scored_checkpoint(trial, trial.checkpoints, settings)]
        )
        for saved in trial.checkpoints:
            is_last = saved is trial.checkpoints[-1] or saved is trial.resume_point
            # A running trial may yet become the best, and will then need its own best checkpoint.
            protected = (trial.id in winners or trial.state in UNFINISHED) and (is_last or saved in own_best)
            if not protected:
                (final if is_last else spare).append((trial, saved))
    yield from spare
    yield from final
