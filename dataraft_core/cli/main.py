"""The entry point, and the list of commands."""

import atexit
import gc
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from dataraft_core.cli import asking, contracts, erase, init, lakes, log, reports, retry, runs, status
from dataraft_core.cli.codes import LEGEND

app = typer.Typer(
    help="Check a table before anyone can see it, publish it to its ports, and keep it as a release.",
    epilog=LEGEND,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

_PANELS: dict[str, list[Callable[..., None]]] = {
    "Deliveries": [init.init, runs.check, runs.run, retry.retry, status.backtest],
    "State": [status.status, retry.sync, log.log, asking.preview],
    "Releases": [
        lakes.releases,
        lakes.diff,
        lakes.verify,
        runs.rollback,
        lakes.clean,
        erase.erase,
        lakes.rewrite,
        lakes.dissolve,
    ],
    "Metrics": [reports.measure, asking.sql],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)

contract = typer.Typer(help="Compare, tighten, import and export contracts.", no_args_is_help=True)
contract.command("diff")(contracts.diff)
contract.command("suggest")(contracts.suggest)
contract.command("import")(contracts.import_)
contract.command("export")(contracts.export)
app.add_typer(contract, name="contract", rich_help_panel="Contracts")

report = typer.Typer(help="Freeze, verify and explain reports.", no_args_is_help=True)
report.command()(reports.freeze)
report.command()(reports.verify)
report.command()(reports.explain)
app.add_typer(report, name="report", rich_help_panel="Metrics")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"dataraft {version('dataraft-dagster')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    # Collecting the objects of every imported library, just before the process ends, takes a sixth of a small run.
    atexit.register(gc.freeze)
    app(arguments, prog_name="dataraft")
