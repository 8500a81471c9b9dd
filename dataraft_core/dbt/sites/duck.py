"""A DuckDB file. What it holds is recorded in the private folder beside it."""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

import duckdb

from dataraft_core.adapters.database import duck
from dataraft_core.adapters.database.failures import is_held
from dataraft_core.adapters.database.names import Location
from dataraft_core.dbt.binding import Bindable
from dataraft_core.dbt.graph import Graph, parts, relation
from dataraft_core.dbt.holding import Watched
from dataraft_core.dbt.place import LOCK_TIMEOUT, Place, refusal
from dataraft_core.dbt.profile import attachments
from dataraft_core.dbt.sites import views
from dataraft_core.dbt.state import FORMAT, Held, State
from dataraft_core.definition.sql import literal, quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.matching import Matcher
from dataraft_core.delivery.pieces import PIECE_ROWS
from dataraft_core.errors import BackendError, DefinitionError
from dataraft_core.storage.scratch import Scratch

_STATE = "models.json"
_VIEW = "SELECT sql FROM duckdb_views() WHERE database_name = ? AND schema_name = ? AND view_name = ?"
_RELATIVE_FILE = re.compile(r"(read_\w+\()'(?!/|\w+://)")


@dataclass(frozen=True)
class DuckSite:
    place: Place

    def load(self) -> State:
        record = self.place.private.folder("state").read_record(_STATE, FORMAT)
        return State.of(record) if record and Path(str(self.place.database)).exists() else State()

    def save(self, state: State) -> None:
        self.place.private.prepared("state").write_record(_STATE, asdict(state), FORMAT)

    def bind(self, graph: Graph, bound: Mapping[str, Bindable], state: State, wait: float) -> dict[str, Watched]:
        try:
            staged = {name: views.stage(self.place, graph, name, rows) for name, rows in bound.items()}
        except DefinitionError as error:
            raise refusal(error) from error
        except OSError as error:
            raise refusal(error, "The files of a binding could not be staged") from error
        with self._connected([view.source["database"] for view in staged.values()], writing=True) as connection:
            views.check_room(connection, staged)
            self.save(state.interrupted())
            views.rebind(self.place, connection, staged)
        return {}

    def finish(self, graph: Graph, state: State) -> None:
        """Make the paths in the views of external models absolute. They start where dbt ran."""
        external = [graph.nodes[id] for id, held in state.models.items() if held.materialized == "external"]
        if not external:
            return
        start = literal(f"{self.place.project}/").removesuffix("'")
        with self._connected(state.databases, writing=True) as connection:
            for node in external:
                for (made,) in connection.execute(_VIEW, parts(node)).fetchall():
                    query = _RELATIVE_FILE.sub(lambda found: found[1] + start, made.partition(" AS ")[2], count=1)
                    connection.execute(f"CREATE OR REPLACE VIEW {relation(node)} AS {query}")

    def changed(self, tables: Collection[Watched]) -> list[str]:
        return []

    def read(self, model: Held, state: State, scratch: Scratch | None) -> Delivery:
        with self._connected(state.databases, writing=False) as connection:
            return Delivery.of(connection.sql(f"FROM {model.relation}").to_arrow_reader(PIECE_ROWS), scratch)

    def delete_rows(self, model: Held, state: State, matcher: Matcher, apply: bool) -> bool:
        """Delete a model's matching rows. Returns False if it lacks the columns by which they match."""
        with self._connected(state.databases, writing=apply) as connection:
            table = connection.sql(f"FROM {model.relation} LIMIT 0").to_arrow_table()
            if (names := matcher.columns(table.schema)) and apply:
                rows = connection.sql(
                    f"SELECT rowid AS _row, {', '.join(map(quote, names))} FROM {model.relation}"
                ).to_arrow_table()
                connection.register("erased", rows.filter(matcher.mask(rows)).select(["_row"]))
                connection.execute(f"DELETE FROM {model.relation} WHERE rowid IN (FROM erased)")
        return bool(names)

    def compact(self, state: State) -> None:
        """Copy the database into a new file, since DuckDB keeps deleted rows in the room that it has yet to reuse."""
        file = Path(str(self.place.database))
        copy = self.place.area("copy") / file.name
        copy.unlink(missing_ok=True)
        with self._connected(state.databases, writing=True) as connection:
            connection.execute(f"ATTACH {literal(str(copy))} AS _copy")
            connection.execute(f"CHECKPOINT; COPY FROM DATABASE {quote(file.stem)} TO _copy; DETACH _copy")
        copy.replace(file)

    @contextlib.contextmanager
    def _connected(self, databases: Iterable[str], writing: bool) -> Iterator[duckdb.DuckDBPyConnection]:
        file = str(self.place.database)
        try:
            with duck.connect(Location.of_file("duckdb", file), writing, LOCK_TIMEOUT) as connection:
                for name, attached in attachments(self.place, databases).items():
                    connection.execute(f"ATTACH IF NOT EXISTS {literal(attached)} AS {quote(name)}")
                yield connection
        except duckdb.Error as error:
            if is_held(error):
                raise refusal(BackendError(f"Another program has {file} open. Close it.")) from error
            raise refusal(error, f"DuckDB could not use {file}") from error
