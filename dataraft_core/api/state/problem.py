"""What `status` answers."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any, Literal, NamedTuple

from rich.console import Group, RenderableType
from rich.text import Text

from dataraft_core.definition.period import Period, plain_days
from dataraft_core.definition.slice import Slice, labels
from dataraft_core.display.printed import Printed
from dataraft_core.display.text import counted, plain, status_text

Kind = Literal["blocked", "error", "missing", "behind", "stale"]
_NAMED = 3


@dataclass(frozen=True)
class Problem:
    """One slice of one product that is not as it should be.

    Attributes:
        product: The id of the product, or of its bundle.
        business_date: The date or the start of the period, if it has one.
        partition: The value, if the product has an `Each`.
        kind: `blocked`, `error`, `missing`, `behind` or `stale`.
        reason: What is wrong. It holds no cell value.
        action: The command that puts it right, and with it all problems of the same cause.
        port: The port, if only that one is concerned.
    """

    product: str
    business_date: date | None
    partition: str | None
    kind: Kind
    reason: str
    action: str
    port: str | None = None

    @property
    def slice(self) -> Slice:
        """Its business date and its value."""
        return Slice(self.business_date, self.partition)


class Concerned(NamedTuple):
    """Some slices of one product."""

    product: str
    period: Period | None
    slices: Sequence[Slice]

    def __str__(self) -> str:
        dated = sorted(
            (part for part in self.slices if any(part)), key=lambda part: (str(part.period), str(part.value))
        )
        return f"{self.product} for {labels(dated, self.period, _NAMED)}" if dated else self.product


@dataclass(frozen=True)
class Finding:
    """The problems that have one cause and one remedy. People see it as one line."""

    kind: Kind
    concerned: Sequence[Concerned]
    reason: str
    command: Sequence[str]
    """The words after `dataraft`."""
    port: str | None = None
    dagster_run_id: str | None = None
    """The run that failed, if Dagster made it."""
    member: str | None = None
    """The product whose port it is."""
    stands: bool = False
    """The slices have rows all the same."""

    @property
    def action(self) -> str:
        return shlex.join(["dataraft", *self.command])

    @property
    def is_for_sync(self) -> bool:
        """Whether a plain `sync` puts it right."""
        return self.kind in ("behind", "stale") and self.command[0] == "sync" and "--port" not in self.command

    @property
    def subject(self) -> str:
        named = "; ".join(map(str, self.concerned[:_NAMED]))
        if more := len(self.concerned[_NAMED:]):
            return f"{named}; and {counted(more, 'more product')}"
        return named

    @property
    def sentence(self) -> str:
        return f"{self.subject}: {self.reason}"

    def problems(self) -> list[Problem]:
        action = self.action
        return [
            Problem(each.product, part.period, part.value, self.kind, self.reason, action, self.port)
            for each in self.concerned
            for part in each.slices
        ]

    def line(self, sentence: str, action: str) -> Text:
        """Return it as one line that is never wrapped, so that its command can be copied."""
        kind = status_text(self.kind)
        kind.pad_right(9 - len(self.kind))
        text = Text.assemble(kind, plain(" ".join(sentence.split())), " Run: ", Text(plain(action).plain, "cyan"))
        text.no_wrap, text.overflow = True, "ignore"
        return text


@dataclass(frozen=True, repr=False)
class State(Printed):
    """How some products stand. It prints one line for each thing to do, in the order in which to do them.

    Attributes:
        products: The ids of the products and bundles that were looked at.
        findings: The problems, grouped by their cause.
    """

    products: Sequence[str]
    findings: Sequence[Finding]

    @property
    def ok(self) -> bool:
        """Whether all that can be read is whole and current."""
        return not self.findings

    @cached_property
    def problems(self) -> list[Problem]:
        """One for each slice that is blocked, in error, missing, behind at a port, or stale."""
        return [problem for finding in self.findings for problem in finding.problems()]

    @property
    def summary(self) -> str:
        """How many products need action, as a sentence."""
        if self.ok:
            return f"All is well with {counted(len(self.products), 'product')}."
        return f"{counted(len(self.findings), 'thing')} to do, among {counted(len(self.products), 'product')}."

    def __rich__(self) -> RenderableType:
        return Group(*(each.line(each.sentence, each.action) for each in self.findings), self.summary)


def date_options(days: Iterable[date | None], period: Period | None) -> list[Any]:
    """Return `--date` for each run of consecutive business dates."""
    period, spans = period or plain_days(), list[list[date]]()
    for day in sorted(set(filter(None, days))):
        if spans and not any(map(period.is_open, period.each(period.after(spans[-1][1]), period.before(day)))):
            spans[-1][1] = day
        else:
            spans.append([day, day])
    named = ("..".join(dict.fromkeys(map(period.label, span))) for span in spans)
    return [word for text in named for word in ("--date", text)]
