"""Showing that work is going on. Only a terminal gets it, and it leaves no trace."""

import contextlib
from collections.abc import Callable, Iterator

import dataraft_core as dr
from dataraft_core.cli.console import Shell


@contextlib.contextmanager
def working(shell: Shell, doing: str, runs: int | None = None) -> Iterator[Callable[["dr.Event"], None]]:
    """Yields a `progress=` callback. Given a number of `runs` of the product `doing`, the bar counts them."""
    if not shell.err.file.isatty():
        yield lambda _: None
        return
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    columns = [SpinnerColumn(), BarColumn(24), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)]
    if runs:
        columns.insert(2, MofNCompleteColumn())
    with Progress(*columns, console=shell.err, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(doing, total=runs)

        def show(event: "dr.Event") -> None:
            over = event.state == "finished" and event.result.product == doing
            bar.update(task, advance=over, description=f"{event.result.title}: {event.state} {event.port or ''}")

        yield show
