"""A small plot of one statistic over time, as the coordinates that a page draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH, HEIGHT, _MARGIN = 260, 64, 6


@dataclass(frozen=True)
class Plot:
    """It has no axes, so it gives away no value."""

    earlier: str
    """The points of a line."""
    last: tuple[float, float]
    band: tuple[float, float] | None
    """The top and the height of the range in which the last was expected."""

    @classmethod
    def of(cls, course: Sequence[float], usual: tuple[float, float] | None) -> "Plot":
        known = [value for value in (*course, *(usual or ())) if math.isfinite(value)]
        low, span = min(known), max(known) - min(known) or 1

        def y(value: float) -> float:
            return round(HEIGHT - _MARGIN - (value - low) / span * (HEIGHT - 2 * _MARGIN), 1)

        step = (WIDTH - 2 * _MARGIN) / (len(course) - 1)
        points = [(round(_MARGIN + n * step, 1), y(value)) for n, value in enumerate(course) if math.isfinite(value)]
        band = (y(usual[1]), round(y(usual[0]) - y(usual[1]), 1)) if usual else None
        return cls(" ".join(f"{x},{y}" for x, y in points), points[-1], band)
