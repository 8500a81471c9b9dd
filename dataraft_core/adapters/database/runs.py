"""The table `_dataraft_runs`: one row for each write, committed with the data, and some more of a first port's.

A table that DataRaft creates carries a random mark in a CHECK constraint that is always true. Writes are recorded
under that mark, so a table that was dropped and made again inherits neither their run ids nor their owner.
"""

import functools
import json
import re
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, ClassVar, NamedTuple, Protocol

from dataraft_core.adapters.database.names import RUNS_TABLE, TableName, folded
from dataraft_core.adapters.database.session import Session
from dataraft_core.definition import sla
from dataraft_core.definition.protocols import Context, Following, Holding, LoggedDelivery
from dataraft_core.delivery.digest import partition_key
from dataraft_core.storage.folder import check_format

FORMAT = 1
_COLUMNS = """format INTEGER NOT NULL, table_name TEXT NOT NULL, table_mark TEXT NOT NULL, product TEXT NOT NULL,
    run_id TEXT NOT NULL, is_owner INTEGER NOT NULL, row_count BIGINT NOT NULL, committed_at TEXT NOT NULL,
    PRIMARY KEY (table_name, table_mark, product, run_id)"""
_CONTRACT = "contract "
"""A contract version's row has this, its fingerprint, a space and its version in place of a run id."""
_ORDER = "order "
"""A delivery's place in the order is a row with this and JSON in place of a run id, and its position as the count."""
_SETTLED = "settled "
_LOCK = "lock "
_RELEASE = "release "
"""A write that brings the table to a release ends with a row of this and JSON, whose count is of the rows before it."""
_LOG = "log "
"""A write that follows a lake has a row of this, the log's identity, its current run and the row's own position."""
_RUNS_A_STATEMENT = 100
_PARTITIONS_A_ROW = 100
"""PostgreSQL limits the length of a key."""


def marking_constraint() -> str:
    return f"CHECK ('dataraft:{uuid.uuid4().hex}' <> '')"


class ReleaseEntry(NamedTuple):
    """What a write that brings the table to a release records in place of a run id."""

    release: str
    """The release's id and, after a space, the digest of the port's view if it has one."""
    rows: int
    position: int

    @classmethod
    def parse(cls, text: str) -> "ReleaseEntry | None":
        return cls(*json.loads(text.removeprefix(_RELEASE))) if text.startswith(_RELEASE) else None

    def __str__(self) -> str:
        return _RELEASE + json.dumps(self)


def is_run_id(text: str) -> bool:
    """Return whether a record is of a run's write. All other kinds begin with a word and a space."""
    return " " not in text


class Connected(Protocol):
    """What it takes to keep the record in a database."""

    parameter: ClassVar[str]

    def rows(self, statement: str, *parameters: Any) -> list[tuple[Any, ...]]: ...
    def sql(self, table: TableName) -> str: ...


