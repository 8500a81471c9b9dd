"""Where a project is built: its folder, its database, and a private folder beside that for everything else."""

import contextlib
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dataraft_core.definition.sql import literal, quote
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import BackendError, DataRaftError, DbtError, wrap
from dataraft_core.storage.lock import locked
from dataraft_core.storage.workdir import Workdir

if TYPE_CHECKING:
    import duckdb

LOCK_TIMEOUT = 60.0
"""Seconds to wait for another program to close the database."""
KEPT = 10
"""How many manifests and how many builds' logs stay."""


@dataclass(frozen=True)
class Place:
    project: Path
    database: Path
    target: str

    @property
    def private(self) -> Workdir:
        return Workdir(f"{self.database}.dataraft")

    def area(self, name: str) -> Path:
        return Path(self.private.prepared(name).address)

    def lock(self) -> contextlib.AbstractContextManager[None]:
        """Return the lock that builds, and reads of a model, wait for. Before the first build there is none."""
        if not self.private.root.exists():
            return contextlib.nullcontext()
        return locked(self.private.root, "turn")

    def attachments(self, databases: Iterable[str]) -> dict[str, str]:
        """A file for each database that sources name, other than the project's own."""
        others = {name.casefold() for name in databases} - {self.database.stem.casefold()}
        return {name: str(self.area("databases") / f"{digest_of(name)[:16]}.duckdb") for name in sorted(others)}

    @contextlib.contextmanager
    def connected(self, databases: Iterable[str], writing: bool) -> Iterator["duckdb.DuckDBPyConnection"]:
        # Every project file loads this module, and most commands need no DuckDB.
        import duckdb

        from dataraft_core.adapters.database import duck
        from dataraft_core.adapters.database.failures import is_held
        from dataraft_core.adapters.database.names import Location

        try:
            with duck.connect(Location.of_file("duckdb", str(self.database)), writing, LOCK_TIMEOUT) as connection:
                for name, file in self.attachments(databases).items():
                    connection.execute(f"ATTACH IF NOT EXISTS {literal(file)} AS {quote(name)}")
                yield connection
        except duckdb.Error as error:
            if is_held(error):
                raise refusal(BackendError(f"Another program has {self.database} open. Close it.")) from error
            raise refusal(error, f"DuckDB could not use {self.database}") from error


def refusal(cause: BaseException, doing: str = "dbt") -> DataRaftError:
    """A `DbtError` from before dbt ran, which is also of its cause's kind."""
    error = wrap(DbtError, doing, cause)
    error.nodes, error.log = {}, None
    return error


def prune(area: Path) -> None:
    folders = sorted(filter(Path.is_dir, area.iterdir()), key=lambda folder: folder.stat().st_mtime_ns)
    for folder in folders[:-KEPT]:
        shutil.rmtree(folder, ignore_errors=True)
