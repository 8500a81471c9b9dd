"""Replaying a table's log: which releases there are, and which of them each file belongs to."""

import bisect
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dataraft_core.lake.table import Table


@dataclass
class History:
    records: dict[int, dict[str, Any]] = field(default_factory=dict)
    """The releases that are still kept, by version."""
    spans: dict[str, list[range]] = field(default_factory=dict)
    """The versions in which each file is part of the table."""
    digests: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table) -> "History":
        history, removed = cls(), table.removed()
        for version in range(table.head() + 1):
            if record := table.record(version):
                history.digests |= record["files"]
                if version not in removed:
                    history.records[version] = record
            for action in table.actions(version):
                if "add" in action:
                    history.spans.setdefault(action["add"]["path"], []).append(range(version, sys.maxsize))
                elif spans := history.spans.get(action.get("remove", {}).get("path")):
                    spans[-1] = range(spans[-1].start, version)
        return history

    def files_of(self, versions: Iterable[int]) -> set[str]:
        ordered = sorted(versions)

        def holds_any(span: range) -> bool:
            return bisect.bisect_left(ordered, span.start) < bisect.bisect_left(ordered, span.stop)

        return {file for file, spans in self.spans.items() if any(map(holds_any, spans))}
