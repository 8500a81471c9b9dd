"""Whether a table that a port writes holds a release, going by the record of writes beside it and by its rows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from dataraft_core.adapters.database.names import RUNS_TABLE
from dataraft_core.adapters.database.runs import ReleaseEntry, is_run_id
from dataraft_core.dbt.graph import Node, parts
from dataraft_core.definition.release import Release
from dataraft_core.delivery.digest import digest_of
from dataraft_core.execution.result import Result
from dataraft_core.lake.release import LakeRelease

Query = Callable[[str], Sequence[tuple[Any, ...]]]
BEHIND = "its port has not been written yet. Finish the run, with retry_ports"


class _Write(NamedTuple):
    at: str
    mark: str
    product: str
    run_id: str


@dataclass(frozen=True)
class Contents:
    writes: list[_Write]
    """Oldest first."""
    rows: int

    @property
    def digest(self) -> str:
        """It differs after each write, since the record only grows."""
        return digest_of(self.writes, self.rows)

    def difference(self, bound: Release | Result) -> str | None:
        """Return why the table is not known to hold what is bound, or None if it does."""
        own = [write.run_id for write in self.writes if write.product == bound.product]
        if not own or self.writes[-1].product != bound.product:
            return f"no port of {bound.product} writes that table. Give the product a Database or Dlt port there"
        runs = [run_id for run_id in own if is_run_id(run_id)]
        if not isinstance(bound, LakeRelease):
            reason = None if runs[-1] == bound.run_id else "its last write was of another run"
        elif bound.record.merge:
            reason = _difference_of_changes([entry for entry in map(ReleaseEntry.parse, own) if entry], bound)
        else:
            reason = _difference_of_runs(set(runs), bound)
        if not reason and self.rows != bound.rows:
            return f"it has {self.rows:,} rows, and the release {bound.rows:,}. Its port must neither append nor filter"
        return reason


@dataclass(frozen=True)
class Watched:
    """A table, and what it held when it was bound."""

    source: str
    table: str
    ledger: str
    name: str
    digest: str = ""

    @classmethod
    def of(cls, source: str, node: Node, quote: str) -> "Watched":
        """`quote` is the database's mark around names."""
        table = node["relation_name"]
        schema = re.sub(rf"({quote}[^{quote}]*{quote}|[^.]*)$", "", table, count=1)
        return cls(source, table, f"{schema}{quote}{RUNS_TABLE}{quote}", parts(node)[2])

    def contents(self, query: Query) -> Contents:
        found = query(f"SELECT table_name, committed_at, table_mark, product, run_id FROM {self.ledger}")
        writes = sorted(
            _Write(at, mark or "", product, run_id)
            for name, at, mark, product, run_id in found
            if name in (self.name, self.name.lower()) and (is_run_id(run_id) or ReleaseEntry.parse(run_id))
        )
        [(rows,)] = query(f"SELECT count(*) FROM {self.table}")
        # Those with another mark were of a table that has been dropped since.
        return Contents([write for write in writes if write.mark == writes[-1].mark], int(rows))

    def holding(self, contents: Contents) -> "Watched":
        return replace(self, digest=contents.digest)


def _difference_of_changes(entries: Sequence[ReleaseEntry], release: LakeRelease) -> str | None:
    if not entries:
        return BEHIND
    held = max(entries, key=lambda entry: entry.position).release.partition(" ")[0]
    if held == release.id:
        return None
    return "it has a later release" if held in {each.id for each in release.later()} else BEHIND


def _difference_of_runs(runs: set[str], release: LakeRelease) -> str | None:
    """A partitioned table that was sent on whole is recorded as `<run>.all`."""
    if any(runs & {each.run_id, f"{each.run_id}.all"} for each in release.later()):
        return "it has a later release"
    lacking = [origin for origin in [*release.origins(), release] if origin.run_id not in runs]
    if not lacking:
        return None
    newest = max(lacking, key=lambda origin: origin.version)
    return None if any(f"{each.run_id}.all" in runs for each in [newest, *newest.later()]) else BEHIND
