"""Running a range of periods or values, each as a run of its own, for the command and for Dagster."""

import contextlib
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from dataraft_core.commit.shared import Shared
from dataraft_core.definition.slice import Slice
from dataraft_core.display.text import counted
from dataraft_core.execution.result import Event, Result
from dataraft_core.interrupts import interruptible

CATCH_UP_AFTER = 3.0
"""Seconds for which periods wait after their lake, before later ports get all of them at once."""
WAITING = object()
"""What a period's work yields when its run is `waiting`."""


def status_of(result: Result) -> str:
    """Return a run's status, or `partial` if it failed and a port has yet to get its rows."""
    if not result.ok and any(run.unfinished for run in (result, *result.upstream.values())):
        return "partial"
    return result.status


@dataclass
class Backfill:
    """A range goes on past the periods that are blocked or missing. Each one's work must `note` how it ended."""

    slices: Sequence[Slice]
    statuses: dict[Slice, str] = field(default_factory=dict)
    rows: int = 0
    shared: Shared = field(default_factory=lambda: Shared(is_range=True))
    """For the options of each period's run."""

    def run(self, work: Callable[[Slice], Generator[Any]]) -> Iterator[Any]:
        """Yield what the work on each period yields. The first is finished at once, so a port that is down shows."""
        waiting: deque[Generator[Any]] = deque()
        caught_up_at = -math.inf
        with contextlib.ExitStack() as stack:
            for part in self.slices:
                steps = stack.enter_context(contextlib.closing(work(part)))
                for step in steps:
                    if step is WAITING:
                        waiting.append(steps)
                        break
                    yield step
                if waiting and time.monotonic() - caught_up_at >= CATCH_UP_AFTER:
                    yield from _finish(waiting)
                    caught_up_at = time.monotonic()
                # A port that is down would fail for every later period too, and each would be left to retry.
                if "partial" in self.statuses.values():
                    break
            yield from _finish(waiting)

    def results(self, begin: Callable[..., Generator[Event]], progress: Callable[[Event], object]) -> Iterator[Result]:
        """Run each period by `begin(slice, shared=)`, and yield its result once it has ended."""

        def work(part: Slice) -> Generator[Any]:
            with contextlib.closing(begin(part, shared=self.shared)) as events:
                for event in events:
                    progress(event)
                    if event.state == "waiting":
                        yield WAITING
            self.note(part, event.result)
            yield event.result

        with interruptible():
            yield from self.run(work)

    def note(self, part: Slice, result: Result | None) -> None:
        """Note a period's result. It has none if it was only looked at."""
        self.statuses[part] = status_of(result) if result else "checked"
        if result and result.ok:
            self.rows += result.rows

    @property
    def not_run(self) -> list[Slice]:
        return [part for part in self.slices if part not in self.statuses]

    def summary(self) -> str:
        """Return how many periods ended in which way, such as `26 published (23,337 rows), 2 blocked`."""
        totals = []
        for status, count in Counter(self.statuses.get(part, "not run") for part in self.slices).items():
            totals.append(f"{count:,} {status}")
            if status in ("published", "completed"):
                totals[-1] += f" ({counted(self.rows, 'row')})"
        return ", ".join(totals)


def _finish(waiting: deque[Generator[Any]]) -> Iterator[Any]:
    while waiting:
        yield from (step for step in waiting.popleft() if step is not WAITING)
