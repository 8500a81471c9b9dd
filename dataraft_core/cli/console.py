"""What every command works in: its project, its output, and the turning of errors into messages and exit codes."""

import contextlib
import functools
import io
import json
import os
import re
import shlex
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from rich.console import Console, RenderableType
from rich.text import Text

import dataraft_core as dr
from dataraft_core.cli.codes import OF_PROBLEMS, Exit, code_of_error, gravest
from dataraft_core.cli.options import DEFAULT_FILE
from dataraft_core.display.text import grid, line, plain
from dataraft_core.errors import DataRaftError, DefinitionError, choices, explain
from dataraft_core.interrupts import interruptible

if TYPE_CHECKING:
    from dataraft_core.api.state.problem import Finding
    from dataraft_core.config.project import Project

_AS_OPTIONS = {
    r"\nAfter the repair, call retry_ports.*": "",
    r"Call retry_ports\(product, '\S+'\), or run:": "Run:",
    r"abandon\((?:product|bundle), '(\S+)'\)": r"`dataraft retry \1 --abandon`",
    r"Set (encoding|sheet)=(?: on the source)?": r"Set the source's option `\1`",
    r"pass allow_gaps=True": "give --allow-gaps",
    r"read it as Input\((\S+), lookup=True\)": r"read it with `lookup: true`, or as Input(\1, lookup=True)",
    r"cache=True": "--cache",
    r"pass adopt=True": "set the port's option `adopt`",
    r"name the partitions to roll back": r"\g<0>, with --date or --partition",
    r"Give at=, or by='(.+)'": r"Give one --date, or --by \1",
    r"neither at= nor between=": "no --date",
    r"skip_unsupported=True": "--skip-unsupported",
    r"references=\{'(\S+)': \.\.\.\}": r"--reference \1=SOURCE",
    r"Choose one by name:": "Choose one with --table:",
    r"assume=\{'(\S+)': '(\w+)'\}": r"--assume \1=\2",
    r"needs a business_date": "needs --date",
    r"needs a partition": "needs --partition",
    r"pass data=": "pass --data",
    r"\bmembers= ": "--member ",
    r"\bsources= ": "--source ",
    r"resend_catalogs\(product\)": "`dataraft retry --catalogs`",
    r"Run verify\(\)": "Run `dataraft verify`",
}
"""Messages speak of Python's names for things. These are the command's."""


