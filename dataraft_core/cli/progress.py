"""Showing that work is going on. Only a terminal gets it, and it leaves no trace."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from dataraft_core.cli.console import Shell

if TYPE_CHECKING:
    from dataraft_core.execution.settings import Event


@contextlib.contextmanager
def working(shell: Shell, doing: str, done: int = 0, of: int = 1) -> Iterator[Callable[["Event"], None]]:
    """Yields a `progress=` callback. If the work is one `of` several, the bar shows how many are `done`."""
    columns = [SpinnerColumn(), BarColumn(24), *[MofNCompleteColumn()] * (of > 1), TimeElapsedColumn()]
    label = TextColumn("{task.description}", markup=False)
    quiet = not shell.err.file.isatty()
    with Progress(*columns, label, console=shell.err, transient=True, redirect_stdout=False, disable=quiet) as bar:
        task = bar.add_task(doing, total=of if of > 1 else None, completed=done)
        yield lambda event: bar.update(task, description=f"{event.result.title}: {event.state} {event.port or ''}")
