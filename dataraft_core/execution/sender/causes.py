"""A run's problems, grouped by cause and put in plain words, with the rows that have each."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from dataraft_core.definition.changes import MAX_DELETED
from dataraft_core.definition.check import Check
from dataraft_core.definition.history import History
from dataraft_core.definition.product import MISSING_FILES, WITHDRAWN, Product
from dataraft_core.definition.protocols import is_path
from dataraft_core.definition.release import Release
from dataraft_core.definition.rule import FOOTER, Reference, Rule
from dataraft_core.definition.types import is_text
from dataraft_core.delivery.delivery import Flaw, Origin
from dataraft_core.delivery.matching import texts_of
from dataraft_core.delivery.pieces import NO_POSITIONS, Positions, plain_array
from dataraft_core.delivery.spelling import ConversionError, Notation, read_value
from dataraft_core.display.text import counted
from dataraft_core.execution.run_state import BundleState, RunState
from dataraft_core.execution.sender.rule_words import RuleWords
from dataraft_core.gate.rows import positions_of

_EXPLAINED = 20_000
"""So many cells of a column are read again for their reasons. The rest share one."""
_ADVICE = {
    "unique_key": "Delete a row that is there twice. If the rows differ, correct one.",
    "allowed": "Spell it exactly so, capitals included.",
}
_FOR_THE_OWNER = re.compile(r"\. (Set|Round|Convert) .*")
_WHEN_TOTALS_DIFFER = (
    "Look for rows that are missing, there twice or wrong. If all are right, correct the stated total."
)
_MAY_FOLLOW = "Fix the problems above first. They may be the reason for this."


@dataclass(frozen=True, eq=False)
class Cause:
    key: str
    """Stays the same from one delivery to its correction."""
    sentence: str
    advice: str = ""
    must_fix: bool = True
    count: int = 0
    positions: Positions = field(default_factory=lambda: NO_POSITIONS)
    columns: Sequence[str] = ()
    """Those that it is about. With no `positions`, it is about their names."""
    flaws: Sequence[Flaw] = ()
    technical: str = ""
    """The SQL or the pattern behind it."""
    is_total: bool = False
    """It is a rule's verdict on the whole table."""
    names_file: bool = False

    def as_consequence(self) -> "Cause":
        """Return it as only noted, if it is a total that another problem may have spoilt."""
        if not (self.is_total and self.must_fix):
            return self
        return replace(self, must_fix=False, advice=f"{self.advice.replace(_WHEN_TOTALS_DIFFER, '')} {_MAY_FOLLOW}")