@dataclass(frozen=True)
class Runs:
    """One product's writes to one table that exists, as a run sees them."""

    session: Connected
    ledger: TableName
    ledger_exists: bool
    table: str
    mark: str
    """Empty for a table that DataRaft did not create."""
    context: Context

    @classmethod
    def of(cls, session: Session, table: TableName, context: Context) -> "Runs":
        ledger, mark = table._replace(name=RUNS_TABLE), re.search(r"dataraft:(\w{32})", session.constraints(table))
        exists = session.exists(ledger)
        return cls(session, ledger, exists, folded(table.name, session.dialect), mark[1] if mark else "", context)

    def __post_init__(self) -> None:
        if self.ledger_exists:
            [(newest,)] = self.session.rows(f"SELECT max(format) FROM {self.session.sql(self.ledger)}")
            check_format({"format": newest or FORMAT}, FORMAT, f"The table {RUNS_TABLE}")

    def receipt(self) -> dict[str, Any] | None:
        """That of the run's own write, if it has made one."""
        found = self._select("row_count, committed_at", run_id=self.context.run_id)
        return {"rows": found[0][0], "committed_at": found[0][1]} if found else None

    def holding(self, runs: Collection[str]) -> Holding:
        """Return the receipts of those of some runs that have written the table, and how far the lake had come."""
        columns, wanted = "run_id, row_count, committed_at", set(runs)
        if len(wanted) > _RUNS_A_STATEMENT // 10:
            found = self._select(columns, "run_id NOT LIKE '% %'")
        else:
            found = [row for run_id in wanted for row in self._select(columns, run_id=run_id)]
        receipts = {run_id: {"rows": rows, "committed_at": at} for run_id, rows, at in found if run_id in wanted}
        following = self.context.following
        [(last,)] = self._select("max(row_count)", f"run_id LIKE '{_LOG}%'") or [(None,)]
        if following is None or last is None:
            return Holding(receipts)
        [(text,), *_] = self._select("run_id", f"run_id LIKE '{_LOG}%'", f"row_count = {int(last)}")
        _, log, current_run, _ = text.split(" ")
        return Holding(receipts, current_run if log == following.log else None)

    @functools.cached_property
    def owned(self) -> bool:
        """Whether the product created the table, or has adopted it."""
        return self._select("max(is_owner)") == [(1,)]

    @property
    def has_owner(self) -> bool:
        """Whether any product has created or adopted the table."""
        return self.ledger_exists and bool(
            self._where(f"SELECT 1 FROM {self.session.sql(self.ledger)}", "is_owner = 1")
        )

    @functools.cached_property
    def contracts(self) -> dict[str, str]:
        """The fingerprint of each contract version under which the table was written as a first port."""
        found = self._select("run_id", f"run_id LIKE '{_CONTRACT}%'")
        pairs = (text.removeprefix(_CONTRACT).partition(" ") for (text,) in found)
        return {version: fingerprint for fingerprint, _, version in pairs}

    def deliveries(self) -> list[LoggedDelivery]:
        """Return what the table took as a first port. A delivery of many partitions has several entries."""
        settled = {text.removeprefix(_SETTLED) for (text,) in self._select("run_id", f"run_id LIKE '{_SETTLED}%'")}
        found = []
        for text, position, at in self._select("run_id, row_count, committed_at", f"run_id LIKE '{_ORDER}%'"):
            run_id, day, partitions, awaited = json.loads(text.removeprefix(_ORDER))
            unsettled = awaited and run_id not in settled
            found.append(LoggedDelivery(position, run_id, datetime.fromisoformat(at), day, partitions, unsettled))
        return found

    def held_release(self, table: TableName) -> str | None:
        """Return the release that the table was last brought to, unless it has had other rows since."""
        release, rows = self.last_release()
        if release and self.session.rows(f"SELECT count(*) FROM {self.session.sql(table)}") == [(rows,)]:
            return release
        return None

    def last_release(self) -> tuple[str | None, int]:
        """Return the release that the last write brought, if it brought one, and how many rows it left."""
        if not self.ledger_exists:
            return None, 0
        found = self._select("run_id", f"run_id LIKE '{_RELEASE}%'", f"row_count = {self._entries() - 1}")
        entry = ReleaseEntry.parse(found[0][0]) if found else None
        return (entry.release, entry.rows) if entry else (None, 0)

    def forget(self) -> None:
        """Delete the records of a table that has no mark and is gone, so that a new one does not inherit them."""
        if self.ledger_exists:
            self._where(f"DELETE FROM {self.session.sql(self.ledger)}")

    def make_lock(self) -> None:
        """Add the row that `lock` needs. It must be committed first."""
        if not self._where(f"SELECT 1 FROM {self.session.sql(self.ledger)}", run_id=_LOCK):
            self._insert(_LOCK, sla.now().isoformat())

    def lock(self) -> None:
        """Make other writers of the table wait, or fail, until this transaction ends."""
        self._where(f"UPDATE {self.session.sql(self.ledger)} SET row_count = row_count + 1", run_id=_LOCK)

    def settle(self) -> None:
        name = _SETTLED + self.context.run_id
        if self.receipt() and not self._select("1", run_id=name):
            self._insert(name, sla.now().isoformat())

    def record(self, rows: int, is_owner: bool, table_rows: int | None = None) -> dict[str, Any]:
        """Note the run's write, and return its receipt. `table_rows` counts the table, if that has other rows too."""
        session, context, at = self.session, self.context, sla.now().isoformat()
        ledger, contract = session.sql(self.ledger), context.contract
        if not self.ledger_exists:
            assert isinstance(session, Session)
            session.create_schema(self.ledger)
            session.rows(f"CREATE TABLE IF NOT EXISTS {ledger} ({_COLUMNS})")
        elif is_owner and not self.owned and self.has_owner:
            self._where(f"UPDATE {ledger} SET is_owner = 0")
        if not (context.update and self.receipt()):
            self._insert(context.run_id, at, rows, is_owner)
        if following := context.following:
            self._record_following(following, at, is_owner)
        if update := context.update:
            entries = self._entries()
            entry = ReleaseEntry(update.release, rows if table_rows is None else table_rows, entries)
            self._insert(str(entry), at, entries, is_owner)
        if context.first_port:
            self._record_order(at)
            if contract and (contract.version or "") not in self.contracts:
                self._insert(f"{_CONTRACT}{contract.fingerprint} {contract.version or ''}", at)
        return {"rows": rows, "committed_at": at}

    def _record_following(self, following: Following, at: str, is_owner: bool) -> None:
        ready = replace(self, ledger_exists=True)
        known = ready.holding(following.runs).receipts if following.runs else {}
        others = [run_id for run_id in following.runs if run_id not in known]
        for start in range(0, len(others), _RUNS_A_STATEMENT):
            self._insert_all([(run_id, at, 0, is_owner) for run_id in others[start : start + _RUNS_A_STATEMENT]])
        position = ready._entries()
        self._insert(f"{_LOG}{following.log} {following.current_run} {position}", at, position, is_owner)

    def _entries(self) -> int:
        """Count the table's records, whichever product they are of."""
        return self._where(f"SELECT count(*) FROM {self.session.sql(self.ledger)}")[0][0]

    def _record_order(self, at: str) -> None:
        context = self.context
        [(last,)] = self._select("max(row_count)", f"run_id LIKE '{_ORDER}%'") or [(None,)]
        groups: list[list[str] | None] = [None]
        if context.partitions is not None:
            keys = list(map(partition_key, context.partitions))
            groups = [keys[start : start + _PARTITIONS_A_ROW] for start in range(0, len(keys) or 1, _PARTITIONS_A_ROW)]
        for group in groups:
            entry = [context.run_id, context.business_date, group, context.strict_ports_follow]
            self._insert(_ORDER + json.dumps(entry, default=str), at, (last or 0) + 1)

    def _insert(self, run_id: str, at: str, count: int = 0, is_owner: bool = False) -> None:
        self._insert_all([(run_id, at, count, is_owner)])

    def _insert_all(self, records: Sequence[tuple[str, str, int, bool]]) -> None:
        values: list[Any] = []
        rows = []
        for run_id, at, count, is_owner in records:
            first = len(values) + 1
            values += (FORMAT, self.table, self.mark, self.context.product, run_id, int(is_owner), count, at)
            rows.append(", ".join(f"{self.session.parameter}{n}" for n in range(first, len(values) + 1)))
        self.session.rows(f"INSERT INTO {self.session.sql(self.ledger)} VALUES ({'), ('.join(rows)})", *values)

    def _select(self, columns: str, *tests: str, **equal: str) -> list[tuple[Any, ...]]:
        if not self.ledger_exists:
            return []
        query = f"SELECT {columns} FROM {self.session.sql(self.ledger)}"
        return self._where(query, *tests, product=self.context.product, **equal)

    def _where(self, statement: str, *tests: str, **equal: str) -> list[tuple[Any, ...]]:
        """Run a statement on those of the table's records that pass the tests and have these values."""
        equal |= {"table_name": self.table, "table_mark": self.mark}
        tests += tuple(f"{name} = {self.session.parameter}{n}" for n, name in enumerate(equal, 1))
        return self.session.rows(f"{statement} WHERE {' AND '.join(tests)}", *equal.values())
