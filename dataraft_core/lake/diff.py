"""What changed between two releases."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from dataraft_core.definition.sql import quote
from dataraft_core.delivery.convert import ConvertedPiece
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.sql import derive, fetch
from dataraft_core.errors import DefinitionError, choices
from dataraft_core.lake.release import LakeRelease
from dataraft_core.storage.scratch import Scratch


@dataclass(frozen=True)
class Diff:
    """Rows are matched by key. Without one they are matched whole, so a change is one removed and one added."""

    added: int
    removed: int
    changed: int
    unchanged: int
    columns: dict[str, int]
    """How many of the changed rows differ in each column."""
    delivery: Delivery = field(repr=False, compare=False)

    def collect(self) -> pa.Table:
        """The rows that differ, with `_change` (`added`, `removed`, `changed`) and a changed row's old `_before`."""
        return self.delivery.collect()

    def to_pandas(self) -> object:
        return self.delivery.to_pandas()


def compare(old: LakeRelease, new: LakeRelease, key: Sequence[str] | None) -> Diff:
    keys = [(release.provenance.get("contract") or {}).get("key", []) for release in (old, new)]
    key = key or (keys[1] if set(keys[0]) == set(keys[1]) else [])
    names = list(dict.fromkeys([*new.schema.names, *old.schema.names]))
    if unknown := set(key) - set(names):
        raise DefinitionError(f"There is no column {choices(unknown)}. There are: {choices(names)}.")

    # A file that both releases hold cannot differ, and need not be read.
    shared = set(old.files()) & set(new.files()) if old.uri == new.uri else set()
    before, after = (_side(release, shared, other) for release, other in ((old, new), (new, old)))
    tables = {"old": before, "new": after}
    if key and key != keys[1]:
        _require_unique(tables, key)
    rows = derive(_by_key(names, key) if key else _whole_rows(names), tables, None, Scratch())

    counts = dict(
        zip(*fetch("SELECT _change, count(*) FROM rows GROUP BY ALL", {"rows": rows}).to_pydict().values(), strict=True)
    )
    added, removed, changed = (counts.get(kind, 0) for kind in ("added", "removed", "changed"))
    columns = {}
    if changed:
        differing = ", ".join(
            f"count(*) FILTER ({name} IS DISTINCT FROM _before.{name}) AS {name}" for name in map(quote, names)
        )
        columns = fetch(f"SELECT {differing} FROM rows WHERE _change = 'changed'", {"rows": rows}).to_pylist()[0]
    return Diff(
        added, removed, changed, new.rows - added - changed, {name: n for name, n in columns.items() if n}, rows
    )


def _side(release: LakeRelease, skipped: set[str], other: LakeRelease) -> Delivery:
    """The release's own files, with the other's additional columns as nulls."""
    own = release.read_files([name for name in release.files() if name not in skipped])
    schema = pa.schema([*own.schema, *(field for field in other.schema if field.name not in own.schema.names)])
    return Delivery(schema, tuple(ConvertedPiece(piece, own.schema, schema) for piece in own.pieces))


def _require_unique(tables: dict[str, Delivery], key: Sequence[str]) -> None:
    for name in tables:
        if fetch(
            f"SELECT 1 FROM {name} GROUP BY {', '.join(map(quote, key))} HAVING count(*) > 1 LIMIT 1", tables
        ).num_rows:
            raise DefinitionError(f"({choices(key)}) does not identify the rows of the {name} release.")


def _by_key(names: Sequence[str], key: Sequence[str]) -> str:
    columns = list(map(quote, names))
    before = ", ".join(f"{name} := o.{name}" for name in columns)
    return f"""
        SELECT CASE WHEN o._here IS NULL THEN 'added' WHEN n._here IS NULL THEN 'removed' ELSE 'changed' END AS _change,
               {", ".join(f"CASE WHEN n._here THEN n.{name} ELSE o.{name} END AS {name}" for name in columns)},
               CASE WHEN o._here AND n._here THEN struct_pack({before}) END AS _before
        FROM (SELECT *, true AS _here FROM old) o FULL JOIN (SELECT *, true AS _here FROM new) n
          ON {" AND ".join(f"o.{name} IS NOT DISTINCT FROM n.{name}" for name in map(quote, key))}
        WHERE {" OR ".join(f"o.{name} IS DISTINCT FROM n.{name}" for name in ["_here", *columns])}
        ORDER BY {", ".join(str(names.index(name) + 2) for name in key)}
    """


def _whole_rows(names: Sequence[str]) -> str:
    old, new = (f"SELECT {', '.join(map(quote, names))} FROM {side}" for side in ("old", "new"))
    added, removed = f"{new} EXCEPT ALL {old}", f"{old} EXCEPT ALL {new}"
    return f"SELECT 'added' AS _change, * FROM ({added}) UNION ALL SELECT 'removed', * FROM ({removed})"
