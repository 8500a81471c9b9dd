"""Sorting and matching keys, which are tables of one or more columns with no null."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.sql import quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import Mask, Positions, as_mask, whole
from dataraft_core.delivery.sql import derive, fetch
from dataraft_core.gate.rows import POSITION, numbered
from dataraft_core.storage.scratch import Scratch

_SORTED_BY_ARROW = 1 << 19
"""More keys are sorted by DuckDB, which is slower to start but several times as quick."""


def key_order(keys: pa.Table) -> Positions:
    """Return the positions of the rows from the least key to the greatest. Equal keys keep their order."""
    if keys.num_columns == 1 and not as_mask(pc.less(keys[0][1:], keys[0][:-1])).any():
        return np.arange(keys.num_rows)
    if keys.num_rows > _SORTED_BY_ARROW:
        columns = ", ".join(map(quote, [*keys.column_names, POSITION]))
        query = f'SELECT "{POSITION}" FROM input ORDER BY {columns}'
        return derive(query, {"input": Delivery.of(numbered(keys))}, None, Scratch()).collect().column(0).to_numpy()
    keys = keys.combine_chunks()
    return pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy().view(np.int64)


def equals_next(rows: pa.Table) -> Mask:
    """Return, for each row but the last, whether the next one has the same values."""
    return np.logical_and.reduce([as_mask(pc.equal(column[:-1], column[1:])) for column in rows.columns])


def matching(held: pa.Table, wanted: pa.Table) -> tuple[Positions, Positions]:
    """Return the sorted positions of the held keys that are wanted, and where each is among the wanted ones."""
    if held.num_columns == 1:
        places = whole(pc.index_in(held.column(0), whole(wanted.column(0))))
        return np.flatnonzero(as_mask(places.is_valid())), places.drop_null().to_numpy().astype(np.int64)
    columns = ", ".join(map(quote, held.column_names))
    query = (
        f'SELECT held."{POSITION}" AS h, wanted."{POSITION}" AS w FROM held JOIN wanted USING ({columns}) ORDER BY h'
    )
    pairs = fetch(query, {"held": numbered(held), "wanted": numbered(wanted)})
    return pairs["h"].to_numpy(), pairs["w"].to_numpy()


def spans(firsts: pa.Table, lasts: pa.Table, keys: pa.Table) -> tuple[Positions, Positions]:
    """Return where, in sorted keys, those from each first key to its last begin, and where they end."""
    files = firsts.num_rows
    # Equal keys keep their order, so a first key comes before its equal, and a last one after it.
    order = key_order(pa.concat_tables([firsts, keys, lasts]))
    is_bound = (order < files) | (order >= files + keys.num_rows)
    bounds, keys_before = order[is_bound], np.flatnonzero(is_bound) - np.arange(2 * files)
    keys_before = keys_before[np.argsort(bounds)]
    return keys_before[:files], keys_before[files:]
