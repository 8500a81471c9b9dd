"""What changed between two releases."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from dataraft_core.definition.sql import quote
from dataraft_core.definition.types import is_number
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.sql import derive, fetch
from dataraft_core.errors import DefinitionError, LakeError, choices
from dataraft_core.lake.release import LakeRelease
from dataraft_core.storage.scratch import Scratch

_ADDED = ("_change", "_before")


@dataclass(frozen=True)
class Diff:
    """What changed between two releases.

    Rows are matched by key. Without one they are matched whole, so a change is one removed and one added.

    Attributes:
        added: How many rows only the new release has.
        removed: How many rows only the old release has.
        changed: How many rows have the same key and other values.
        unchanged: How many rows are the same in both.
        columns: How many of the changed rows differ in each column.
        delivery: The rows that `collect` loads.
    """

    added: int
    removed: int
    changed: int
    unchanged: int
    columns: dict[str, int]
    delivery: Delivery = field(repr=False, compare=False)

    @property
    def differs(self) -> bool:
        """Whether any row does."""
        return bool(self.added or self.removed or self.changed)

    def describe(self) -> dict[str, Any]:
        """Return the counts as JSON-ready data."""
        return {name: getattr(self, name) for name in ("added", "removed", "changed", "unchanged", "columns")}

    def sample(self, most: int) -> list[dict[str, Any]]:
        """Return the first rows that differ. A changed cell is a pair of its old and its new value."""
        rows = self.delivery.take(np.arange(min(most, self.delivery.rows)), self.delivery.schema.names).to_pylist()
        for row in rows:
            for name, before in (row.pop("_before", None) or {}).items():
                if name in row and before != row[name]:
                    row[name] = (before, row[name])
        return rows

    def collect(self) -> pa.Table:
        """Return the rows that differ, with their kind of `_change`, and a changed row's old values in `_before`."""
        return self.delivery.collect()

    def to_pandas(self) -> object:
        """Return the rows of `collect` as a pandas frame."""
        return self.delivery.to_pandas()


def compare(old: LakeRelease | None, new: LakeRelease, key: Sequence[str]) -> Diff:
    """Return what changed. Without a `key`, rows are matched by the contract's, if both releases have the same."""
    if old is None:
        labels = {name: _apart(name, _ADDED, new.schema.names) for name in new.schema.names}
        tables = {"old": new.read_files([]), "new": new.delivery()}
        return Diff(new.rows, 0, 0, 0, {}, derive(_whole_rows(labels), tables, None, Scratch()))
    old_key, new_key = old.record.key, new.record.key
    if not key and set(old_key) == set(new_key):
        key = new_key
    names = list(dict.fromkeys([*new.schema.names, *old.schema.names]))
    if unknown := set(key) - set(names):
        raise DefinitionError(f"There is no column {choices(unknown)}. There are: {choices(names)}.")

    if retyped := [name for name in old.schema.names if name in new.schema.names and not _comparable(old, new, name)]:
        raise LakeError(f"The releases hold {choices(retyped)} in types that cannot be compared exactly.")

    tables = sides_of(old, new)
    if key and key != new_key:
        _require_unique(tables, key)
    labels = {name: _apart(name, _ADDED, names) for name in names}
    query = _by_key(labels, key) if key else _whole_rows(labels)
    rows = derive(query, tables, None, Scratch())

    counting = ", ".join(f"count(*) FILTER (_change = '{kind}') AS {kind}" for kind in ("added", "removed", "changed"))
    added, removed, changed = fetch(f"SELECT {counting} FROM rows", {"rows": rows}).to_pylist()[0].values()
    columns = {}
    if changed:
        differing = ", ".join(
            f"count(*) FILTER ({quote(label)} IS DISTINCT FROM _before.{quote(name)}) AS {quote(name)}"
            for name, label in labels.items()
        )
        [counts] = fetch(f"SELECT {differing} FROM rows WHERE _change = 'changed'", {"rows": rows}).to_pylist()
        columns = {name: count for name, count in counts.items() if count}
    return Diff(added, removed, changed, new.rows - added - changed, columns, rows)


