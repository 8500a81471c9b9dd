"""Showing that work is going on. Only a terminal gets it, and it leaves no trace."""

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from dataraft_core.cli.console import Shell

if TYPE_CHECKING:
    from dataraft_core.execution.result import Event


@contextlib.contextmanager
def working(shell: Shell, doing: str, runs: int = 1) -> Iterator[Callable[["Event"], None]]:
    """Yields a `progress=` callback. Given several `runs` of the product `doing`, the bar counts them."""
    if not shell.err.file.isatty():
        yield lambda _: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    count = [MofNCompleteColumn()] if runs > 1 else []
    label = TextColumn("{task.description}", markup=False)
    columns = [SpinnerColumn(), BarColumn(24), *count, TimeElapsedColumn(), label]
    with Progress(*columns, console=shell.err, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=runs if runs > 1 else None)

        def show(event: "Event") -> None:
            over = event.state == "finished" and event.result.product == doing
            bar.update(task, advance=over, description=f"{event.result.title}: {event.state} {event.port or ''}")

        yield show
