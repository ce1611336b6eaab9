"""A user's searcher, scheduler and callback. Each depends on all its state, so losing or repeating any of it shows."""

import random

import tune_magic as tune


class Climb(tune.Searcher):
    def setup(self):
        self.generator, self.best, self.endings = random.Random(self.seed), None, 0

    def on_trial_end(self, trial):
        self.endings += 1
        if trial.value is not None and (self.best is None or trial.value < self.best[0]):
            self.best = trial.value, trial.config["x"]

    def suggest(self, trial_id):
        lower, upper = self.space["x"].args
        around = self.best[1] if self.best else (lower + upper) / 2
        step = self.generator.gauss(0, 0.1) + random.random() / (100 + self.endings)
        return {"x": lower + (around + step - lower) % (upper - lower)}


class EverySeventh(tune.Scheduler):
    interval = 2

    def setup(self):
        self.asked = []

    def decide(self, trial):
        assert (trial.id, trial.iteration) not in self.asked
        self.asked.append((trial.id, trial.iteration))
        return "prune" if len(self.asked) % 7 == 0 else "continue"


class Diary(tune.Callback):
    def setup(self):
        self.entries = {}

    def on_trial_start(self, trial):
        self.entries[trial.id] = [*self.entries.get(trial.id, []), "start"]

    def on_result(self, trial, result):
        self.entries[trial.id].append(result["training_iteration"])

    def on_trial_end(self, trial):
        self.entries.setdefault(trial.id, []).append(trial.state)

    def on_experiment_end(self, trials):
        self.entries["end"] = [trial.state for trial in trials]


class Generations(tune.Searcher):
    """Suggests nothing until the generation before has ended."""

    def __init__(self, size):
        self.size, self.ended = size, set()

    def on_trial_end(self, trial):
        self.ended.add(trial.id)

    def suggest(self, trial_id):
        return {} if len(self.ended) >= trial_id - trial_id % self.size else None
