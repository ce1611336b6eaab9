"""Search with another library's samplers."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from tune_magic.registry import Registry

if TYPE_CHECKING:
    from tune_magic.engine.instructions import Row
    from tune_magic.engine.plugin_messages import PluginRequest, StudyNews, TrialSummary
    from tune_magic.model.spaces.space import Params
    from tune_magic.model.spec import Spec


class SamplerSearch(Protocol):
    """A library's sampler, as the plug-in process drives it."""

    def learn(self, trials: Iterable["TrialSummary"], dropped: Collection[int] = ()) -> None:
        """Take in trials that are new or have changed, ignoring the scores of the `dropped` versions."""

    def suggest(self, trial_id: int) -> "Params | None":
        """The next trial's params, or None once everything has been tried."""

    def state(self) -> dict[str, Any]:
        """What to store, so that a new process can go on with the same search."""


class StudySearch(Protocol):
    """The searcher of a define-by-run space, which answers running trials."""

    def answer(self, request: "PluginRequest", rows: Mapping[int, list["Row"]]) -> tuple["Params | None", "StudyNews"]:
        """The next trial's given values, if one is wanted and the search goes on, and the answers.

        `rows` are the trials' histories, which come with a process's first request.
        """

    def state(self) -> dict[str, Any]:
        """What to store, so that a new process can go on with the same search."""


study_searches = Registry[Callable[["Spec", Any, dict[str, Any]], StudySearch]]()
"""Each takes the run's spec, the study's set-up and the stored state."""
sampler_searches = Registry[Callable[["Spec", Any, dict[str, Any]], SamplerSearch]]()
"""Each takes the run's spec, the user's sampler (None for one that the run names) and the stored state."""
