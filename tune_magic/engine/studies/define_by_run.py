"""Passing running trials' questions to their searcher, and its answers back.

An answer is sent only once the values that it gives are stored, along with the searcher's state. So a trial that starts
over is given the same values again.
"""

from tune_magic.engine.instructions import SearcherAnswer
from tune_magic.engine.live_run import LiveRun
from tune_magic.engine.plugin_messages import Question, StudyNews
from tune_magic.engine.updates import updating


def questions(live: LiveRun) -> list[Question]:
    return [Question(index, asked.lease, asked.question) for index, asked in sorted(live.questions.items())]


def take(live: LiveRun, asked: list[Question], news: StudyNews) -> None:
    """Apply the searcher's reply. Values count even if their attempt has ended, as the searcher has drawn them."""
    for question in asked:
        trial = live.trials[question.trial]
        if trial.attempt.lease == question.lease:
            updating.note_result(live, trial)
            del live.questions[trial.id]
            live.last_heard[trial.id] = live.clock
            live.changes.instructions.append(SearcherAnswer(trial.id, question.lease, news.answers[trial.id]))
    for index, (values, definition) in news.trials.items():
        trial = live.trials[index]
        trial.params, trial.reached, trial.definition = trial.params | values, sorted(values), definition
        live.touch(trial)
    live.run.attributes = news.attributes


def give_up(live: LiveRun) -> None:
    """End the attempts that wait for a searcher which has failed."""
    for index in sorted(live.questions):
        live.requeue(live.trials[index], "its searcher could not answer")
