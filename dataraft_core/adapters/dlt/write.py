"""One write: dlt loads a table of its own, that is read back, and one transaction moves the rows to their place.

dlt's own replace and merge are not used. They truncate where that commits, share one staging table among runs, and
on BigQuery leave out the transaction if the SQL has a word like `created_at`.
"""

import random
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from dataraft_core.adapters.database.counts import rows_by_partition
from dataraft_core.adapters.database.names import RUNS_TABLE, TableName
from dataraft_core.adapters.database.runs import Runs
from dataraft_core.adapters.database.write import spanning_keys
from dataraft_core.adapters.dlt.warehouse import Warehouse, sent_as
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.sql import quote
from dataraft_core.definition.succession import contract_versions, refuse_suspect
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.delivery.sql import fetch
from dataraft_core.errors import ConflictError, KeyClashError, PublishError, UnfitError, choices
from dataraft_core.storage.lease import confirm_locks

_STAGED = "_dataraft_staged"
"""Stands for the staged rows. No port's table can have this name, since theirs begin with a letter."""
_CANCELLED = "concurrent update"
"""What BigQuery says when it cancels one of two transactions that change a table, where others would wait."""
_SPAN = "dataraft_span"
"""Numbers the stretches of periods that a write replaces."""
_ATTEMPTS = 6
_LEDGER = TableName(None, RUNS_TABLE)
_LEDGER_COLUMNS = {
    "format": pa.int64(),
    "table_name": pa.string(),
    "table_mark": pa.string(),
    "product": pa.string(),
    "run_id": pa.string(),
    "is_owner": pa.int64(),
    "row_count": pa.int64(),
    "committed_at": pa.string(),
}


