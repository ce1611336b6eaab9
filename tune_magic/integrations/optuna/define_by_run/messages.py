"""What a trial's process and the study's say to each other. The runner passes it on as bytes."""

from typing import Any, NamedTuple


class Call(NamedTuple):
    """A call of one of `HostedTrial`'s methods."""

    method: str
    arguments: tuple[Any, ...] = ()


class StudyResult(NamedTuple):
    """What came of a question, which is a list of calls: the last one's value, or the first error."""

    value: Any = None
    error: BaseException | None = None
