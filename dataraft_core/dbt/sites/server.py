"""A database that others can reach. It keeps the record of what it holds itself, and its bindings are watched."""

import base64
import json
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from dataraft_core.adapters.database.names import RUNS_TABLE
from dataraft_core.dbt.binding import Bindable, identity
from dataraft_core.dbt.graph import Graph
from dataraft_core.dbt.holding import BEHIND, Watched
from dataraft_core.dbt.place import refusal
from dataraft_core.dbt.state import FORMAT, State
from dataraft_core.errors import ConflictError, DbtError
from dataraft_core.storage.folder import check_format

RECORD = "_dataraft_dbt"
_POLL_SECONDS = 2


@dataclass
class ServerSite(ABC):
    schema: str
    """The target's schema, in SQL."""
    quote: str

    @abstractmethod
    def rows(self, statement: str) -> Sequence[tuple[Any, ...]]:
        """Run and commit a statement. Raises `DbtError` if the database refuses it."""

    @abstractmethod
    def create_schema(self) -> None: ...

    @abstractmethod
    def has_record(self) -> bool: ...

    def load(self) -> State:
        try:
            [(packed,)] = self.rows(f"SELECT state FROM {self._record}")
        except DbtError:
            if self.has_record():
                raise
            return State()
        return State.of(check_format(json.loads(zlib.decompress(base64.b64decode(packed))), FORMAT, self._record))

    def save(self, state: State) -> None:
        """Store the record as a view of one literal, which every database can replace in one step."""
        packed = base64.b64encode(zlib.compress(json.dumps({"format": FORMAT, **asdict(state)}).encode())).decode()
        statement = f"CREATE OR REPLACE VIEW {self._record} AS SELECT '{packed}' AS state"
        try:
            self.rows(statement)
        except DbtError:
            self.create_schema()
            self.rows(statement)

    def bind(self, graph: Graph, bound: Mapping[str, Bindable], state: State, wait: float) -> dict[str, Watched]:
        return {graph.sources[name]["unique_id"]: self._holding(graph, name, bound[name], wait) for name in bound}

    def finish(self, graph: Graph, state: State) -> None:  # noqa: B027
        pass

    def changed(self, tables: Collection[Watched]) -> list[str]:
        return [table.source for table in tables if table.contents(self.rows).digest != table.digest]

    @property
    def _record(self) -> str:
        return f"{self.schema}.{self.quote}{RECORD}{self.quote}"

    def _holding(self, graph: Graph, name: str, bound: Bindable, wait: float) -> Watched:
        """Return a source's table as it is now, or raise if it does not hold what is bound to it."""
        table, give_up = Watched.of(name, graph.sources[name], self.quote), time.monotonic() + wait
        while True:
            try:
                contents = table.contents(self.rows)
                reason = contents.difference(bound)
            except DbtError:
                contents = None
                reason = (
                    f"no port has written it, or dbt's user may not read it and {RUNS_TABLE}. "
                    f"Give {bound.product} a Database or Dlt port there"
                )
            if contents and not reason:
                return table.holding(contents)
            if (contents and reason != BEHIND) or time.monotonic() >= give_up:
                wanted = f"{bound.product} {identity(bound)['release'] or bound.run_id}"
                raise refusal(ConflictError(f"The source {name} is {table.table}, which is not {wanted}: {reason}."))
            time.sleep(_POLL_SECONDS)
