"""What is told to the person who sent a delivery. It holds their own values, and nothing else of ours but verdicts."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dataraft_core.display.text import counted

EXAMPLES = 20
"""So many rows are shown of each problem. If there are more, all are in a file beside the report."""


@dataclass(frozen=True)
class Example:
    file: str
    line: int
    found: str


@dataclass(frozen=True)
class Problem:
    """All rows that are wrong for one reason."""

    sentence: str
    advice: str = ""
    count: int = 0
    """How many rows have it. It is 0 for a problem of the whole table."""
    examples: Sequence[Example] = ()
    before: int | None = None
    """How many had it in the previous delivery, if that had it too."""
    technical: str = ""
    """The SQL or the pattern behind it, which is folded away."""
    names_file: bool = False

    def of(self, file: str) -> "Problem":
        """Return it as a problem of one file among several."""
        if self.names_file or file in self.sentence:
            return self
        return replace(self, sentence=f"{file}: {self.sentence}")

    @property
    def extent(self) -> str:
        if not self.count:
            return ""
        return counted(self.count, "row")


@dataclass(frozen=True)
class TableRow:
    file: str
    line: int
    cells: Sequence[str | None]
    must_fix: Mapping[int, str] = field(default_factory=dict)
    """What is wrong with some cells, by their positions."""
    noted: Mapping[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class SenderTable:
    """The sender's whole table, as text. A line that could not be split stands in one more cell, beside it."""

    header: TableRow
    rows: Callable[[], Iterator[TableRow]]
    has_semicolons: bool


@dataclass(frozen=True)
class SenderReport:
    title: str
    verdict: str
    accepted: bool
    summary: str
    facts: Mapping[str, str]
    """Such as the deadline and whom to ask."""
    must_fix: Sequence[Problem]
    noted: Sequence[Problem]
    fixed: Sequence[str]
    """The problems that the previous delivery had, and this one has not."""
    is_correction: bool
    place: str
    """What a row's number counts: a `line` of a file, or a `row`."""
    several_files: bool = False
    rows_file: str | None = None
    """The name of the file beside it that lists every row, if the report does not."""

    def where(self, example: Example) -> str:
        if self.several_files:
            return f"{example.file}, {self.place} {example.line}"
        return f"{self.place.capitalize()} {example.line}"

    def progress(self, problem: Problem) -> str:
        """Say how a problem that must be fixed compares with the previous delivery."""
        if not self.is_correction or problem in self.noted:
            return ""
        if problem.before is None:
            return "New"
        return f"Remains (was {problem.before:,})" if problem.before != problem.count else "Remains"
