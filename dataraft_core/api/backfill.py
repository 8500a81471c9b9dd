"""Running a range of periods, each as a run of its own. The command and Dagster both go through one this way."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date

from dataraft_core.display.text import counted
from dataraft_core.execution.result import Result


def status_of(result: Result) -> str:
    """Return a run's status, or `partial` if it failed and has kept rows for a port."""
    if not result.ok and any(run.unfinished for run in (result, *result.upstream.values())):
        return "partial"
    return result.status


@dataclass
class Backfill:
    """Iterate over it, and `note` how each period ended. It goes on past those that are blocked or missing."""

    days: Sequence[date]
    statuses: dict[date, str] = field(default_factory=dict)
    rows: int = 0

    def __iter__(self) -> Iterator[date]:
        for day in self.days:
            yield day
            # A port that is down would fail for every later period too, and each would be left to retry.
            if self.statuses.get(day) == "partial":
                return

    def note(self, day: date, result: Result | None) -> None:
        """Note a period's result. It has none if it was only looked at."""
        self.statuses[day] = status_of(result) if result else "checked"
        if result and result.ok:
            self.rows += result.rows

    @property
    def not_run(self) -> list[date]:
        return [day for day in self.days if day not in self.statuses]

    def summary(self) -> str:
        """Return how many periods ended in which way, such as `26 published (23,337 rows), 2 blocked`."""
        totals = []
        for status, count in (Counter(self.statuses.values()) + Counter({"not run": len(self.not_run)})).items():
            totals.append(f"{count:,} {status}")
            if status in ("published", "completed"):
                totals[-1] += f" ({counted(self.rows, 'row')})"
        return ", ".join(totals)