class Shell:
    """A command's project and output.

    A command sets `code`, and gives its outcome both to `show` for people and to `answer` for programs.
    """

    def __init__(self, file: str | None, as_json: bool) -> None:
        self.file, self.as_json, self.code = file, as_json, Exit.OK
        self.wording = dict(_AS_OPTIONS)
        self.out, self.err = _console(sys.stdout), _console(sys.stderr)

    @property
    def has_project(self) -> bool:
        return self.file is not None or Path(DEFAULT_FILE).exists()

    @functools.cached_property
    def project(self) -> "Project":
        if not self.has_project:
            raise DefinitionError(
                f"There is no {DEFAULT_FILE} here. Name a project with --file, or start one: dataraft init YOUR_FILE"
            )
        return dr.load_project(self.file or DEFAULT_FILE)

    @property
    def run_options(self) -> dict[str, Any]:
        """For every call that gives a result. A failed one is shown, not raised."""
        return {"evidence": self.project.evidence, "stop_on_failure": False}

    def products(self, id: str | None = None) -> Iterator["dr.Product"]:
        """Return the product or the members of the bundle with this id, or else all of the project's products."""
        if id and id in self.project.bundles:
            return map(self.project.product, self.project.bundles[id].products)
        return map(self.project.product, [id] if id else self.project.products)

    def subjects(self) -> Iterator["dr.Product | dr.Bundle"]:
        """Return what can be run: the bundles, and the products that are no members."""
        yield from map(self.project.bundle, self.project.bundles)
        yield from (self.project.product(id) for id in self.project.products if not self.project.bundle_of(id))

    def subject(self, id: str | None) -> "dr.Product | dr.Bundle":
        """Return the product or the bundle with this id. An only one needs none."""
        if id is None and self.project.bundles:
            subjects = list(self.subjects())
            if len(subjects) > 1:
                raise DefinitionError(f"Name a product or a bundle: {choices(each.id for each in subjects)}.")
            return subjects[0]
        if id and id in self.project.bundles:
            return self.project.bundle(id)
        return self.project.product(id)

    def show(self, *parts: RenderableType) -> None:
        """Print for people. A string is a line of plain text, never markup."""
        if not self.as_json:
            for part in parts:
                if isinstance(part, str):
                    part = line(self.reword(part))
                self.out.print(part, crop=False)

    def table(self, headers: list[str], rows: list[list[Any]], right: Collection[str] = ()) -> None:
        if rows:
            self.show(grid(headers, rows, right))

    def answer(self, data: Any) -> None:
        if self.as_json:
            print(json.dumps(data, indent=2, default=_as_json), file=self.out.file)

    def suggest(self, purpose: str, *words: object) -> None:
        """Show a command for this project that can be pasted into a shell."""
        command = line("  " + self.command(*words))
        command.stylize("cyan")
        self.show("", purpose, command)

    def command(self, *words: object) -> str:
        if self.file not in (DEFAULT_FILE, os.environ.get("DATARAFT_FILE")):
            words += option("-f", self.file)
        return shlex.join(["dataraft", *map(str, words)])

    def tell_of(self, findings: Iterable["Finding"]) -> None:
        """Show a line for each, and let them count for the exit code."""
        for finding in findings:
            self.show(finding.line(self.reword(finding.sentence), self.command(*finding.command)))
            self.code = gravest([self.code, OF_PROBLEMS[finding.kind]])

    def problems_in(self, findings: Iterable["Finding"]) -> list[dict[str, Any]]:
        """Return their problems as JSON-ready data."""
        return [
            {**vars(problem), "reason": self.reword(problem.reason), "action": self.command(*finding.command)}
            for finding in findings
            for problem in finding.problems()
        ]

    def complain(self, label: str, style: str, message: object) -> None:
        self.err.print(Text.assemble((f"{label}: ", style), plain(self.reword(str(message)))), soft_wrap=True)

    def reword(self, text: str) -> str:
        """A message with no secret of the project, with options for keywords, and with paths as seen from here."""
        for python, ours in self.wording.items():
            text = re.sub(python, ours, text)
        return re.sub(rf"(?<![^\s(]){re.escape(str(Path.cwd()))}/(?=\S)", "", self.redact(text))

    def redact(self, text: str) -> str:
        return self.project.environment.redact(text) if "project" in vars(self) else text


@contextlib.contextmanager
def shell_for(file: str | None, as_json: bool) -> Iterator[Shell]:
    """Runs a command's body, then exits. With `--json`, what users' own code prints goes to standard error."""
    shell = Shell(file, as_json)
    try:
        with interruptible(), warnings.catch_warnings(), contextlib.ExitStack() as stack:
            if as_json:
                stack.enter_context(contextlib.redirect_stdout(sys.stderr))
            warnings.showwarning = lambda message, *_, **__: shell.complain("Warning", "yellow", message)
            yield shell
    except BrokenPipeError:
        raise
    except (DataRaftError, OSError) as error:
        shell.complain("Error", "bold red", explain(error))
        shell.answer({"error": {"kind": type(error).__name__, "message": shell.redact(explain(error))}})
        shell.code = code_of_error(error)
    raise typer.Exit(shell.code)


def option(name: str, value: object) -> tuple[object, ...]:
    """The words of an option in a suggested command. Without a value there are none."""
    return (name, value) if value else ()


def _console(stream: Any) -> Console:
    """Return a console for a stream. Output that goes to a file or a pipe is not folded to fit a screen."""
    if isinstance(stream, io.TextIOWrapper):
        stream.reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else 1000
    return Console(file=stream, markup=False, emoji=False, highlight=False, width=width)


def _as_json(value: Any) -> str:
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
