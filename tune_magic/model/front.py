"""The winners of a run with several objectives, and what to say of a run that has no one best trial."""

import math
from collections.abc import Sequence

from tune_magic.model.objectives import Objectives, pareto_ranks
from tune_magic.model.trial import DONE, FAILED, TrialRecord

_MOST_LISTED = 20


def _finalists(trials: Sequence[TrialRecord]) -> list[TrialRecord]:
    """The DONE trials, and the others that ran as far as any of them. An easy early step puts none on the front."""
    sound = [trial for trial in trials if trial.state is not FAILED]
    done = [trial for trial in sound if trial.state is DONE]
    furthest = max((trial.scored_at for trial in done or sound), default=0)
    return [trial for trial in sound if trial.state is DONE or trial.ranked_at >= furthest]


def fronts(trials: Sequence[TrialRecord], objectives: Objectives) -> dict[int, int]:
    """The front of each trial that could win, from 1 for the Pareto front. They come by front, and then by cost."""
    able = [trial for trial in _finalists(trials) if objectives.standing_cost(trial.scored) is not None]
    vectors = [objectives.vector(trial.scored) or () for trial in able]
    ordered = sorted(zip(pareto_ranks(vectors), vectors, (trial.id for trial in able), strict=True))
    return {trial: rank + 1 for rank, _, trial in ordered}


def pareto_front(trials: Sequence[TrialRecord], objectives: Objectives) -> list[int]:
    return [trial for trial, front in fronts(trials, objectives).items() if front == 1]


def describe_front(trials: Sequence[TrialRecord], objectives: Objectives) -> str | None:
    if not (objectives.are_several and (front := pareto_front(trials, objectives))):
        return None
    listed = ", ".join(map(str, front[:_MOST_LISTED])) + ", …" * (len(front) > _MOST_LISTED)
    names = " and ".join(objective.metric for objective in objectives.each)
    return f"The Pareto front of {names} has trial{'s' * (len(front) > 1)} {listed}."


def shortfall(trials: Sequence[TrialRecord], objectives: Objectives) -> str | None:
    """What to say if trials have scores, but none that could win meets the requirements."""
    scored = (
        _finalists([trial for trial in trials if objectives.vector(trial.scored)]) if objectives.requirements else []
    )
    if not scored or any(objectives.is_feasible(trial.scored) for trial in scored):
        return None
    nearest = min(scored, key=lambda trial: (objectives.violation(trial.scored), objectives.vector(trial.scored)))
    text = f"No trial that ran to its end meets {' and '.join(map(str, objectives.requirements))}."
    if math.isinf(objectives.violation(nearest.scored)):
        return f"{text} None has a number for {' and '.join(rule.metric for rule in objectives.requirements)}."
    values = ", ".join(f"{name}={nearest.scored[name]:.6g}" for name in objectives.metrics)
    return f"{text} The nearest is trial {nearest.id}, with {values}."


def how_to_choose(name: str, objectives: Objectives) -> str:
    first, second = objectives.each[:2]
    bound = f"{second.metric}{'<=' if second.mode == 'min' else '>='}…"
    return (
        f"{name} has several objectives, so no one trial is best. Choose from .pareto, which has the best trade-offs, "
        f"as in {first.mode}(experiment.pareto, key=lambda trial: trial.result[{first.metric!r}]). Or keep one "
        f"objective and bound the others, as in {first} --require '{bound}'."
    )
