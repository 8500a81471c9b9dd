"""The table `_dataraft_runs`: one row for each write, committed with the data.

A table that DataRaft creates carries a random mark in a CHECK constraint that is always true. Writes are recorded
under that mark, so a table that was dropped and made again inherits neither their run ids nor their owner.
"""

import re
import uuid
from dataclasses import dataclass
from typing import Any

from dataraft_core.adapters.database.names import TableName, folded
from dataraft_core.adapters.database.session import Session
from dataraft_core.definition import sla
from dataraft_core.definition.protocols import Context
from dataraft_core.storage.folder import check_format

NAME = "_dataraft_runs"
FORMAT = 1
_COLUMNS = """format INTEGER NOT NULL, table_name TEXT NOT NULL, table_mark TEXT NOT NULL, product TEXT NOT NULL,
    run_id TEXT NOT NULL, is_owner INTEGER NOT NULL, row_count BIGINT NOT NULL, committed_at TEXT NOT NULL,
    PRIMARY KEY (table_name, table_mark, product, run_id)"""


def marking_constraint() -> str:
    return f"CHECK ('dataraft:{uuid.uuid4().hex}' <> '')"


@dataclass(frozen=True)
class Runs:
    """One product's writes to one table that exists."""

    session: Session
    ledger: TableName
    ledger_exists: bool
    table: str
    mark: str
    """Empty for a table that DataRaft did not create."""
    product: str

    @classmethod
    def of(cls, session: Session, table: TableName, context: Context) -> "Runs":
        ledger, mark = table._replace(name=NAME), re.search(r"dataraft:(\w{32})", session.constraints(table))
        if exists := bool(session.columns(ledger)):
            [(newest,)] = session.rows(f"SELECT max(format) FROM {session.sql(ledger)}")
            check_format({"format": newest or FORMAT}, FORMAT, f"The table {NAME}")
        return cls(
            session, ledger, exists, folded(table.name, session.dialect), mark[1] if mark else "", context.product
        )

    def receipt(self, run_id: str) -> dict[str, Any] | None:
        found = self._select("row_count, committed_at", run_id=run_id)
        return {"rows": found[0][0], "committed_at": found[0][1]} if found else None

    def owned(self) -> bool:
        """Whether the product created the table, or has adopted it."""
        return self._select("max(is_owner)") == [(1,)]

    def record(self, run_id: str, rows: int, is_owner: bool) -> dict[str, Any]:
        session, ledger, at = self.session, self.session.sql(self.ledger), sla.now().isoformat()
        if not self.ledger_exists:
            session.create_schema(self.ledger)
            session.rows(f"CREATE TABLE IF NOT EXISTS {ledger} ({_COLUMNS})")
        if is_owner and not self.owned():
            self._where(f"UPDATE {ledger} SET is_owner = 0")
        values = (FORMAT, self.table, self.mark, self.product, run_id, int(is_owner), rows, at)
        slots = ", ".join(f"{session.parameter}{n + 1}" for n in range(len(values)))
        session.rows(f"INSERT INTO {ledger} VALUES ({slots})", *values)
        return {"rows": rows, "committed_at": at}

    def _select(self, columns: str, **equal: str) -> list[tuple[Any, ...]]:
        query = f"SELECT {columns} FROM {self.session.sql(self.ledger)}"
        return self._where(query, product=self.product, **equal) if self.ledger_exists else []

    def _where(self, statement: str, **equal: str) -> list[tuple[Any, ...]]:
        """Run a statement on those of the table's records that have these values."""
        equal |= {"table_name": self.table, "table_mark": self.mark}
        tests = " AND ".join(f"{name} = {self.session.parameter}{n}" for n, name in enumerate(equal, 1))
        return self.session.rows(f"{statement} WHERE {tests}", *equal.values())
