"""What a panel shows, as plain JSON. `labextension/src/types.ts` mirrors these types."""

from typing import Literal, Protocol, TypedDict

Action = Literal["pause", "resume", "kill"]


class TrialRow(TypedDict):
    id: int
    state: str
    reason: str
    iteration: int
    config: dict[str, str]
    metrics: dict[str, str]
    error: str | None
    """The user's own line and the exception, then a blank line, then the traceback."""
    workers: list[str]
    """For a trial with a worker set: its counts, and then the causes of its latest restarts."""
    actions: list[Action]


class Notice(TypedDict):
    level: Literal["info", "warning"]
    text: str


class Summary(TypedDict):
    name: str
    run: int
    state: str
    """An experiment state, or UNREADABLE for a folder that cannot be opened."""
    reason: str
    total: int
    """Planned trials. Those not drawn yet are not in `counts`."""
    counts: dict[str, int]
    metric: str | None
    mode: str | None
    best: TrialRow | None
    actions: list[Action]


class Snapshot(Summary):
    kind: Literal["experiment"]
    cluster: str | None
    steps: int | None
    elapsed: int
    """Whole seconds of running time."""
    notices: list[Notice]
    parameters: list[str]
    metrics: list[str]
    """Column order; the objective comes first."""
    trials: list[TrialRow]
    """One page, by id."""
    offset: int
    page_size: int


class Listing(TypedDict):
    kind: Literal["listing"]
    store: str
    experiments: list[Summary]


View = Snapshot | Listing


class Source(Protocol):
    """Where a panel gets its view and sends its clicks. Both methods may block, and may raise `TuneError`."""

    def read(self, offset: int) -> View: ...

    def act(self, action: Action, name: str, run: int, trial: int | None) -> None: ...
