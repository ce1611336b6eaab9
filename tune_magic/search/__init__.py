"""Searchers: what to try next."""

from collections.abc import Sequence

from tune_magic.core.policies import Searcher
from tune_magic.core.space import Draw
from tune_magic.core.spec import Spec
from tune_magic.search.random_search import RandomSearch

_BY_NAME = {"random": RandomSearch}


def make_searcher(spec: Spec, drawn: Sequence[Draw]) -> Searcher:
    return _BY_NAME[spec.settings.search](spec, drawn)
