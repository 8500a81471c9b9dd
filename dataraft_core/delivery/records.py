"""Rows that come as dicts, page by page. They become text, which the gate types as it does that of a file."""

import contextlib
import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from dataraft_core.definition.protocols import Context, is_table
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery, Origin
from dataraft_core.delivery.pieces import hold
from dataraft_core.delivery.spelling import Notation
from dataraft_core.errors import SourceError
from dataraft_core.storage.scratch import Scratch

MOST_KEYS = 2_000
DEEPEST = 64
"""How many lists and objects may lie within each other in one cell."""
_BATCH_ROWS = 1 << 15
_NOTHING = object()
_INFERRED = (int, float, date, np.number, np.bool_)
"""Cells whose text gives their type back. Any other column that nothing declares stays text."""


def with_records_read(data: Any, context: Context) -> Any:
    """Return a source's dicts, or lists of dicts, as a delivery. Anything else is passed on."""
    if isinstance(data, str | Mapping) or is_table(data) or not isinstance(data, Iterable):
        return data
    items = iter(data)
    first = next(items, _NOTHING)
    if first is _NOTHING:
        if context.contract or context.changes:
            return _delivery(iter(()), context)
        return items
    items = itertools.chain([first], items)
    if isinstance(first, Mapping | list):
        return _delivery(_rows(items), context)
    return items


def is_too_deep(cells: Iterable[Any]) -> bool:
    """Return whether any of some cells is nested past the limit."""
    for _ in range(DEEPEST + 1):
        nested = [cell for cell in cells if isinstance(cell, dict | list | tuple)]
        if not nested:
            return False
        cells = itertools.chain.from_iterable(cell.values() if isinstance(cell, dict) else cell for cell in nested)
    return True


def _rows(items: Iterable[Any]) -> Iterator[dict[str, Any]]:
    """Yield a copy of each row, since a source may fill the same dict again."""
    for item in items:
        for row in item if isinstance(item, list) else [item]:
            if not isinstance(row, Mapping):
                raise SourceError(f"a page must be a list of dicts, but one holds a {type(row).__name__}.")
            yield dict(row)


def _delivery(rows: Iterator[dict[str, Any]], context: Context) -> Delivery:
    scratch, batches = context.scratch or Scratch(), []
    kinds: dict[str, set[type]] = {name: set() for name in context.columns}
    while batch := list(itertools.islice(rows, _BATCH_ROWS)):
        columns = {}
        for name in dict.fromkeys(itertools.chain.from_iterable(batch)):
            if not isinstance(name, str) or not name:
                raise SourceError("each key of a row must be the name of a column.")
            columns[name] = _column(name, [row.get(name) for row in batch], kinds.setdefault(name, set()))
            if len(kinds) > MOST_KEYS:
                raise SourceError(f"the rows have over {MOST_KEYS:,} different keys. Each would be a column.")
        if not columns:
            raise SourceError("its rows have no keys.")
        table = pa.table(columns)
        batches.append(Delivery(table.schema, (hold(table, scratch),)))
    if batches:
        # The gate warns of an optional column that is absent.
        present = {name for rows in batches for name in rows.schema.names}
        kinds = {name: seen for name, seen in kinds.items() if name in present or context.columns[name].required}
    schema = pa.schema([(name, pa.binary() if bytes in seen else pa.string()) for name, seen in kinds.items()])
    texts = [name for name, seen in kinds.items() if not all(issubclass(kind, _INFERRED) for kind in seen)]
    origin = Origin(
        notation=Notation(),
        notations={name: _notation(seen) for name, seen in kinds.items()},
        types={name: "string" for name in texts if bytes not in kinds[name]},
        sparse=True,
    )
    return Delivery(schema, stacked(schema, *batches).pieces, origin)


def _column(name: str, cells: Sequence[Any], seen: set[type]) -> pa.Array:
    """Return some cells as text, and add their types to those `seen`."""
    kinds = set(map(type, cells)) - {type(None)}
    seen |= kinds
    if kinds in ({int}, {bool}, {date}):
        with contextlib.suppress(OverflowError):
            return pa.array(cells).cast(pa.string())
    if kinds in ({float}, {datetime}):
        cells = [None if cell is None else str(cell) for cell in cells]
    elif not kinds <= {str, bytes}:
        cells = [_spelled(name, cell) for cell in cells]
    return pa.array(cells, pa.binary() if bytes in kinds else pa.string())


def _spelled(name: str, cell: Any) -> str | bytes | None:
    if cell is None or isinstance(cell, str | bytes):
        return cell
    if isinstance(cell, bool | np.bool_):
        return str(cell).lower()
    if isinstance(cell, Decimal):
        return f"{cell:f}"
    if isinstance(cell, (*_INFERRED, time, timedelta, UUID)):
        return str(cell)
    if isinstance(cell, dict | list | tuple):
        if is_too_deep([cell]):
            raise SourceError(f"{name} has lists or dicts that are nested more than {DEEPEST} deep.")
        return json.dumps(cell, ensure_ascii=False, separators=(",", ":"), default=lambda part: _spelled(name, part))
    raise SourceError(f"{name} holds a {type(cell).__name__}, which is no value of a table.")


def _notation(kinds: set[type]) -> Notation:
    """Return how a column's numbers are written. Python's own have a point, which says nothing of those in text."""
    if not any(issubclass(kind, float | Decimal | np.floating) for kind in kinds):
        return Notation()
    return Notation(mixed=True) if str in kinds else Notation(decimal=".")
