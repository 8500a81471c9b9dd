"""The entry point, and the list of commands."""

from collections.abc import Callable, Sequence

import typer

from dataraft_core.cli import contracts, lakes, runs, starting, status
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
    "Deliveries": [starting.init, runs.check, runs.run, runs.retry, status.status],
    "Releases": [lakes.releases, lakes.diff, lakes.verify, runs.rollback, lakes.clean],
}
for panel, commands in _PANELS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)

contract = typer.Typer(help="Compare, import and export contracts.", no_args_is_help=True)
contract.command("diff")(contracts.diff)
contract.command("import")(contracts.import_)
contract.command("export")(contracts.export)
app.add_typer(contract, name="contract", rich_help_panel="Contracts and reports")

report = typer.Typer(help="Verify frozen reports.", no_args_is_help=True)
report.command("verify")(lakes.verify_report)
app.add_typer(report, name="report", rich_help_panel="Contracts and reports")


def main(arguments: Sequence[str] | None = None) -> None:
    app(arguments, prog_name="dataraft")
