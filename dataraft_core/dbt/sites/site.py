"""What a build, and a read of a model, need of the database."""

from collections.abc import Collection, Mapping
from typing import Protocol

from dataraft_core.dbt.binding import Bindable
from dataraft_core.dbt.graph import Graph
from dataraft_core.dbt.holding import Watched
from dataraft_core.dbt.state import Held, State
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.storage.scratch import Scratch


class Site(Protocol):
    """A database, for as long as its lock is held."""

    def load(self) -> State: ...

    def save(self, state: State) -> None: ...

    def bind(self, graph: Graph, bound: Mapping[str, Bindable], state: State, wait: float) -> dict[str, Watched]:
        """Put releases in their sources' places, and return by id the tables that could change under a build.

        Args:
            graph: The project.
            bound: What to bind, by the source's name.
            state: It is saved as interrupted before anything changes.
            wait: Seconds to wait for a port that has yet to be written.
        """

    def finish(self, graph: Graph, state: State) -> None:
        """Do what is left to do after a build, before its models can be read."""

    def changed(self, tables: Collection[Watched]) -> list[str]:
        """Return the sources of those tables that have been written since they were bound."""

    def read(self, model: Held, state: State, scratch: Scratch | None) -> Delivery: ...
