"""Which checkpoints may be deleted."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from tune_magic.core.ranking import best_checkpoint, rank
from tune_magic.core.spec import Settings
from tune_magic.core.trial import UNFINISHED, CheckpointRecord, TrialRecord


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
    """Those beyond the trial's `keep` newest iterations and its best."""
    if settings.keep == "all":
        return []
    newest = sorted({saved.iteration for saved in trial.checkpoints})[-settings.keep :]
    needed = (best_checkpoint(trial.checkpoints, settings), trial.resume_point)
    return [saved for saved in trial.checkpoints if saved.iteration not in newest and saved not in needed]


def expendable(trials: Sequence[TrialRecord], settings: Settings) -> Iterator[tuple[TrialRecord, CheckpointRecord]]:
    """What a disk budget may take, least useful first: older checkpoints, then finished trials' last ones."""
    last_place = (True, float("inf"))
    holders = [trial for trial in trials if trial.checkpoints]
    ranks = {trial.id: rank(trial, settings) for trial in holders}
    # A running trial may lead now and lose in the end, so it is the best of the finished ones that is spared.
    best_finished = min(filter(None, (ranks[t.id] for t in holders if t.state not in UNFINISHED)), default=None)
    holders.sort(key=lambda trial: ranks[trial.id] or (*last_place, -trial.id), reverse=True)
    spare: list[tuple[TrialRecord, CheckpointRecord]] = []
    final: list[tuple[TrialRecord, CheckpointRecord]] = []
    for trial in holders:
        is_best = ranks[trial.id] is not None and ranks[trial.id] == best_finished
        own_best = best_checkpoint(trial.checkpoints, settings)
        for saved in trial.checkpoints:
            is_last = saved is trial.checkpoints[-1] or saved is trial.resume_point
            # A running trial may yet become the best, and will then need its own best checkpoint.
            protected = (is_best or trial.state in UNFINISHED) and (is_last or saved is own_best)
            if not protected:
                (final if is_last else spare).append((trial, saved))
    yield from spare
    yield from final
