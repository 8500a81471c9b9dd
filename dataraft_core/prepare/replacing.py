"""What a delivery takes the place of in the first port, and the checks that keep it from doing harm there.

None of them is about the delivery itself, so a result lists one only if it has something to say.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, TypeVar

from dataraft_core.definition.changes import GUARDED_ROWS, MAX_DELETED
from dataraft_core.definition.check import Check
from dataraft_core.definition.product import MISSING_FILES, WITHDRAWN
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice
from dataraft_core.errors import DataRaftError, choices
from dataraft_core.gate.findings import Findings
from dataraft_core.plan.plan import Options, Plan
from dataraft_core.plan.release_log import ReleaseLog
from dataraft_core.prepare import withdrawal
from dataraft_core.prepare.reader import Reader
from dataraft_core.prepare.window import has_window, sizes_of

T = TypeVar("T")
Parts = Callable[[], list[str]]
"""Gives the parts of a delivery. A mere check can often do without hashing them."""

_USUAL_SHARE = 0.5
_UNREADABLE = ("schema", "type", "partition", "nonempty")
"""If one of these checks blocks, the rows say nothing of what would be left."""


@dataclass
class Replacing:
    """One look at the first port. If that is down, the run goes on, so that its rows are retained for a retry."""

    plan: Plan
    options: Options
    log: ReleaseLog | None
    is_unknown: bool = False

    @functools.cached_property
    def release(self) -> Release | None:
        """The current release."""
        if not (self.plan.keeps_releases and self.plan.first_port.has("release")):
            return None
        return self._asked((self.log or self.plan.first_port).current_release)

    @functools.cached_property
    def origin(self) -> Release | None:
        """The release that delivered the run's slice or, if it is for none, the current one."""
        return self._origin_of(self.options.slice)

    def _origin_of(self, run: Slice) -> Release | None:
        release, product = self.release, self.plan.product
        if not (release and (product.period or product.each)):
            return release
        if (product.period and not (run.period and release.period)) or (product.each and not run.value):
            return None
        return self._asked(lambda: self.plan.origin(release, run))

    @property
    def released_types(self) -> Mapping[str, str]:
        """The column types of the published rows that may stay, if the product may have undeclared columns."""
        product = self.plan.product
        if not (product.partition_by or product.changes) or (product.contract and not product.contract.allow_extra):
            return {}
        return self.release.record.columns if self.release else {}

    def _withdrawn_by(self, record: Record, parts: Parts) -> str | None:
        """Return what has withdrawn a delivery or a part of it, if anything has."""
        # A rollback rewinds the cursor, so that a pull reads those changes again.
        if not self._withdrawn or self.plan.pulls:
            return None
        causes = {self._withdrawn.get(mark) for mark in (str(record.digest), *parts())}
        if withdrawal.ROLLBACK in causes:
            return withdrawal.ROLLBACK
        if self._is_correction:
            return None
        if withdrawal.CORRECTION in causes or (withdrawal.PASSED_OVER in causes and self.options.is_upstream):
            return withdrawal.CORRECTION
        return None

    def has_news(self, parts: Iterable[str]) -> bool:
        """Return whether any of some parts is neither published nor withdrawn."""
        known = {*self._withdrawn, *withdrawal.marks_of([self.origin] if self.origin else [])}
        return not known.issuperset(parts)

    def wholly_withdrawn_by(self, record: Record, parts: Parts) -> str | None:
        """Return what has withdrawn a delivery, unless it brings something new beside that."""
        cause = self._withdrawn_by(record, parts)
        if cause and record.digest not in self._withdrawn and self.has_news(parts()):
            return None
        return cause

    def judged(self, record: Record, read: Reader, findings: Findings, context: Context) -> tuple[Record, Findings]:
        """Return a record that notes what the delivery replaces, and the findings with the checks of that."""
        options = self.options
        if not self.plan.ports or options.is_trial or (options.replayed and not options.write):
            return record, findings
        sizes, parts = self._sizes(record, findings), read.parts
        before = self._asked(lambda: self._rows_before(findings, sizes, context)) if sizes else None
        noted = self._with_withdrawn(record, parts, sizes, context)
        if before is not None:
            noted = replace(noted, rows_replaced=sum(before.values()))
        checks = dict(findings.checks)
        if not options.replayed:
            found = [self._withdrawn_check(record, parts), self._deletion_check(sizes, before or {})]
            if self.plan.product.period and self.plan.keeps_releases and not self.plan.is_overridden:
                found.append(self._files_check(read))
                if options.write:
                    noted = replace(noted, file_names=read.file_names() or None)
            checks |= {check.name: check for check in found if check}
        return noted, replace(findings, checks=checks)

    @property
    def _is_correction(self) -> bool:
        return self.plan.is_overridden and not self.options.has_arrived and not self.plan.product.changes

    @functools.cached_property
    def _withdrawn(self) -> withdrawal.Withdrawn:
        period, run, origins = self.plan.product.period, self.options.slice, [self.origin]
        if period and period.restated and run.period:
            origins = [self._origin_of(Slice(start, run.value)) for start in period.window(run.period)]
        found: dict[str, str] = {}
        for origin in filter(None, origins):
            found |= self._asked(functools.partial(withdrawal.withdrawn_in, origin, self.plan.first_port)) or {}
        return found

    def _with_withdrawn(self, record: Record, parts: Parts, sizes: Mapping[Any, int], context: Context) -> Record:
        """Return the record with what later runs need in order to know what is withdrawn."""
        if not (self.options.write and self.plan.keeps_releases):
            return record
        withdrawn = self._withdrawn
        partitions = list(sizes) if self.plan.product.partition_by else None
        if restored := self.options.replayed:
            withdrawn = withdrawal.after_rollback(withdrawn, restored, partitions, self.plan.first_port)
            restoring = (origin.record.parts or () for origin in restored.origins(partitions))
            own = list(dict.fromkeys(itertools.chain(*restoring)))[: withdrawal.MOST_PARTS]
        else:
            own = parts()
        record = replace(record, parts=own)
        if self._is_correction and not restored:
            record = replace(record, is_correction=True)
            withdrawn = withdrawal.after_correction(withdrawn, self._origins(partitions), self._in_source(context))
        if withdrawn or restored:
            record = replace(record, withdrawn=withdrawal.handed_on(withdrawn, [str(record.digest), *own]))
        return record

    def _in_source(self, context: Context) -> list[str]:
        """Return the parts of the files in whose place a correction is read. A source that is down stops none."""
        parts = []
        for source in self.plan.overridden.values():
            with contextlib.suppress(DataRaftError, OSError):
                parts += withdrawal.file_parts(source.files(context)[: withdrawal.MOST_PARTS])
        return parts

    def _origins(self, partitions: Sequence[Any] | None) -> Sequence[Release]:
        release = self.release
        if release is None or bool(partitions) != bool(release.record.partition_by):
            return []
        return self._asked(lambda: release.origins(partitions)) or []

    def _sizes(self, record: Record, findings: Findings) -> dict[Any, int]:
        """Count the delivery's rows in each partition that it replaces. None stands for the whole table."""
        blocking = (name.partition(":")[0] for name, check in findings.checks.items() if check.blocks)
        if self.plan.product.changes or any(kind in _UNREADABLE for kind in blocking):
            return {}
        return sizes_of(self.plan, record, findings.kept, self.release if has_window(self.plan, record) else None)

    def _rows_before(self, findings: Findings, sizes: Mapping[Any, int], context: Context) -> Mapping[Any, int] | None:
        """Count the rows that the first port has in these partitions. None if it cannot say, or replaces nothing."""
        port, product = self.plan.first_port, self.plan.product
        if port.mode != "replace":
            return None
        if self.plan.keeps_releases:
            return _rows_in(self.release, list(sizes) if product.partition_by else None)
        if not product.partition_by and product.max_deleted is None:
            return None
        context = replace(context, partitions=tuple(sizes) if product.partition_by else None)
        return port.rows_held(findings.kept, context)

    def _withdrawn_check(self, record: Record, parts: Parts) -> Check | None:
        if not (cause := self._withdrawn_by(record, parts)):
            return None
        message = (
            f"a {cause} replaced this delivery, or one of its files, and publishing it would undo that. Put the right "
            "data in the source. If the data is right, as after a fix to the product itself, waive this check"
        )
        return Check(WITHDRAWN, "failed", 1, 1, message)

    def _files_check(self, read: Reader) -> Check | None:
        """A file that was only corrected, or only renamed, is not gone."""
        earlier = self.origin.record if self.origin else None
        if not (earlier and earlier.file_names and earlier.business_date == self.options.business_date):
            return None
        files = read.file_names()
        gone = [name for name, part in earlier.file_names.items() if name not in files and part not in files.values()]
        if not (gone and files):
            return None
        named = choices(gone[:5]) + (f" and {len(gone) - 5:,} more" if len(gone) > 5 else "")
        message = (
            f"must have each file that was published before, but lacks {named}, whose rows would be deleted. Put that "
            "back, or waive this check. If each file replaces the last, give the source files='latest'"
        )
        return Check(MISSING_FILES, "failed", 1, 1, message)

    def _deletion_check(self, sizes: Mapping[Any, int], before: Mapping[Any, int]) -> Check | None:
        product = self.plan.product
        if not sizes or (not product.partition_by and product.max_deleted is None):
            return None
        if self.is_unknown:
            return Check(MAX_DELETED, "skipped", message="needs the first port, which could not be read")
        share = _USUAL_SHARE if product.max_deleted is None else product.max_deleted
        least_kept = 1 - Fraction(str(share))
        shrunk = [name for name, rows in before.items() if rows >= GUARDED_ROWS and sizes[name] < rows * least_kept]
        if not shrunk:
            return None
        had = sum(before[name] for name in shrunk)
        left = sum(sizes[name] for name in shrunk)
        where = "the table"
        if product.partition_by:
            where = "a published partition" if len(shrunk) == 1 else f"{len(shrunk):,} published partitions"
        message = (
            f"must delete at most {share * 100:g}% of the rows that it replaces, but would leave {where} with "
            f"{left:,} of {had:,}. Send all of those rows again, or waive this check"
        )
        return Check(MAX_DELETED, "failed", 1, 1, message)

    def _asked(self, question: Callable[[], T]) -> T | None:
        """Return the first port's answer, or None if it gives none. A rollback cannot do without."""
        try:
            return question()
        except (DataRaftError, OSError):
            if self.options.replayed and self.options.write:
                raise
            self.is_unknown = True
            return None


def _rows_in(release: Release | None, partitions: Sequence[Any] | None) -> dict[Any, int]:
    if release is None:
        return {}
    if partitions is None:
        return {None: release.rows}
    return release.partition_rows(partitions) if release.record.partition_by else {}
