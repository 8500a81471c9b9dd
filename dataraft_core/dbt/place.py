"""Where a project is built: its folder, its database or profile, and a private folder for everything else."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path

from dataraft_core.definition.address import redact
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import DataRaftError, DbtError, wrap
from dataraft_core.storage.workdir import Workdir

LOCK_TIMEOUT = 60.0
"""Seconds to wait for another program to close the database."""
KEPT = 10
"""How many manifests and how many builds' logs stay."""


@dataclass(frozen=True)
class Place:
    project: Path
    database: str | None = field(repr=False)
    """A DuckDB file or the address of a PostgreSQL database."""
    target: str | None
    schema: str | None = None
    profiles: Path | None = None
    """The folder of the team's own profile."""

    @property
    def is_postgres(self) -> bool:
        return str(self.database).startswith(("postgres://", "postgresql://"))

    @property
    def is_file(self) -> bool:
        """Whether it is built in a DuckDB file, with a generated profile."""
        return not self.profiles and not self.is_postgres

    @property
    def private(self) -> Workdir:
        if self.is_file:
            return Workdir(f"{self.database}.dataraft")
        workdir = Workdir() if Workdir().root.local else Workdir(".dataraft")
        return Workdir(workdir.folder("dbt").uri(digest_of(repr(self), redact(str(self.database)))[:16]))

    def area(self, name: str) -> Path:
        return Path(self.private.prepared(name).address)


def refusal(cause: BaseException, doing: str = "dbt") -> DataRaftError:
    """A `DbtError` from before dbt ran, which is also of its cause's kind."""
    error = wrap(DbtError, doing, cause)
    error.nodes, error.log = {}, None
    return error


def prune(area: Path) -> None:
    folders = sorted(filter(Path.is_dir, area.iterdir()), key=lambda folder: folder.stat().st_mtime_ns)
    for folder in folders[:-KEPT]:
        shutil.rmtree(folder, ignore_errors=True)