class Causes:
    def __init__(self, run: RunState, bundle: BundleState | None = None) -> None:
        self._members = run.members if isinstance(run, BundleState) else bundle.members if bundle else {}
        self.run, self.product, self.findings = run, run.definition, run.findings
        self.origin = run.findings.read.origin if run.findings else Origin()

    @property
    def rows_are_the_senders(self) -> bool:
        """Whether the rows that were checked are as they came. A transform may have put other tables' values in."""
        if any(isinstance(part, Product | Release) for part in self.product.inputs.values()):
            return False
        if self.run.plan.transform:
            return self._is_input_of_transform and len(self.product.inputs) <= 1
        return self.findings is not None

    @property
    def _is_input_of_transform(self) -> bool:
        """Whether a file was blocked before the transform, so that the contract is not about its columns."""
        return bool(self.run.plan.transform and self.origin.locate)

    def header(self, column: str) -> str:
        return self.origin.headers.get(column) or column

    def all(self) -> list[Cause]:
        found: list[Cause] = []
        for check in self.run.checks.values():
            if check.name == "schema":
                found += self._of_schema(check)
            elif check.status == "error":
                found.append(self._of_error(check))
            elif check.failed:
                found += self._of_rows(check)
        if skipped := sum(check.status == "skipped" for check in self.run.checks.values()):
            sentence = f"{counted(skipped, 'check')} could not be run yet"
            found.append(Cause("skipped", sentence, "More may be found once they can.", must_fix=False))
        spoiling = [cause for cause in found if cause.must_fix and not cause.is_total]
        return [cause.as_consequence() if _is_spoilt(cause, spoiling) else cause for cause in found]

    @functools.cached_property
    def _words(self) -> RuleWords:
        places = {name.casefold(): file_of(self.run, name) for name in self.run.inputs}
        places |= {id.casefold(): file_of(member) for id, member in self._members.items()}
        if footer := [each.line for each in self.origin.skipped if each.why == "footer"]:
            lines = f"line {footer[0]}" if len(footer) == 1 else "the last lines"
            places[FOOTER] = f"{lines} of {file_of(self.run) or 'the file'}"
        return RuleWords(places, self.header)

    def _of_error(self, check: Check) -> Cause:
        """A rule on a total fails to run if the sender's total is no number."""
        rule, error = self.product.rules.get(check.name), self.findings and self.findings.errors.get(check.name)
        is_of_types = isinstance(error, duckdb.ConversionException) or "Cannot compare values" in str(error)
        if isinstance(rule, Rule) and is_of_types:
            tables = [name for name, source in rule.inputs.items() if _is_file(source)]
            tables += [FOOTER] if rule.reads_footer else []
            if places := list(filter(None, (self._words.places.get(name.casefold()) for name in tables))):
                advice = "Write it in digits only, with a point before the decimals, such as 1200.50."
                return Cause(check.name, f"A figure in {' or '.join(places)} cannot be read", advice, names_file=True)
        sentence = f"The check {check.name} could not be run"
        return Cause(check.name, sentence, "That may be on our side, so please ask.", must_fix=False)

    def _of_schema(self, check: Check) -> Iterator[Cause]:
        by_reason = defaultdict(list)
        for flaw in self.origin.flaws:
            by_reason[re.sub(r"has \d+ fields?, not (\d+)", r"does not have \1 fields", flaw.reason)].append(flaw)
        for reason, flaws in by_reason.items():
            advice = "If the line is right as it is, please tell us."
            if "fields" in reason:
                mark = self.origin.delimiter or ","
                advice = f'Give each column one value. Put quotes around a value with the separator, as in "a{mark} b".'
            yield Cause(f"schema:{reason}", f"A line {reason}", advice, count=len(flaws), flaws=flaws)
        contract, names = self.product.contract, self.findings.read.schema.names if self.findings else []
        if not (contract and names) or self._is_input_of_transform:
            if check.blocks and not by_reason:
                yield Cause("schema", f"The table cannot be read: {plain_words(check.message)}")
            return
        if self.product.changes:
            markers = self.product.changes.marker_columns(names, contract)
            names = [name for name in names if name not in markers]
            if check.status == "passed":
                return
        if not any(name in contract.columns for name in names):
            advice = f"The first line must name the columns: {', '.join(contract.columns)}."
            yield Cause("schema:header", "The header is missing, or has none of the agreed columns", advice)
            return
        for name, column in contract.columns.items():
            if name not in names:
                how = _how_to_write(column.arrow_type, self.origin.notation_of(name))
                if column.allowed:
                    how = f"Give each row its own, out of: {', '.join(map(str, column.allowed[:50]))}."
                sentence = f"The column {name} is missing"
                advice = " ".join(filter(None, ["Add it.", column.description, how or "It holds text."]))
                yield Cause(f"schema:missing:{name}", sentence, advice, column.required, columns=[name])
        for name in names:
            if name not in contract.columns and not contract.allow_extra:
                sentence = f"The column {self.header(name)} is not one of the agreed ones"
                yield Cause(f"schema:extra:{name}", sentence, "Correct its name, or leave it out.", columns=[name])

    def _of_rows(self, check: Check) -> Iterator[Cause]:
        failing = self.findings.failures.get(check.name) if self.findings and self.rows_are_the_senders else None
        positions = positions_of(failing) if failing else NO_POSITIONS
        sentence, columns = self._sentence(check)
        count = check.failed if failing or check.total > 1 else 0
        advice = _standing(check) or _ADVICE.get(check.name.partition(":")[0], "")
        advice = f"{self._compared(check.name)} {advice}".strip()
        cause = Cause(check.name, sentence, advice, check.blocks, count, positions, columns)
        rule = self.product.rules.get(check.name)
        if isinstance(rule, Rule):
            technical = str(rule.check) if rule.sql else ""
            cause = replace(cause, technical=technical, is_total=not failing and check.total <= 1)
        elif check.name.startswith("pattern:"):
            cause = replace(cause, technical=str(self.product.columns[columns[0]].pattern))
        if isinstance(rule, Reference) and failing and (parent := self._members.get(getattr(rule.to, "id", ""))):
            yield self._lacking_parents(cause, rule, parent)
        elif check.name.startswith("type:") and self.findings and failing:
            yield from self._by_reason(cause, columns[0])
        elif not cause.advice and len(columns) == 1 and (column := self.product.columns.get(columns[0])):
            example = self._good_example(cause) if failing and check.name.startswith("pattern:") else ""
            yield replace(cause, advice=f"{column.description or ''} {example}".strip())
        else:
            yield cause

    def _lacking_parents(self, cause: Cause, rule: Reference, parent: RunState) -> Cause:
        """Tell of each value once. As a rule it is the other file that is short."""
        assert self.findings
        if not (other := file_of(parent)) or not cause.must_fix:
            return cause
        values = texts_of(self.findings.typed.take(cause.positions, list(rule.columns)), rule.columns)
        first = np.sort(np.unique(values.to_numpy(), return_index=True)[1])
        own, names = file_of(self.run) or self.run.product, " and ".join(rule.target_columns)
        return replace(
            cause,
            sentence=f"{other} lacks {counted(len(first), 'row')} that {own} refers to by {names}",
            advice=f"If {other} is cut short, send all of it. Otherwise correct the lines of {own} with these:",
            positions=cause.positions[first],
            count=len(first),
            names_file=True,
        )

    def _compared(self, name: str) -> str:
        """Say what a failed rule compared, unless a side may come from anything but the sender's own files."""
        rule = self.product.rules.get(name)
        if not isinstance(rule, Rule):
            return ""
        members = self.run.members if isinstance(self.run, BundleState) else {}
        own = [Causes(member) for member in members.values()] or [self]
        others = [source for table, source in rule.inputs.items() if table not in members]
        if not (all(each.rows_are_the_senders for each in own) and all(map(_is_file, others))):
            return ""
        if self.product.changes and not (rule.inputs or rule.reads_footer):
            return ""
        compared = self.run.compared.get(name, {})
        said = [self._words.figures(compared)]
        if compared and any(member.definition.partition_by for member in members.values()):
            said.append("Both include any earlier periods.")
        if len(compared) == 2:
            said.append(_WHEN_TOTALS_DIFFER)
        return " ".join(said)

    def _good_example(self, cause: Cause) -> str:
        """Show one of the sender's own values that has no such problem, since few people read a pattern."""
        assert self.findings
        others = np.setdiff1d(np.arange(min(self.findings.typed.rows, 1000)), cause.positions)
        good = self.findings.typed.take(others, list(cause.columns)).column(0).drop_null()
        return f"Another row has the right form: {good[0].as_py()[:80]}" if len(good) else ""

    def _sentence(self, check: Check) -> tuple[str, list[str]]:
        """Return what is wrong, and the columns in which it is."""
        product, (kind, _, name) = self.product, check.name.partition(":")
        rule = product.rules.get(check.name)
        if isinstance(rule, History):
            found = check.message.removeprefix(f"{rule.summary}; ")
            for what, value in self.run.compared.get(check.name, {}).items() if self.rows_are_the_senders else ():
                column = what.removeprefix("absent from ")
                found = found.replace(f"{column}: a value is", f"{column}: “{value}” is")
            return f"It is unlike the earlier deliveries: {found}", []
        if rule:
            return self._rule_sentence(check.name, rule)
        if check.name == "nonempty":
            return "The table has no rows", []
        if check.name == "unique_key" and product.contract:
            key = list(product.contract.key)
            if product.changes:
                key += product.changes.order
                return f"Two different rows have the same {' and '.join(map(self.header, key))}", key
            return f"The same {' and '.join(map(self.header, key))} occurs more than once", key
        if check.name == MAX_DELETED:
            return "Too many of the table's rows would be deleted", []
        if check.name == WITHDRAWN:
            return "This very delivery has come before, and was taken back", []
        if check.name == MISSING_FILES:
            return "A file that came before for this period is no longer there", []
        if check.name == "partition":
            return self._partition_sentence()
        if kind == "order":
            return check.message.partition("; ")[0].replace(name, self.header(name), 1), [name]
        said = {
            "type": "cannot be read",
            "not_null": "is empty",
            "unique": "has the same value more than once",
        }.get(kind)
        if kind == "pattern":
            said = "does not have the agreed form"
        elif kind == "allowed":
            said = f"must be one of: {', '.join(map(str, (product.columns[name].allowed or ())[:50]))}"
        return f"{self.header(name)} {said or check.message.removeprefix(f'{name} ').partition('; ')[0]}", [name]

    def _partition_sentence(self) -> tuple[str, list[str]]:
        period, each, day, said = self.product.period, self.product.each, self.run.business_date, {}
        if period and day:
            within = f"{period.label(period.window(day)[0])} to " if period.restated else ""
            said[period.column] = f"is not within {within}{period.label(day)}"
        if each and self.run.partition:
            said[each.column] = f"is not {self.run.partition}"
        said = said or {str(self.product.partition_column): "is empty"}
        return ", or ".join(f"{self.header(name)} {what}" for name, what in said.items()), list(said)

    def _rule_sentence(self, name: str, rule: Rule | Reference) -> tuple[str, list[str]]:
        present = self.findings.read.schema.names if self.findings else []
        if isinstance(rule, Reference):
            unknown = f"{' and '.join(map(self.header, rule.columns))} is not a value that we know"
            return rule.description or unknown, list(rule.columns)
        columns = rule.sql.columns(present)[:6] if rule.sql else present[:6]
        if rule.description:
            return f"Not met: {rule.description}", columns
        demand = self._words.demand(rule.sql.text) if rule.sql else None
        return demand or f"The rule “{name.replace('_', ' ')}” is not met", columns

    def _by_reason(self, cause: Cause, name: str) -> Iterator[Cause]:
        assert self.findings
        arrow, notation = self.findings.typed.schema.field(name).type, self.findings.typed.origin.notation_of(name)
        groups = defaultdict(list)
        if is_text(self.findings.read.schema.field(name).type) and not pa.types.is_nested(arrow):
            texts = plain_array(self.findings.read.take(cause.positions[:_EXPLAINED], [name]).column(0))
            for index, text in enumerate(texts.to_pylist()):
                groups[_reason(text, arrow, notation)].append(index)
        explained = sum(map(len, groups.values()))
        parts = {reason: cause.positions[indices] for reason, indices in groups.items()}
        if explained < len(cause.positions):
            reason = next(iter(parts)) if len(parts) == 1 else "cannot be read"
            parts[reason] = np.concatenate([parts.get(reason, NO_POSITIONS), cause.positions[explained:]])
        for reason, positions in parts.items():
            key, sentence = f"{cause.key}:{reason}", f"{self.header(name)}: {reason}"
            advice = _how_to_write(arrow, notation)
            yield replace(cause, key=key, sentence=sentence, advice=advice, count=len(positions), positions=positions)


