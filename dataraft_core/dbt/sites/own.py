"""A target of the team's own profile, which is reached through dbt's adapter. Ports write its sources."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from dataraft_core.adapters.database.connect import opened
from dataraft_core.adapters.database.failures import explained
from dataraft_core.adapters.database.fetch import streamed, typed
from dataraft_core.dbt.command import SUCCEEDED, Dbt
from dataraft_core.dbt.place import LOCK_TIMEOUT, refusal
from dataraft_core.dbt.profile import postgres_settings
from dataraft_core.dbt.seeds import contract_type
from dataraft_core.dbt.sites.reading import read_model
from dataraft_core.dbt.sites.server import RECORD, ServerSite
from dataraft_core.dbt.state import Held, State
from dataraft_core.definition.types import arrow_type
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.errors import DbtError, DefinitionError
from dataraft_core.storage.scratch import Scratch


@dataclass
class OwnSite(ServerSite):
    dbt: Dbt

    @classmethod
    def of(cls, dbt: Dbt) -> "OwnSite":
        if dbt.run("parse", "--partial-parse") != SUCCEEDED:
            raise DbtError(f"dbt could not parse {dbt.place.project}.", log=dbt.log)
        target, place = dbt.ask("target"), dbt.place
        if place.database:
            named = postgres_settings(place.database)["dbname"] if place.is_postgres else Path(place.database).stem
            if named != target["database"]:
                problem = f"The profile builds in {target['database']}, and not in {named}. Leave database= out."
                raise refusal(DefinitionError(problem))
        return cls(target["schema"], target["quote"], dbt)

    def rows(self, statement: str) -> Sequence[tuple[Any, ...]]:
        return self.dbt.ask("rows", statement)

    def has_record(self) -> bool:
        return self.dbt.ask("has_relation", RECORD)

    def create_schema(self) -> None:
        self.dbt.ask("create_schema")

    def read(self, model: Held, state: State, scratch: Scratch | None) -> Delivery:
        scratch = scratch or Scratch()
        if address := self.dbt.ask("postgres_address"):
            explaining = explained(DbtError, "dbt's database could not be reached")
            with explaining, opened(address, False, LOCK_TIMEOUT) as session:
                return read_model(session, model, scratch)
        folder, name = scratch.new_file(".arrows")
        try:
            declared = self.dbt.ask("save_rows", str(model.rendered), folder.uri(name))
            with pa.OSFile(folder.uri(name)) as file:
                rows = streamed(pa.ipc.open_stream(file), scratch)
        finally:
            folder.delete(name)
        kinds = {place: contract_type(kind) for place, kind in enumerate(declared)}
        return typed(rows, {place: arrow_type(kind) for place, kind in kinds.items() if kind}, scratch)
