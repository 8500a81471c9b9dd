"""The statements that change a table's rows, and the proof that the table then holds what was written."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from dataraft_core.adapters.database import shape
from dataraft_core.adapters.database.names import TableName, unique_name
from dataraft_core.adapters.database.session import Session, StoredColumn
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import ConflictError, KeyClashError, PublishError, choices
from dataraft_core.storage.scratch import Scratch

ALL = "1 = 1"
"""The scope of a whole table."""


@dataclass
class Change:
    """Statements between the table, as `t`, and the staged delivery, as `s`."""

    session: Session
    table: TableName
    target: str
    """The table's name in SQL."""
    may_alter: bool
    """Whether the table has a trigger or the like, so that it may hold other rows than it is given."""
    delivery: Delivery
    """The rows, in the types in which they are sent."""
    columns: dict[str, StoredColumn]
    context: Context
    _staged_as: str = ""

    @classmethod
    def of(
        cls, session: Session, table: TableName, stored: Sequence[StoredColumn], delivery: Delivery, context: Context
    ) -> "Change":
        columns = shape.matched(delivery.schema, stored)
        rows = shape.fitted(session, delivery, columns)
        target, may_alter = session.sql(table), session.may_alter_rows(table)
        return cls(session, table, target, may_alter, rows, columns, context)

    @property
    def staged(self) -> str:
        """What to put after FROM for the delivery, which is staged on first use."""
        if not self._staged_as:
            self._staged_as = _staged(self.session, self.delivery, self.columns)
        return self._staged_as

    @property
    def rows(self) -> int:
        return self.delivery.rows

    def replace(self, scope: str, keys: Sequence[Sequence[str]], added: Sequence[str]) -> None:
        """Put the delivery in place of the rows that meet the condition `scope`."""
        # A foreign key within the table does no harm if all of its rows go.
        referrers = [each for each in self.session.referrers(self.table) if scope != ALL or each[0] != self.table]
        if reached := [other.name for other, has_action in referrers if has_action]:
            raise ConflictError(
                f"Replacing rows of {self.table.name} would also delete or change rows of {choices(reached)}, "
                "through a foreign key's ON DELETE action. Use mode='upsert', or drop that action."
            )
        if referrers and self.context.contract and self.context.contract.key:
            self._replace_in_place(scope, self.context.contract.key, keys, added)
            return
        delete = f"DELETE FROM {self.target}"
        if scope != ALL:
            delete += f" WHERE {scope}"
        self.session.rows(delete)
        self._refuse_gaps(added)
        for key in keys:
            self._refuse_clashes(key, allowed=0)
        self.insert()
        self._confirm(scope, self.rows)

    def _replace_in_place(
        self, scope: str, key: Sequence[str], keys: Sequence[Sequence[str]], added: Sequence[str]
    ) -> None:
        """Replace rows without deleting those whose key stays, which a foreign key to them would forbid."""
        for each in keys:
            self._refuse_clashes(each, allowed=0, among=f"(SELECT * FROM {self.target} WHERE ({scope}) IS NOT TRUE)")
        self.delete_others(key, scope)
        self.upsert([key], added)
        self._confirm(scope, self.rows)

    def append(self, keys: Sequence[Sequence[str]], added: Sequence[str]) -> None:
        """Add the delivery's rows. A table that cannot alter rows is not read: the statement's count is the proof."""
        self._refuse_gaps(added)
        for key in keys:
            self._refuse_clashes(key, allowed=0)
        if not self.may_alter:
            self._expect(self.insert(), self.rows)
            return
        scope = f"{self._stored_row} IN (SELECT {self._new_row} FROM {self.staged} AS s)"
        if self.context.contract and self.context.contract.key:
            scope = self._has_new_key(self.context.contract.key)
        before = self._count(scope)
        self.insert()
        self._confirm(scope, before + self.rows)

    def upsert(self, keys: Sequence[Sequence[str]], added: Sequence[str], only_differing: bool = False) -> None:
        """Update the rows that match by the first key, and add the rest. An overtaken delivery updates none."""
        self._refuse_gaps(added)
        key, update = keys[0], f"UPDATE{self.session.strictly} {self.target} AS t"
        changes = ", ".join(f"{self._stored(name)} = {self._new(name)}" for name in self.columns if name not in key)
        if changes and not self.context.overtaken:
            test = self._on(key)
            if only_differing:
                test += f" AND {self._stored_row} <> {self._new_row}"
            with self._out_of_the_way(key):
                self.session.rows(f"{update} SET {changes} FROM {self.staged} AS s WHERE {test}")
        self.insert(f" LEFT JOIN {self.target} AS t ON {self._on(key)} WHERE t.{self._stored(key[0])} IS NULL")
        for other in keys[1:]:
            self._refuse_clashes(other, allowed=1)
        self._confirm(self._has_new_key(key), self.rows, compare_values=not self.context.overtaken)

    @contextlib.contextmanager
    def _out_of_the_way(self, key: Sequence[str]) -> Iterator[None]:
        """Take out the rows that hand a unique value on to another, and put them back afterwards with their new values.

        A database tests a unique constraint row by row, so it would refuse an update in which two rows swap values.
        """
        session, names = self.session, {column.name: name for name, column in self.columns.items()}
        tests = []
        for columns in session.unique_columns(self.table):
            if set(columns) <= names.keys() and {names[column] for column in columns} != set(key):
                same = self._on([names[column] for column in columns])
                tests.append(f"EXISTS (SELECT 1 FROM {self.staged} AS s WHERE {same} AND NOT ({self._on(key)}))")
        scope = f"{self._has_new_key(key)} AND ({' OR '.join(tests)})"
        if not tests or session.cascades(self.table) or not self._count(scope):
            yield
            return
        saved, stored = unique_name(), [column.name for column in session.columns(self.table)]
        session.rows(f"CREATE TEMP TABLE {saved} AS SELECT * FROM {self.target} AS t WHERE {scope}")
        session.rows(f"DELETE FROM {self.target} AS t WHERE {scope}")
        yield
        values = ", ".join(self._new(names[column]) if column in names else f"t.{quote(column)}" for column in stored)
        session.rows(
            f"INSERT{session.strictly} INTO {self.target} ({', '.join(map(quote, stored))}) "
            f"SELECT {values} FROM {saved} AS t JOIN {self.staged} AS s ON {self._on(key)}"
        )
        session.rows(f"DROP TABLE {saved}")

    def merge(self, deleted: pa.Table, keys: Sequence[Sequence[str]], added: Sequence[str]) -> int:
        """Delete the rows with some keys, and upsert the delivery. Returns how many more rows the table then has."""
        lost = self._delete(deleted) + self._count(self._has_new_key(keys[0]))
        self.upsert(keys, added)
        return self.rows - lost

    def _delete(self, keys: pa.Table) -> int:
        """Delete the rows with these keys, and return how many there were."""
        if not keys.num_rows:
            return 0
        staged = stage_for(self.session, Delivery.of(keys), {name: self.columns[name] for name in keys.column_names})
        stored = ", ".join(map(self._stored, keys.column_names))
        scope = f"({stored}) IN (SELECT * FROM {staged} AS s)"
        found = self._count(scope)
        self.session.rows(f"DELETE FROM {self.target} WHERE {scope}")
        self._confirm(scope, 0, compare_values=False)
        return found

    def delete_others(self, key: Sequence[str], within: str = ALL) -> None:
        """Delete the rows that meet a condition, and whose key the delivery does not have."""
        scope = f"NOT EXISTS (SELECT 1 FROM {self.staged} AS s WHERE {self._on(key)})"
        if self.session.dialect == "sqlite":
            # It would search the staged rows again for each of the table's.
            scope = f"({self._has_new_key(key)}) IS NOT TRUE"
        scope = f"({within}) AND {scope}"
        self.session.rows(f"DELETE FROM {self.target} AS t WHERE {scope}")
        self._confirm(scope, 0, compare_values=False)

    def insert(self, rest: str = "") -> int:
        # Rows that no statement has needed so far may go straight to the table.
        is_plain = not (rest or self.may_alter or self._staged_as)
        if is_plain and (added := self.session.add_rows(self.table, self.delivery, self.columns)) is not None:
            return added
        names, values = ", ".join(map(self._stored, self.columns)), ", ".join(map(self._new, self.columns))
        return self.session.change(
            f"INSERT{self.session.strictly} INTO {self.target} ({names}) SELECT {values} FROM {self.staged} AS s{rest}"
        )

    def _confirm(self, scope: str, expected: int, compare_values: bool = True) -> None:
        """Raise unless so many rows meet the condition and, if the table can alter rows, each new one is among them."""
        if self.may_alter:
            self.session.run_deferred_triggers()
        self._expect(self._count(scope), expected)
        if not (compare_values and self.may_alter):
            return
        balance = (
            f"SELECT {self._stored_row} AS spelled, 1 AS weight FROM {self.target} AS t WHERE {scope} "
            f"UNION ALL SELECT {self._new_row}, -1 FROM {self.staged} AS s"
        )
        if self.session.rows(f"SELECT 1 FROM ({balance}) AS b GROUP BY spelled HAVING sum(weight) < 0 LIMIT 1"):
            raise self._unconfirmed("other values than were written")

    def _expect(self, found: int, expected: int) -> None:
        if found != expected:
            raise self._unconfirmed(f"{found:,} rows where it should hold {expected:,}")

    def _unconfirmed(self, finding: str) -> PublishError:
        return PublishError(
            f"After the write, the table {self.table.name} held {finding}, so the write was rolled back. "
            "Look for a trigger, rule, policy or collation that changes or drops rows, or a key that the table repeats."
        )

    def _count(self, scope: str) -> int:
        return self.session.rows(f"SELECT count(*) FROM {self.target} AS t WHERE {scope}")[0][0]

    def _refuse_clashes(self, key: Sequence[str], allowed: int, among: str = "") -> None:
        """Raise if the table, or the rows `among` it, has a delivered key over `allowed` times. NaN counts as null."""
        held = ", ".join(f"t.{self._stored(name)}" for name in key)
        floats = (name for name in key if self.columns[name].arrow in (pa.float32(), pa.float64()))
        test = self._on(key) + "".join(f" AND {self._new(name)} <> 'NaN'" for name in floats)
        clashes = self.session.read(
            f"SELECT {held} FROM {self.staged} AS s JOIN {among or self.target} AS t ON {test} "
            f"GROUP BY {held} HAVING count(*) > {allowed}",
            self.context.scratch or Scratch(),
        )
        if clashes.rows:
            raise KeyClashError(
                f"{clashes.rows:,} of the delivery's values of {choices(key)} are already in the table.",
                clashes.collect().rename_columns(list(key)),
            )

    def _refuse_gaps(self, added: Sequence[str]) -> None:
        """Raise if a new column is required and the table keeps rows, which would be null in it."""
        declared = self.context.columns
        required = [name for name in added if name in declared and declared[name].required]
        if required and self.session.rows(f"SELECT 1 FROM {self.target} LIMIT 1"):
            raise PublishError(
                f"The new column {choices(required)} is required, but the table keeps rows without it. "
                "Make it optional, or add and fill it in the table first."
            )

    @property
    def _stored_row(self) -> str:
        return self.session.row_text([f"t.{self._stored(name)}" for name in self.columns])

    @property
    def _new_row(self) -> str:
        values = [self.session.cast(self._new(name), column) for name, column in self.columns.items()]
        return self.session.row_text(values)

    def _has_new_key(self, key: Sequence[str]) -> str:
        stored = ", ".join(f"t.{self._stored(name)}" for name in key)
        return f"({stored}) IN (SELECT {', '.join(map(self._new, key))} FROM {self.staged} AS s)"

    def _stored(self, name: str) -> str:
        return quote(self.columns[name].name)

    def _new(self, name: str) -> str:
        return f"s.c{list(self.columns).index(name)}"

    def _on(self, key: Sequence[str]) -> str:
        return " AND ".join(f"t.{self._stored(name)} = {self._new(name)}" for name in key)


def stage_for(session: Session, delivery: Delivery, columns: dict[str, StoredColumn]) -> str:
    """Stage the rows as values of these columns, named `c0`, `c1` and so on. Returns what to put after FROM."""
    return _staged(session, shape.fitted(session, delivery, columns), columns)


def _staged(session: Session, rows: Delivery, columns: dict[str, StoredColumn]) -> str:
    values = []
    for position, field in enumerate(rows.schema):
        value, column = f"c{position}", columns[field.name]
        if session.needs_trial(column, field.type):
            value = f"{session.cast(value, column)} AS {value}"
        values.append(value)
    return f"(SELECT {', '.join(values)} FROM {session.stage(rows)} AS staged)"