@dataclass(frozen=True)
class Write:
    warehouse: Warehouse
    table: TableName
    context: Context
    mode: str
    adopt: bool

    def runs(self) -> Runs:
        return Runs(self.warehouse, _LEDGER, bool(self.warehouse.columns(_LEDGER)), self.table.name, "", self.context)

    def refuse_unfit(self, rows: Delivery) -> None:
        """Raise `UnfitError` if the table could never take the rows."""
        warehouse, names = self.warehouse, [self.table.name, *rows.schema.names]
        if changed := [name for name in names if not warehouse.keeps_name(name)]:
            raise UnfitError(f"dlt would change the name {choices(changed)} on {warehouse.dialect}. Use another.")
        if stored := warehouse.columns(self.table):
            if self.context.first_port:
                contract_versions(self.runs().contracts, self.context)
            # With changes, a table mirrors the release, and so loses what that has lost.
            others = set(stored) - set(rows.schema.names)
            if self.context.update:
                others = {name for name in others if not self.context.update.is_left_out(name)}
            if self.mode == "upsert" and others:
                raise UnfitError(f"An upsert replaces whole rows, and would empty {choices(sorted(others))}.")
            refuse_suspect(rows, self.context, stored, lambda: self.mode == "replace" and self._has_rows())

    def run(self, rows: Delivery) -> dict[str, Any]:
        """Return the receipt. A run that has written the table before gets its earlier one, and changes nothing."""
        runs, stored = self.runs(), self.warehouse.columns(self.table)
        if not stored:
            runs.forget()
        is_owner = self.adopt or runs.owned or not (stored and (runs.has_owner or self._has_rows()))
        if not is_owner and (self.mode != "append" or set(rows.schema.names) - set(stored)):
            raise ConflictError(
                f"{self.context.product} did not create the table {self.table.name}, so it will not change its rows "
                "or columns. Name another table, or pass adopt=True to hand this one over."
            )
        self.drop_staged()
        try:
            self._stage(rows)
            for attempt in range(1, _ATTEMPTS):
                try:
                    return self._move(rows, is_owner)
                except Exception as error:
                    if _CANCELLED not in str(error):
                        raise
                time.sleep(random.uniform(0, 0.25 * 2**attempt))
            return self._move(rows, is_owner)
        finally:
            self.drop_staged()

    def rows_held(self, rows: Delivery) -> dict[Any, int]:
        """Count the rows that the table has in each of the context's partitions."""
        warehouse, context, name = self.warehouse, self.context, self.context.partition_by
        stored, gone = warehouse.columns(self.table), self._gone(rows)
        if not stored or (gone is not None and name not in stored):
            return {}
        column, scope, values = warehouse.quote(str(name)), "1 = 1", []
        if gone is not None:
            values = gone.column(0).to_pylist()
            scope = f"{column} IN ({', '.join(f'${number}' for number in range(1, len(values) + 1))})"
            if context.period:
                scope = f"{column} >= $1 AND {column} < $2"

        def ask(query: str) -> list[tuple[Any, ...]]:
            return warehouse.rows(query, *values)

        return rows_by_partition(ask, f"{warehouse.sql(self.table)} WHERE {scope}", column, context)

    def drop_staged(self) -> None:
        self.warehouse.drop(self._staged("rows"), self._staged("gone"))

    @property
    def _lock_table(self) -> TableName:
        """Holds the row that writers of the table update first. Writers of other tables must not wait for it."""
        if self.warehouse.locks_whole_tables:
            return TableName(None, f"_dataraft_lock_{digest_of(self.table.name)[:16]}")
        return _LEDGER

    def _move(self, rows: Delivery, is_owner: bool) -> dict[str, Any]:
        """Move the staged rows to their place, in one transaction."""
        runs = self.runs()
        lock = replace(runs, ledger=self._lock_table)
        lock.make_lock()
        with self.warehouse.transaction():
            lock.lock()
            receipt = self._commit(rows, runs, is_owner)
            confirm_locks()
        return receipt

    def _stage(self, rows: Delivery) -> None:
        warehouse, tables = self.warehouse, {self._staged("rows"): rows}
        if (gone := self._gone(rows)) is not None:
            tables[self._staged("gone")] = Delivery.of(gone)
        empty = {self.table: Delivery(rows.schema, ())}
        # The columns of these tables are used without quotes, which Snowflake reads as upper case.
        case = str.upper if warehouse.dialect == "snowflake" else str
        for table in {_LEDGER, self._lock_table}:
            if not warehouse.columns(table):
                empty[table] = Delivery(pa.schema([(case(name), kind) for name, kind in _LEDGER_COLUMNS.items()]), ())
        warehouse.load(tables | empty)
        if not all(map(warehouse.has_transactions, (self.table, _LEDGER))):
            raise UnfitError(f"The tables {self.table.name} and {RUNS_TABLE} need the engine InnoDB, for transactions.")
        for table, sent in tables.items():
            query = f"SELECT {self._list(sent.schema.names)} FROM {warehouse.sql(table)}"
            _require_same(sent, warehouse.tables(query), self.context)

    def _gone(self, rows: Delivery) -> pa.Table | None:
        """Return what names the rows to delete: keys, partitions, or the two bounds of each stretch of periods."""
        context, name = self.context, self.context.partition_by
        if context.update:
            return context.update.deleted
        if self.mode != "replace" or not name or context.partitions is None:
            return None
        arrow = rows.schema.field(name).type
        if not context.period:
            return pa.table({name: pa.array(context.partitions, arrow)})
        found = [
            (bound, value)
            for value, starts in context.periods_replaced().items()
            for span in context.period.spans(starts, arrow)
            for bound in span
        ]
        columns = {name: pa.array([bound for bound, _ in found], arrow)}
        if context.each:
            columns[context.each.column] = pa.array([value for _, value in found], pa.string())
        return pa.table({**columns, _SPAN: pa.array([number // 2 for number in range(len(found))], pa.int64())})

    def _commit(self, rows: Delivery, runs: Runs, is_owner: bool) -> dict[str, Any]:
        warehouse, update = self.warehouse, self.context.update
        if not update and (receipt := runs.receipt()):
            return receipt
        if update and update.since and runs.last_release()[0] != update.since:
            raise ConflictError(f"The table {self.table.name} was changed while the rows that it lacks were looked up.")
        table, staged = warehouse.sql(self.table), warehouse.sql(self._staged("rows"))
        columns = self._list(rows.schema.names)
        for condition in self._replaced(rows):
            warehouse.rows(f"DELETE FROM {table} WHERE {condition}")
        for key in spanning_keys(self.context, self.mode):
            self._refuse_clashes(key, rows.schema)
        warehouse.rows(f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {staged}")
        without = "EXCEPT DISTINCT" if warehouse.dialect == "bigquery" else "EXCEPT"
        if self._count(f"(SELECT {columns} FROM {staged} {without} SELECT {columns} FROM {table}) AS lost"):
            raise UnfitError(f"The types of the table {self.table.name} would change some values. Widen its columns.")
        return runs.record(rows.rows, is_owner, table_rows=self._count(table) if update else None)

    def _refuse_clashes(self, key: Sequence[str], schema: pa.Schema) -> None:
        clashing = f"{self.warehouse.sql(self.table)} WHERE {self._is_in('rows', key, schema)}"
        if self._count(clashing):
            fields = pa.schema([schema.field(name) for name in key])
            found = self.warehouse.tables(f"SELECT {self._list(key)} FROM {clashing}")
            values = pa.concat_tables(table.rename_columns(fields.names).cast(fields) for table in found)
            raise KeyClashError(f"Rows that the table {self.table.name} keeps have the same {choices(key)}.", values)

    def _replaced(self, rows: Delivery) -> list[str]:
        """Return conditions for the rows that make way."""
        context, gone = self.context, self._gone(rows)
        key = context.contract.key if context.contract else ()
        if context.update and gone is not None:
            return [self._is_in("rows", key, rows.schema), self._is_in("gone", key, rows.schema)]
        if context.update or (self.mode == "replace" and gone is None):
            return ["1 = 1"]
        if self.mode == "upsert":
            if context.overtaken:
                raise ConflictError(f"A later delivery has reached the table {self.table.name}. Abandon this run.")
            return [self._is_in("rows", key, rows.schema)]
        if gone is None:
            return []
        if not context.period:
            return [self._is_in("gone", gone.column_names, rows.schema)]
        column, staged, conditions = self._list([context.period.column]), self.warehouse.sql(self._staged("gone")), []
        for number in range(gone.num_rows // 2):
            span = f"FROM {staged} WHERE {self._list([_SPAN])} = {number}"
            condition = f"{column} >= (SELECT min({column}) {span}) AND {column} < (SELECT max({column}) {span})"
            if context.each:
                value = self._list([context.each.column])
                own = self.warehouse.exact(value, pa.string())
                condition += f" AND {own} = (SELECT min({own}) {span})"
            conditions.append(condition)
        return conditions

    def _is_in(self, staged: str, names: Sequence[str], schema: pa.Schema) -> str:
        """Return the condition that a row of the table has, in some columns, the values of a staged row."""
        warehouse, source = self.warehouse, self.warehouse.sql(self._staged(staged))

        def values(owner: str) -> list[str]:
            return [warehouse.exact(f"{owner}.{warehouse.quote(name)}", schema.field(name).type) for name in names]

        own, others = values(warehouse.quote(self.table.name)), values(_STAGED)
        if warehouse.dialect == "mysql":
            # It would run EXISTS once for each row.
            return f"({', '.join(own)}) IN (SELECT {', '.join(others)} FROM {source} AS {_STAGED})"
        equal = " AND ".join(f"{left} = {right}" for left, right in zip(own, others, strict=True))
        return f"EXISTS (SELECT 1 FROM {source} AS {_STAGED} WHERE {equal})"

    def _staged(self, what: str) -> TableName:
        return TableName(None, f"_dataraft_{what}_{digest_of(self.table.name, self.context.run_id)[:16]}")

    def _list(self, names: Iterable[str]) -> str:
        return ", ".join(map(self.warehouse.quote, names))

    def _count(self, rows: str) -> int:
        return self.warehouse.rows(f"SELECT count(*) FROM {rows}")[0][0]

    def _has_rows(self) -> bool:
        return bool(self._count(self.warehouse.sql(self.table)))


def _require_same(sent: Delivery, fetched: Iterable[pa.Table], context: Context) -> None:
    """Raise unless the rows came back as they were sent. Each column is compared by the sum of its values' hashes."""
    schema = pa.schema([(field.name, sent_as(field)) for field in sent.schema])
    sums = ", ".join(f"sum(hash({quote(name)}))::VARCHAR" for name in schema.names)

    def summed(tables: Iterable[pa.Table]) -> list[Any]:
        batches = (batch for table in tables for batch in table.rename_columns(schema.names).cast(schema).to_batches())
        rows = Delivery.of(pa.RecordBatchReader.from_batches(schema, batches), context.scratch)
        return [column[0].as_py() for column in fetch(f"SELECT count(*), {sums} FROM input", {"input": rows}).columns]

    (rows, *before), (found, *after) = summed(sent.tables()), summed(fetched)
    if rows != found:
        raise PublishError(f"dlt loaded {found:,} rows of {rows:,}.")
    if changed := [name for name, old, new in zip(schema.names, before, after, strict=True) if old != new]:
        raise UnfitError(f"The destination would change values of {choices(changed)}. Convert them in the port's view.")
