"""One SQL query over the releases of a lake."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import duckdb
import pyarrow as pa

from dataraft_core.definition import sql
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.sql import diagnose, fetch, fetch_on_all_cores
from dataraft_core.errors import DefinitionError, TransformError, choices, explain
from dataraft_core.lake.as_of import current_releases, release_at
from dataraft_core.lake.pruning import partitions_needed
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.table import Table


def releases_named(
    query: str, table_of: Callable[[str], Table], products: Callable[[], Collection[str]], as_of: datetime | None
) -> dict[str, LakeRelease]:
    """Return the release of each product that a query names, by its id."""
    if sql.query(query).parameters:
        raise DefinitionError("A query of a lake takes no parameter. Write the value into it.")
    tables = {}
    for node in sql.table_nodes(query):
        name = ".".join(part.name for part in node.parts)
        if name != node.name:
            raise DefinitionError(f'A product is named by its id alone. Quote one with a point in it: "{name}".')
        table = table_of(name) if name.isidentifier() and name.isascii() else None
        if not (table and table.current()):
            alike = [id for id in products() if id.casefold() == name.casefold()]
            if not alike:
                raise DefinitionError(f"The lake has no product {name!r}. It has: {choices(products())}.")
            table = table_of(name if name in alike else alike[0])
        tables[table.product] = table
    if len({id.casefold() for id in tables}) < len(tables):
        raise DefinitionError("SQL cannot tell two products apart whose ids differ only by letter case.")
    if as_of is None:
        return current_releases(tables.values())
    return {id: release_at(table, as_of) for id, table in tables.items()}


@dataclass(frozen=True, eq=False)
class _Encoded(Delivery):
    """Rows whose repeated text stays in dictionaries, which DuckDB groups and compares faster."""

    stored: Delivery | None = None

    @classmethod
    def like(cls, rows: Delivery) -> Delivery:
        """The first batch tells which columns those are."""
        first = next(iter(rows.loaders(rows.schema.names, True)), None)
        return cls(first[2]().schema, rows.pieces, stored=rows) if first else rows

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        assert self.stored
        schema = self._schema_of(columns)
        return self.stored.map(lambda _, table: table.cast(schema), schema.names, encoded=True)


@dataclass(frozen=True)
class BoundQuery:
    query: str
    releases: Mapping[str, LakeRelease]

    def partitions(self) -> dict[str, list[Any] | None]:
        """Return those that are read of each product, or None for all."""
        return partitions_needed(self.query, self.releases)

    def rows(self, in_order: bool = False) -> pa.Table:
        """Run the query. With `in_order` it runs on one thread, so that it always gives the very same result."""
        tables: dict[str, Delivery] = {}
        for id, partitions in self.partitions().items():
            rows = self.releases[id].delivery(partitions)
            tables[id] = rows.select(sql.columns_used(self.query, id, rows.schema.names) or rows.schema.names[:1])
        try:
            if in_order:
                return fetch(self.query, tables)
            return fetch_on_all_cores(self.query, {id: _Encoded.like(rows) for id, rows in tables.items()})
        except duckdb.Error as error:
            raise TransformError(f"The query failed: {diagnose(error) or explain(error)}") from error