def file_of(run: RunState, name: str | None = None) -> str:
    """Return the name of the file that a run read as an input, or as its first. Empty if that was no file."""
    name = name or next(iter(run.plan.inputs), "")
    source = {**run.plan.rule_inputs, **run.plan.inputs}.get(name)
    address = run.inputs.get(name, {}).get("address")
    return str(address).rpartition("/")[2] if source and source.has_files and address else ""


def _is_spoilt(total: Cause, others: Sequence[Cause]) -> bool:
    """Return whether rows or cells that a total counts are unread, empty, or there twice."""
    for other in others:
        kind = other.key.partition(":")[0]
        if (
            other.flaws
            or kind == "unique_key"
            or (kind in ("type", "not_null") and {*other.columns} & {*total.columns})
        ):
            return True
    return False


def _is_file(source: Any) -> bool:
    return is_path(source) or bool(getattr(source, "suffixes", ()))


def _reason(text: str, arrow: pa.DataType, notation: Notation) -> str:
    try:
        read_value(text, arrow, notation)
    except ConversionError as error:
        reason = plain_words(str(error)).replace("not in the declared date_format", "not a date in the agreed form")
        return re.sub(r"than decimal\(.*\) holds", "than were agreed, before or after the decimal mark", reason)
    return "cannot be read"


