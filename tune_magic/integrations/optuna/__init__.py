"""Optuna, whose samplers do every built-in search but the random one."""

from tune_magic.integrations.optuna import internals
from tune_magic.registry.objects import OBJECTS
from tune_magic.registry.search import SamplerSearch, StudySearch, sampler_searches, study_searches


def register() -> None:
    sampler_searches.add("optuna", _search)
    study_searches.add("optuna", _study_search)
    OBJECTS.add("optuna", internals.OptunaObjects)


def _search() -> type[SamplerSearch]:
    from tune_magic.integrations.optuna.search import OptunaSearch

    return OptunaSearch


def _study_search() -> type[StudySearch]:
    from tune_magic.integrations.optuna.define_by_run.study_host import StudyHost

    return StudyHost
