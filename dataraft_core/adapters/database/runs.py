"""The table `_dataraft_runs`: one row for each write, committed with the data, and one for each contract version.

A table that DataRaft creates carries a random mark in a CHECK constraint that is always true. Writes are recorded
under that mark, so a table that was dropped and made again inherits neither their run ids nor their owner.
"""

import functools
import re
import uuid
from dataclasses import dataclass
from typing import Any

from dataraft_core.adapters.database.names import RUNS_TABLE, TableName, folded
from dataraft_core.adapters.database.session import Session
from dataraft_core.definition import sla
from dataraft_core.definition.protocols import Context
from dataraft_core.storage.folder import check_format

FORMAT = 1
_COLUMNS = """format INTEGER NOT NULL, table_name TEXT NOT NULL, table_mark TEXT NOT NULL, product TEXT NOT NULL,
    run_id TEXT NOT NULL, is_owner INTEGER NOT NULL, row_count BIGINT NOT NULL, committed_at TEXT NOT NULL,
    PRIMARY KEY (table_name, table_mark, product, run_id)"""
_CONTRACT = "contract "
"""A contract version's row has this, its fingerprint, a space and its version in place of a run id."""


def marking_constraint() -> str:
    return f"CHECK ('dataraft:{uuid.uuid4().hex}' <> '')"


@dataclass(frozen=True)
class Runs:
    """One product's writes to one table that exists, as a run sees them."""

    session: Session
    ledger: TableName
    ledger_exists: bool
    table: str
    mark: str
    """Empty for a table that DataRaft did not create."""
    context: Context

    @classmethod
    def of(cls, session: Session, table: TableName, context: Context) -> "Runs":
        ledger, mark = table._replace(name=RUNS_TABLE), re.search(r"dataraft:(\w{32})", session.constraints(table))
        if exists := bool(session.columns(ledger)):
            [(newest,)] = session.rows(f"SELECT max(format) FROM {session.sql(ledger)}")
            check_format({"format": newest or FORMAT}, FORMAT, f"The table {RUNS_TABLE}")
        return cls(session, ledger, exists, folded(table.name, session.dialect), mark[1] if mark else "", context)

    def receipt(self) -> dict[str, Any] | None:
        """That of the run's own write, if it has made one."""
        found = self._select("row_count, committed_at", run_id=self.context.run_id)
        return {"rows": found[0][0], "committed_at": found[0][1]} if found else None

    @functools.cached_property
    def owned(self) -> bool:
        """Whether the product created the table, or has adopted it."""
        return self._select("max(is_owner)") == [(1,)]

    @functools.cached_property
    def contracts(self) -> dict[str, str]:
        """The fingerprint of each contract version under which the table was written as a first port."""
        found = self._select("run_id", f"run_id LIKE '{_CONTRACT}%'")
        pairs = (text.removeprefix(_CONTRACT).partition(" ") for (text,) in found)
        return {version: fingerprint for fingerprint, _, version in pairs}

    def record(self, rows: int, is_owner: bool) -> dict[str, Any]:
        """Note the run's write, and return its receipt."""
        session, context, at = self.session, self.context, sla.now().isoformat()
        ledger = session.sql(self.ledger)
        entries = [(context.run_id, int(is_owner), rows)]
        contract = context.contract
        if context.first_port and contract and (contract.version or "") not in self.contracts:
            entries.append((f"{_CONTRACT}{contract.fingerprint} {contract.version or ''}", 0, 0))
        if not self.ledger_exists:
            session.create_schema(self.ledger)
            session.rows(f"CREATE TABLE IF NOT EXISTS {ledger} ({_COLUMNS})")
        elif is_owner and not self.owned and self._where(f"SELECT 1 FROM {ledger}", "is_owner = 1"):
            self._where(f"UPDATE {ledger} SET is_owner = 0")
        for entry in entries:
            values = (FORMAT, self.table, self.mark, context.product, *entry, at)
            slots = ", ".join(f"{session.parameter}{n + 1}" for n in range(len(values)))
            session.rows(f"INSERT INTO {ledger} VALUES ({slots})", *values)
        return {"rows": rows, "committed_at": at}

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
