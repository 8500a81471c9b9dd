"""In a DuckDB file each binding is a view, over files that cannot change."""

import glob
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import duckdb
import pyarrow as pa

from dataraft_core.dbt.binding import Bindable, identity, rows_of, schema_of
from dataraft_core.dbt.graph import Graph, Node, parts, relation
from dataraft_core.dbt.place import Place, refusal
from dataraft_core.definition.sql import literal, quote
from dataraft_core.delivery.digest import digest_of
from dataraft_core.delivery.encoding import encoded
from dataraft_core.errors import DefinitionError, choices
from dataraft_core.lake.release import LakeRelease
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.scratch import Scratch

_MARK = "Bound by DataRaft"
_RELATIONS = """
    SELECT database_name, schema_name, table_name, false FROM duckdb_tables() UNION ALL
    SELECT database_name, schema_name, view_name, comment IS NOT DISTINCT FROM ? FROM duckdb_views() WHERE NOT internal
"""


@dataclass(frozen=True)
class View:
    source: Node
    is_seed: bool
    """Whether the project has a seed in its place."""
    schema: pa.Schema
    files: list[Path]


def stage(place: Place, graph: Graph, source: str, bound: Bindable) -> View:
    """Link the files into the private folder, or copy them if they are far away.

    A view model reads them long after the build, when the lake may have been cleaned. Files that an earlier build
    staged are used again.
    """
    origin = (bound.uri, bound.amended) if isinstance(bound, LakeRelease) else identity(bound)
    folder = Folder(place.area("bound") / digest_of(origin)[:16])
    schema = schema_of(graph, source, bound)
    if isinstance(bound, LakeRelease) and schema == bound.schema and (names := bound.files()):
        for name in set(names) - set(folder.names()):
            folder.adopt(name, bound.table.folder, name)
    else:
        rows = rows_of(graph, source, bound)
        blobs = {f"{blob.sha256}-{number}.parquet": blob for number, blob in enumerate(encoded(rows, Scratch()).files)}
        names = list(blobs)
        for name, blob in blobs.items():
            blob.store(folder, name)
    return View(graph.sources[source], bool(graph.seed_at(source)), schema, [Path(folder.uri(name)) for name in names])


def check_room(connection: duckdb.DuckDBPyConnection, views: Mapping[str, View]) -> None:
    """Raise if a binding would destroy a table or a view that is someone else's."""
    taken = {name.casefold() for name, ours in _relations(connection) if not ours}
    sources = {name: view.source for name, view in views.items() if not view.is_seed}
    if clashes := [name for name, source in sources.items() if relation(source).casefold() in taken]:
        problem = f"The database has a table or view of its own for {choices(clashes)}. Drop it, or use another file."
        raise refusal(DefinitionError(problem))


def rebind(place: Place, connection: duckdb.DuckDBPyConnection, views: Mapping[str, View]) -> None:
    """Replace all earlier bindings, so that a source that is left out fails instead of giving an old release."""
    for name, ours in _relations(connection):
        if ours:
            connection.execute(f"DROP VIEW {name}")
    for view in views.values():
        name, schema = relation(view.source), ".".join(map(quote, parts(view.source)[:2]))
        # The table that dbt has made of a seed can be made again from its file.
        connection.execute(
            f"BEGIN; CREATE SCHEMA IF NOT EXISTS {schema}; DROP TABLE IF EXISTS {name}; "
            f"CREATE VIEW {name} AS {_query(connection, view)}; COMMENT ON VIEW {name} IS {literal(_MARK)}; COMMIT"
        )
    for file in set(place.area("bound").glob("*/*")) - {file for view in views.values() for file in view.files}:
        file.unlink()
    for folder in place.area("bound").glob("*/"):
        if not any(folder.iterdir()):
            folder.rmdir()


def sql_types(connection: duckdb.DuckDBPyConnection, schema: pa.Schema) -> dict[str, str]:
    return dict(zip(schema.names, map(str, connection.from_arrow(schema.empty_table()).types), strict=True))


def _query(connection: duckdb.DuckDBPyConnection, view: View) -> str:
    """Return the view's query. Old partitions may lack a column, or hold it in a narrower type."""
    files = ", ".join(literal(glob.escape(str(file))) for file in view.files)
    # Parquet statistics leave NaN out, and by default DuckDB trusts them so far that isnan() finds nothing.
    scan = f"read_parquet([{files}], union_by_name = true, hive_partitioning = false, can_have_nan = true)"
    stored = {name.casefold() for name in connection.sql(f"FROM {scan}").columns}
    columns = []
    for name, kind in sql_types(connection, view.schema).items():
        value = quote(name) if name.casefold() in stored else "NULL"
        columns.append(f"CAST({value} AS {kind}) AS {quote(name)}")
    return f"SELECT {', '.join(columns)} FROM {scan}"


def _relations(connection: duckdb.DuckDBPyConnection) -> list[tuple[str, bool]]:
    """Each table and view, and whether it is a binding."""
    return [(".".join(map(quote, name)), ours) for *name, ours in connection.execute(_RELATIONS, [_MARK]).fetchall()]
