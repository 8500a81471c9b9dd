"""Row tests that look each row up in another table."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.sql import quote
from dataraft_core.delivery.convert import convert
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.notation import settle
from dataraft_core.delivery.pieces import Mask, as_flags, as_mask, stored_numbers, whole
from dataraft_core.delivery.sql import fetch
from dataraft_core.gate.batch_checks import RowTest, without_nan
from dataraft_core.gate.constraints import ValueTest, among
from dataraft_core.gate.hashes import hashes_of
from dataraft_core.gate.rows import POSITION, numbered

_WIDEST_LOOKUP = 1 << 26
_FEW_TEXTS = 50_000


def known_values(target: Delivery, on: Sequence[str], wanted: pa.Schema) -> pa.Table:
    """The target's columns `on`, under the names and types of the columns that refer to them."""
    table = target.collect(list(dict.fromkeys(on)))
    notations = settle(target, dict(zip(on, wanted.types, strict=True)))
    columns = [convert(table[name], field.type, notations[name])[0] for name, field in zip(on, wanted, strict=True)]
    return without_nan(pa.table(columns, schema=wanted)).drop_null()


def reference_test(known: pa.Table) -> RowTest:
    arrow, name = known.schema.types[0], known.column_names[0]
    if known.num_columns > 1 or pa.types.is_nested(arrow):
        return functools.partial(_not_joined, known)
    values = whole(known.column(0))
    if pa.types.is_integer(arrow) and len(values):
        low, high = pc.min(values).as_py(), pc.max(values).as_py()
        if high - low < _WIDEST_LOOKUP:
            present = np.zeros(high - low + 2, bool)
            present[values.to_numpy().astype(np.int64) - low] = True
            return ValueTest(name, functools.partial(_looked_up, low, present))
    if arrow == pa.string() and len(values) > _FEW_TEXTS:
        return ValueTest(name, _TextIndex(values))
    return ValueTest(name, functools.partial(among, pc.unique(values)))


class _TextIndex:
    """Texts in the order of their hashes. Arrow's own lookup would build its hash table again for each batch."""

    def __init__(self, texts: pa.Array) -> None:
        hashes = hashes_of(pa.table({"text": texts}))
        self._texts, self._order = texts, np.argsort(hashes)
        self._hashes = hashes.take(self._order)

    def __call__(self, values: pa.Array) -> pa.Array:
        """Return whether each value is one of the texts."""
        hashes = hashes_of(pa.table({"text": values}))
        # A search in order stays within the cache.
        order, places = np.argsort(hashes), np.empty(len(hashes), np.int64)
        places[order] = np.searchsorted(self._hashes, hashes.take(order)).clip(max=len(self._hashes) - 1)
        found = as_mask(pc.equal(self._texts.take(self._order.take(places)), values))
        # Two texts may have one hash.
        if (doubtful := ~found & (self._hashes.take(places) == hashes)).any():
            found[doubtful] = as_mask(among(self._texts, values.filter(doubtful)))
        return as_flags(found)


def _looked_up(low: int, present: Mask, values: pa.Array) -> pa.Array:
    """Look integers up in a table of flags, whose last entry stands for all that are outside its range."""
    numbers = stored_numbers(values)
    offsets = np.subtract(numbers, low, dtype=np.int64).view(np.uint64)
    return as_flags(present.take(np.minimum(offsets, len(present) - 1, out=offsets).view(np.int64)))


def _not_joined(known: pa.Table, start: int, table: pa.Table) -> Mask:
    names = known.column_names
    columns, filled = ", ".join(map(quote, names)), " AND ".join(f"{quote(name)} IS NOT NULL" for name in names)
    query = f'SELECT "{POSITION}" FROM input ANTI JOIN known USING ({columns}) WHERE {filled}'
    orphans = fetch(query, {"input": numbered(table.select(names)), "known": known}).column(0)
    return np.isin(np.arange(table.num_rows), orphans.to_numpy())
