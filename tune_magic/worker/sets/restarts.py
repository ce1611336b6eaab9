"""How often a worker may be replaced. The limit is a rate, so a long run never uses it up."""

_FIRST_DELAY = 0.25
_LONGEST_DELAY = 30.0


class RestartRate:
    def __init__(self, most: int, window: float) -> None:
        self.most, self.window = most, window
        self._recent: list[tuple[float, str]] = []

    def delay_after(self, now: float, failure: str) -> float | None:
        """Seconds to wait before the next start, or None if this failure is one too many."""
        self._recent = [entry for entry in self._recent if now - entry[0] < self.window] + [(now, failure)]
        count = len(self._recent)
        if count > self.most:
            return None
        return 0.0 if count == 1 else min(_FIRST_DELAY * 2.0 ** min(count - 2, 20), _LONGEST_DELAY)

    @property
    def original(self) -> str:
        """The failure that began the present streak."""
        return self._recent[0][1]
