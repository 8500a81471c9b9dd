"""Writing the files that a change touches again, one group at a time on each core."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dataraft_core.changes.keyed_files import KeyedFile, KeyedFiles
from dataraft_core.changes.keys import key_order
from dataraft_core.changes.placement import Group, Placement
from dataraft_core.definition.types import SCALARS
from dataraft_core.delivery.arrange import all_but, arranged, stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import write_parquet
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.pieces import NO_POSITIONS, Positions, decoded, fullness, size_of
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.scratch import Scratch

FULL_FILE = 1
"""The `fullness` of a file of weight 1: about 130,000 rows, or 32 MB in memory."""

Store = Callable[[int, Blob], str]
"""Stores a new file, given its number, and returns its name."""


def rewritten(
    old: KeyedFiles,
    dropped: Positions,
    new: Delivery,
    store: Store,
    scratch: Scratch,
    *,
    order: Positions | None = None,
    rewrites_all: bool = False,
) -> list[KeyedFile]:
    """Return all files of the set that has the `new` rows, and not those at the sorted positions `dropped`.

    `order` has the new rows' positions in key order, if they are known.
    """
    rewrite = _Rewrite(old, old.by_file(dropped), stacked(old.schema, new), order, rewrites_all)
    rewrite = rewrite.dissolving(rewrite.placement.to_sort_in(weight_of(new)))
    order, spans = rewrite.sorted_keys()
    if crowded := rewrite.placement.crowded(spans, rewrite.row_weight):
        rewrite = rewrite.dissolving(crowded)
        order, spans = rewrite.sorted_keys()
    groups = rewrite.placement.groups(spans, len(order), rewrite.row_weight)
    positions = order[np.concatenate([NO_POSITIONS, *(part for group in groups for part in group.new)])]
    tables = arranged(rewrite.new, positions, (group.new_rows for group in groups), scratch)
    work = zip(itertools.count(), groups, tables)
    written = in_parallel(lambda item: rewrite.files_of(*item, store), work, spare=1)
    return list(itertools.chain.from_iterable(written))


def weight_of(rows: Delivery) -> float:
    """Return how many full files the rows make."""
    return rows.fullness / FULL_FILE


@dataclass(frozen=True)
class _Rewrite:
    old: KeyedFiles
    dropped: dict[KeyedFile, Positions]
    new: Delivery
    order: Positions | None
    rewrites_all: bool

    @property
    def placement(self) -> Placement:
        return Placement(self.old.files, {file: len(rows) for file, rows in self.dropped.items()}, self.rewrites_all)

    @property
    def row_weight(self) -> float:
        return weight_of(self.new) / max(self.new.rows, 1)

    def dissolving(self, files: Sequence[KeyedFile]) -> "_Rewrite":
        """Return the same rewrite without some files, whose remaining rows are placed like new ones."""
        if not files:
            return self
        for file in files:
            self.old.verified(file)
        rows = (self.old.read(file).without(self.dropped[file]) for file in files)
        others = replace(self.old, files=[file for file in self.old.files if file not in files])
        return replace(self, old=others, new=stacked(self.old.schema, self.new, *rows), order=None)

    def sorted_keys(self) -> tuple[Positions, list[range]]:
        """Return the new rows' positions in key order, and the span of them that falls in each file's range."""
        if self.order is not None and not self.old.files:
            return self.order, []
        keys = self.new.collect(self.old.key).combine_chunks()
        order = key_order(keys) if self.order is None else self.order
        return order, self.old.spans(keys.take(order))

    def files_of(self, number: int, group: Group, new: pa.Table, store: Store) -> list[KeyedFile]:
        """Return a group's files, which are written unless it is one file that has not changed."""
        if not group.is_changed:
            return group.files
        found = []
        for table, weight in _split(self._rows_of(group, new), group.piece or 1):
            sink = pa.BufferOutputStream()
            write_parquet(iter([table]), table.schema, sink)
            blob = Blob("a changed file", sink.getvalue())
            bounds = decoded(table.select(self.old.key).take([0, table.num_rows - 1]))
            name, is_cut = store(number, blob), group.piece is not None
            found.append(KeyedFile(name, blob.sha256, table.num_rows, weight, group.kind, bounds, is_cut))
        return found

    def _rows_of(self, group: Group, new: pa.Table) -> pa.Table:
        """Return the rows that a group's files keep and its new ones, in key order."""
        if not group.files:
            return new
        # Strings that a file holds as a dictionary stay one, which is far quicker to copy and to write.
        encoded = all(arrow in SCALARS.values() for arrow in self.old.schema.types)
        tables, dropped = list[pa.Table](), []
        for file in group.files:
            dropped.append(self.dropped[file] + sum(map(len, tables)))
            tables += (load() for _, _, load in self.old.verified(file).loaders(None, encoded))
        table = _concatenated([*tables, new])
        kept = all_but(np.concatenate(dropped), table.num_rows)
        return table.take(kept[key_order(decoded(table.select(self.old.key)).take(kept))])


def _concatenated(tables: Sequence[pa.Table]) -> pa.Table:
    """Join tables in one piece. A column is a dictionary if it is one in the first."""
    schema = tables[0].schema
    return pa.concat_tables(
        table if table.schema == schema else table.cast(schema) for table in tables
    ).combine_chunks()


def _split(table: pa.Table, size: float) -> Iterator[tuple[pa.Table, float]]:
    """Cut rows into files of about some weight. Yields each with its weight."""
    weight = fullness(table.num_rows, table.num_columns, size_of(table)) / FULL_FILE
    count = max(1, min(round(weight / size), table.num_rows))
    for start, end in itertools.pairwise(np.linspace(0, table.num_rows, count + 1).round().astype(int)):
        yield table.slice(start, end - start), weight / count