def plain_words(message: str) -> str:
    """Leave out the option that the product's owner could set."""
    return _FOR_THE_OWNER.sub("", message)


def _standing(check: Check) -> str:
    """Say why rows that break a check do not hold up the delivery."""
    if check.blocks:
        return ""
    if check.status == "waived":
        return "This was accepted for this one delivery."
    if check.action == "quarantine":
        return "These rows are left out, and the others are taken."
    return "These rows are taken as they are."


def _how_to_write(arrow: pa.DataType, notation: Notation) -> str:
    mark, moment = notation.decimal or ".", datetime(2026, 3, 24, 13, 5)
    if pa.types.is_integer(arrow):
        example = "a whole number in digits, such as 1200"
    elif pa.types.is_decimal(arrow):
        number = f"{1200:.{min(arrow.scale, 2)}f}".replace(".", mark)
        example = f"a number with up to {arrow.scale} decimals, such as {number}"
    elif pa.types.is_floating(arrow):
        example = f"a number, such as 1200{mark}5"
    elif pa.types.is_boolean(arrow):
        example = "true or false"
    elif pa.types.is_date(arrow):
        example = f"a date, such as {moment.strftime(notation.date_format or '%Y-%m-%d')}"
    elif pa.types.is_timestamp(arrow):
        example = f"a date and a time, such as {moment:%Y-%m-%d %H:%M}{'+01:00' if arrow.tz else ''}"
    else:
        return ""
    return f"Write {example}."
