"""A PostgreSQL database. A release is loaded into its source's table, unless a port writes that."""

import contextlib
import uuid
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dataraft_core.adapters.database import shape
from dataraft_core.adapters.database.connect import opened
from dataraft_core.adapters.database.failures import explained
from dataraft_core.adapters.database.names import TableName
from dataraft_core.adapters.database.runs import Runs
from dataraft_core.adapters.database.session import Session
from dataraft_core.adapters.database.write import write_table
from dataraft_core.dbt.binding import Bindable, identity, rows_of
from dataraft_core.dbt.graph import Graph, Node, parts, relation
from dataraft_core.dbt.holding import Watched
from dataraft_core.dbt.place import LOCK_TIMEOUT, Place, refusal
from dataraft_core.dbt.profile import postgres_settings
from dataraft_core.dbt.sites.reading import read_model
from dataraft_core.dbt.sites.server import ServerSite
from dataraft_core.dbt.state import Held, State
from dataraft_core.definition.protocols import Context, Update
from dataraft_core.definition.sql import literal, quote
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import DataRaftError, DbtError, DefinitionError
from dataraft_core.storage.scratch import Scratch

_OWNER = "dbt binding"
"""Stands for a product in the record of writes. No product can have this id."""
_LOCK = zlib.crc32(b"dataraft dbt")


@dataclass
class PostgresSite(ServerSite):
    session: Session
    database: str

    @classmethod
    @contextlib.contextmanager
    def opened(cls, place: Place) -> Iterator["PostgresSite"]:
        """Connect, and hold a lock of the server's, so that builds from all machines wait for each other."""
        with contextlib.ExitStack() as stack:
            with explained(DbtError, "dbt's database could not be reached"):
                session = stack.enter_context(opened(place.database, True, LOCK_TIMEOUT))
                session.rows(f"SELECT pg_advisory_lock({_LOCK})::text")
                session.commit()
            yield cls(quote(place.schema or "public"), '"', session, postgres_settings(str(place.database))["dbname"])

    def rows(self, statement: str) -> Sequence[tuple[Any, ...]]:
        with explained(DbtError, "PostgreSQL refused a statement"), self.session.writing([]):
            return self.session.rows(statement)

    def has_record(self) -> bool:
        return self.rows(f"SELECT to_regclass({literal(self._record)}) IS NOT NULL") == [(True,)]

    def create_schema(self) -> None:
        self.rows(f"CREATE SCHEMA IF NOT EXISTS {self.schema}")

    def bind(self, graph: Graph, bound: Mapping[str, Bindable], state: State, wait: float) -> dict[str, Watched]:
        nodes = {name: graph.sources[name] for name in bound}
        if elsewhere := [name for name, node in nodes.items() if node["database"] != self.database]:
            raise refusal(DefinitionError(f"The source {elsewhere[0]} is not in the database {self.database}."))
        loaded = [name for name in bound if self._is_ours(nodes[name], bool(graph.seed_at(name)))]
        watched = super().bind(graph, {name: bound[name] for name in bound if name not in loaded}, state, wait)
        self.save(state.interrupted())
        for name in loaded:
            try:
                self._load(graph, name, bound[name])
            except DataRaftError as error:
                self.save(state.rebound({}, [], {}))
                raise refusal(error, f"{name} could not be bound") from error
            table = Watched.of(name, nodes[name], self.quote)
            watched[nodes[name]["unique_id"]] = table.holding(table.contents(self.rows))
        return watched

    def read(self, model: Held, state: State, scratch: Scratch | None) -> Delivery:
        return read_model(self.session, model, scratch)

    def _is_ours(self, node: Node, is_seed: bool) -> bool:
        """Return whether a source's table may be written: it is absent, a binding, or what dbt has made of a seed."""
        session, table = self.session, TableName(*parts(node)[1:])
        with explained(DbtError, f"The table {table.name} could not be looked at"), session.reading():
            if not session.columns(table):
                return True
            runs = Runs.of(session, table, Context("", _OWNER))
            return runs.owned or (is_seed and not runs.mark and not runs.has_owner)

    def _load(self, graph: Graph, source: str, bound: Bindable) -> None:
        node, rows = graph.sources[source], rows_of(graph, source, bound)
        session, table = self.session, TableName(*parts(node)[1:])
        context, name = Context(uuid.uuid4().hex, _OWNER), digest_of(identity(bound))
        with explained(DbtError, f"the table {table.name} could not be written"), session.writing([table]):
            if stored := session.columns(table):
                # dbt may have filled a seed's table from its file since.
                if not graph.seed_at(source) and Runs.of(session, table, context).held_release(table) == name:
                    return
                wanted = [shape.new_column(session, field) for field in rows.schema]
                is_alike = [(c.name, c.declared) for c in stored] == [(c.name, c.declared) for c in wanted]
                if not (is_alike and Runs.of(session, table, context).owned):
                    self._drop(graph, source)
            write_table(session, table, rows, replace(context, update=Update(name)), "replace", adopt=False)

    def _drop(self, graph: Graph, source: str) -> None:
        """Drop a table with the project's views of it. Anyone else's view keeps it there."""
        same = graph.at_place_of(source)
        views = [id for id in graph.tables if graph.materialized(id) == "view" and graph.reads(id).intersection(same)]
        if views:
            self.session.rows(f"DROP VIEW IF EXISTS {', '.join(relation(graph.nodes[id]) for id in views)}")
        self.session.rows(f"DROP TABLE {relation(graph.sources[source])}")