def sides_of(old: LakeRelease, new: LakeRelease) -> dict[str, Delivery]:
    """Return the rows that may differ. A file that both releases hold cannot, and need not be read."""
    shared = set(old.files()) & set(new.files()) if _is_same_table(old, new) else set()
    return {"old": _side(old, shared, new), "new": _side(new, shared, old)}


def _is_same_table(old: LakeRelease, new: LakeRelease) -> bool:
    """Return whether both are of one table, or of copies of it."""
    return old.uri == new.uri or old.table.snapshot().metadata.get("id") == new.table.snapshot().metadata.get("id")


def _side(release: LakeRelease, skipped: set[str], other: LakeRelease) -> Delivery:
    """Return the rows of the files that are not skipped, with the other release's additional columns as nulls."""
    own = release.read_files([name for name in release.files() if name not in skipped])
    schema = pa.schema([*own.schema, *(field for field in other.schema if field.name not in own.schema.names)])
    return stacked(schema, own)


def _require_unique(tables: dict[str, Delivery], key: Sequence[str]) -> None:
    for name in tables:
        repeated = f"SELECT 1 FROM {name} GROUP BY {', '.join(map(quote, key))} HAVING count(*) > 1 LIMIT 1"
        if fetch(repeated, tables).num_rows:
            raise DefinitionError(f"({choices(key)}) does not identify the rows of the {name} release.")


def _comparable(old: LakeRelease, new: LakeRelease, name: str) -> bool:
    """Whether a column's types compare exactly. SQL would otherwise cast one side, and find '01' equal to 1."""
    types = [release.schema.field(name).type for release in (old, new)]
    return types[0] == types[1] or all(map(is_number, types))


def _apart(name: str, reserved: Collection[str], columns: Collection[str]) -> str:
    """Return the name, with underscores at its end if it is reserved, until no column has it."""
    if name.casefold() in reserved:
        taken = {*reserved, *(column.casefold() for column in columns)}
        while name.casefold() in taken:
            name += "_"
    return name


def _by_key(labels: Mapping[str, str], key: Sequence[str]) -> str:
    columns, here = list(map(quote, labels)), _apart("_here", ["_here"], labels)
    before = ", ".join(f"{name} := o.{name}" for name in columns)
    current = ", ".join(
        f"CASE WHEN n.{here} THEN n.{quote(name)} ELSE o.{quote(name)} END AS {quote(label)}"
        for name, label in labels.items()
    )
    return f"""
        SELECT CASE WHEN o.{here} IS NULL THEN 'added' WHEN n.{here} IS NULL THEN 'removed' ELSE 'changed' END _change,
               {current}, CASE WHEN o.{here} AND n.{here} THEN struct_pack({before}) END AS _before
        FROM (SELECT *, true AS {here} FROM old) o FULL JOIN (SELECT *, true AS {here} FROM new) n
          ON {" AND ".join(f"o.{name} IS NOT DISTINCT FROM n.{name}" for name in map(quote, key))}
        WHERE {" OR ".join(f"o.{name} IS DISTINCT FROM n.{name}" for name in [here, *columns])}
        ORDER BY {", ".join(str(list(labels).index(name) + 2) for name in key)}
    """


def _whole_rows(labels: Mapping[str, str]) -> str:
    columns = ", ".join(f"{quote(name)} AS {quote(label)}" for name, label in labels.items())
    old, new = f"SELECT {columns} FROM old", f"SELECT {columns} FROM new"
    added, removed = f"{new} EXCEPT ALL {old}", f"{old} EXCEPT ALL {new}"
    return f"SELECT 'added' AS _change, * FROM ({added}) UNION ALL SELECT 'removed', * FROM ({removed})"
