"""Student's t intervals. SciPy has the distribution, but is no dependency of ours."""

import math
import statistics
from collections.abc import Sequence
from functools import cache

CONFIDENCE = 0.95
_ROUNDING = 1e-12


def _chance_within(angle: float, freedom: int) -> float:
    """The chance that |t| is at most `sqrt(freedom) * tan(angle)` (Abramowitz and Stegun, 26.7.3 and 26.7.4)."""
    cosine, is_odd = math.cos(angle), freedom % 2
    term, series = cosine if is_odd else 1.0, 0.0
    for power in range(is_odd, freedom - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    return (angle + math.sin(angle) * series) * 2 / math.pi if is_odd else math.sin(angle) * series


@cache
def critical_value(confidence: float, freedom: int) -> float:
    """The bound within which |t| stays with this chance."""
    low, high = 0.0, math.pi / 2
    for _ in range(60):
        middle = (low + high) / 2
        low, high = (middle, high) if _chance_within(middle, freedom) < confidence else (low, middle)
    return math.sqrt(freedom) * math.tan(high)


def margin(values: Sequence[float], together: int) -> float:
    """Half the width of the interval for the mean, as one of several that must all hold (Bonferroni)."""
    bound = critical_value(1 - (1 - CONFIDENCE) / together, len(values) - 1)
    return bound * statistics.stdev(values) / math.sqrt(len(values))


def are_alike(values: Sequence[float], scale: float = 0.0) -> bool:
    """Whether the values differ by no more than rounding, at their own size or at `scale`."""
    return max(values) - min(values) <= _ROUNDING * max(scale, *map(abs, values))
