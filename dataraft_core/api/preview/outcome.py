"""What a preview found, for a terminal, a pull request and a program."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from dataraft_core.definition.check import Check
from dataraft_core.display.printed import Printed
from dataraft_core.display.text import SHOWN_ROWS, changed_rows, counted, grid, plain, status_text
from dataraft_core.errors import choices
from dataraft_core.lake.diff import Diff

GRAVEST_FIRST = ("error", "blocked", "missing", "skipped", "completed")


@dataclass(frozen=True)
class ProductPreview:
    """What would become of one product.

    Attributes:
        product: Its id.
        why: `new`, or what differs: `code`, `checks`, `code and checks`, `dbt` or `inputs`.
        status: `completed`, `blocked` or `error`. It is `missing` if there was no data to try, and `skipped` if an
            input could not be made.
        checks: Each check's worst verdict, with the rows that failed it in all runs.
        diff: How its table would differ from production's. None if no run succeeded, or they cannot be compared.
        blocked: The checks that would block each slice, by the slice's name.
        runs: How many slices were tried.
        columns: Each column that would be added, removed or of another type, with its old and its new type.
        messages: Why a run failed, or something was not tried. They hold no cell value.
    """

    product: str
    why: str
    status: str
    checks: Mapping[str, Check] = field(default_factory=dict)
    diff: Diff | None = None
    blocked: Mapping[str, Sequence[str]] = field(default_factory=dict)
    runs: int = 0
    columns: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)
    messages: Sequence[str] = ()

    @property
    def rows(self) -> str:
        """What would become of its rows, in a few words."""
        if not (diff := self.diff):
            return ""
        told = [f"{count:,} {how}" for how, count in (("added", diff.added), ("removed", diff.removed)) if count]
        if diff.changed:
            told.append(f"{diff.changed:,} changed in {choices(diff.columns)}")
        return ", ".join(told) or "the same"

    def remarks(self) -> Iterator[str]:
        """Yield a sentence for each thing that a reviewer should know."""
        for name, (old, new) in self.columns.items():
            how = f"changes from {old} to {new}" if old and new else "is added" if new else "is removed"
            yield f"The column {name} {how}."
        for name, check in self.checks.items():
            if labels := [label for label, names in self.blocked.items() if name in names]:
                more = f" and {len(labels) - SHOWN_ROWS:,} more" if len(labels) > SHOWN_ROWS else ""
                yield f"{name} would block {choices(labels[:SHOWN_ROWS])}{more} ({counted(check.failed, 'row')})."
            elif check.status == "warning":
                yield f"{name} would warn of {counted(check.failed, 'row')}."
        yield from self.messages


@dataclass(frozen=True)
class FigurePreview:
    """A metric, or a figure of a frozen report, that would come out differently from how it does now.

    Attributes:
        figure: The name of its metric or query.
        title: That name, with its dates and groups.
        report: The frozen report that has it, if any.
        moves: The current and the previewed figure of each group that differs, by the group's name.
    """

    figure: str
    title: str
    report: str | None
    moves: Mapping[str, tuple[Any, Any]]

    def sentence(self, values: bool) -> str:
        """Say how it would move. Without `values`, only by which share, and in how many groups."""
        name = f"{self.title} of the report {self.report}" if self.report else self.title
        if list(self.moves) != [""] and not values:
            return f"{name} would move in {counted(len(self.moves), 'group')}."
        told = [f"{_move(*pair, values)} {group and 'for '}{group}".strip() for group, pair in self.moves.items()]
        more = f", and in {len(told) - SHOWN_ROWS:,} more groups" if len(told) > SHOWN_ROWS else ""
        return f"{name} would {'; '.join(told[:SHOWN_ROWS])}{more}."


def _move(old: Any, new: Any, values: bool) -> str:
    if values:
        return "go from " + " to ".join("nothing" if each is None else f"{each:,}" for each in (old, new))
    if not old or new is None:
        return "move"
    return f"{'rise' if new > old else 'fall'} by {abs(float(new) / float(old) - 1) * 100:.3g}%"


@dataclass(frozen=True, repr=False)
class Preview(Printed):
    """What changed definitions would do to production. It prints as a report.

    Attributes:
        products: Those that were run, by id: the changed ones, and all downstream of them.
        unchanged: The ids of the others.
        metrics: The given metrics and queries that would move.
        figures: The figures of frozen reports that would move. The reports themselves never do.
    """

    products: Mapping[str, ProductPreview]
    unchanged: Sequence[str]
    metrics: Sequence[FigurePreview] = ()
    figures: Sequence[FigurePreview] = ()

    @property
    def status(self) -> str:
        """The gravest of the products' statuses."""
        return min((each.status for each in self.products.values()), key=GRAVEST_FIRST.index, default="completed")

    @property
    def ok(self) -> bool:
        """Whether every changed product could be tried, and would be published."""
        return self.status == "completed"

    @property
    def verdict(self) -> str:
        """One sentence on the whole change."""
        if not self.products:
            return "No definition differs from its release's."
        failing = [each.product for each in self.products.values() if each.status != "completed"]
        said = f"{counted(len(self.products), 'product')} tried, {len(self.unchanged):,} unchanged."
        return f"{said} Not all is well with {choices(failing)}." if failing else f"{said} All would be published."

    def describe(self) -> dict[str, Any]:
        """Return it as JSON-ready data, with no cell values."""
        products = {
            id: {name: getattr(each, name) for name in ("why", "status", "runs", "blocked", "columns", "messages")}
            | {"checks": [one.describe() for one in each.checks.values()], "diff": each.diff and each.diff.describe()}
            for id, each in self.products.items()
        }
        moved = {
            name: [{"figure": each.figure, "report": each.report, "groups": len(each.moves)} for each in figures]
            for name, figures in (("metrics", self.metrics), ("figures", self.figures))
        }
        return {"ok": self.ok, "products": products, "unchanged": list(self.unchanged), **moved}

    def markdown(self, values: bool = False) -> str:
        """Return it for a pull request.

        Args:
            values: Whether to show figures and some of the rows. Otherwise it has no cell value.
        """
        lines = ["### DataRaft preview", "", _escaped(self.verdict)]
        if self.products:
            lines += _markdown_table(*self._summary())
        if sentences := list(self._sentences(values)):
            lines += ["", *(f"- {_escaped(sentence)}" for sentence in sentences)]
        for each in self.products.values() if values else ():
            if each.diff and each.diff.differs:
                lines += ["", f"#### {_escaped(each.product)}"]
                lines += _markdown_table(*changed_rows(each.diff.sample(SHOWN_ROWS)))
        return "\n".join([*lines, ""])

    def __rich__(self) -> RenderableType:
        parts: list[RenderableType] = [Text.assemble(("Preview", "bold"), ": ", plain(self.verdict))]
        if self.products:
            headers, rows = self._summary()
            parts.append(grid(headers, [[id, why, status_text(status), *more] for id, why, status, *more in rows]))
        return Group(*parts, *(plain(f"- {sentence}") for sentence in self._sentences(values=True)))

    def _summary(self) -> tuple[list[str], list[list[Any]]]:
        rows = [[id, each.why, each.status, f"{each.runs:,}", each.rows] for id, each in self.products.items()]
        return ["product", "changed", "status", "runs", "rows"], rows

    def _sentences(self, values: bool) -> Iterator[str]:
        for id, each in self.products.items():
            yield from (f"{id}: {remark}" for remark in each.remarks())
        yield from (each.sentence(values) for each in (*self.metrics, *self.figures))


def _markdown_table(headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> list[str]:
    head, *body = ("| " + " | ".join(map(_escaped, row)) + " |" for row in (headers, *rows))
    return ["", head, "|" + "---|" * len(headers), *body]


def _escaped(text: Any) -> str:
    """Keep text from being read as markup, a link or a mention. An underscore inside a word is none."""
    text = re.sub(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(text).split()))
    return text.replace("@", "@\u200b").replace("://", ":\u200b//")
