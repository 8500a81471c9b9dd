"""A publication's durable state: the checked rows, and each port's intent and receipt.

<workdir>/unfinished/<product>/<run id>/run.json, 0.parquet, ...   until every port has the delivery
<workdir>/finished/<product>/<run id>.json                         afterwards
"""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.errors import DataRaftError
from dataraft_core.execution.result import PortStatus
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lease import confirm_locks
from dataraft_core.storage.lock import LOCK_TIMEOUT, lock_file, locked
from dataraft_core.storage.scratch import Scratch
from dataraft_core.storage.workdir import Workdir

FORMAT = 1


@dataclass
class PortState:
    address: str | None
    repeats: bool
    """Writing the delivery a second time would add its rows again."""
    status: PortStatus = "pending"
    attempted: bool = False
    in_doubt: bool = False
    """A write began, and its outcome was never recorded."""
    committed_at: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    message: str = ""

    @property
    def finished(self) -> bool:
        return self.status in ("published", "superseded")


@dataclass
class Journal:
    workdir: Workdir
    product: str
    run_id: str
    started_at: str
    sequence: int
    """The delivery's place in the history of the primary port."""
    port_order: list[str]
    ports: dict[str, PortState]
    """The ports that take part in this run."""
    partitions: list[Any] | None
    provenance: dict[str, Any]
    reject_file: str | None = None
    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each retained file."""

    @classmethod
    def load(cls, workdir: Workdir, product: str, run_id: str) -> "Journal | None":
        record = run_folder(workdir, product, run_id).read_record("run.json", FORMAT)
        record = record or (workdir.folder("finished") / product).read_record(f"{run_id}.json", FORMAT)
        if record is None:
            return None
        del record["format"]
        return cls(workdir, **record | {"ports": {name: PortState(**state) for name, state in record["ports"].items()}})

    @property
    def retained(self) -> bool:
        return self._home.file("run.json") is not None

    @property
    def finished(self) -> bool:
        return all(state.finished for state in self.ports.values())

    def retain(self, delivery: Delivery) -> None:
        """Store the checked rows, then the record that makes the run resumable."""

        def store(numbered: tuple[int, Blob]) -> tuple[str, str]:
            name = f"{numbered[0]}.parquet"
            numbered[1].store(self._home, name)
            return name, numbered[1].sha256

        self.files = dict(in_parallel(store, enumerate(delivery.files)))
        self.save()

    def delivery(self, scratch: Scratch) -> Delivery:
        """The retained rows, held so that they outlast the journal."""
        blobs = []
        for name, sha256 in self.files.items():
            home, copy = scratch.new_file(".parquet")
            home.adopt(copy, self._home, name)
            blobs.append(Blob(self._home.uri(name), (home, copy), scratch))
            if blobs[-1].sha256 != sha256:
                raise DataRaftError(
                    f"{self._home.uri(name)} is not what passed the gate. Abandon the run, and run again."
                )
        return read_parquet(blobs)

    def save(self) -> None:
        self._home.write_record("run.json", self._record(), FORMAT)

    def close(self) -> None:
        """Keep the receipts, and delete the rows."""
        (self.workdir.prepared("finished") / self.product).write_record(f"{self.run_id}.json", self._record(), FORMAT)
        for name in ("run.json", *self.files):
            self._home.delete(name)

    @property
    def _home(self) -> Folder:
        return run_folder(self.workdir, self.product, self.run_id)

    def _record(self) -> dict[str, Any]:
        record = {name: value for name, value in vars(self).items() if name != "workdir"}
        return record | {"ports": {name: asdict(state) for name, state in self.ports.items()}}


def unfinished_ids(workdir: Workdir, product: str) -> list[str]:
    return (workdir.folder("unfinished") / product).names()


@contextlib.contextmanager
def holding_run(
    workdir: Workdir, product: str, run_id: str, timeout: float = LOCK_TIMEOUT, clear: bool = True
) -> Iterator[None]:
    """Only the holder may change a run. A folder that is left without a record holds nothing that was published."""
    workdir.prepared("unfinished")
    home = run_folder(workdir, product, run_id)
    with locked(home, "run", timeout):
        try:
            yield
        finally:
            # What cannot be deleted now is left to `clean`.
            with contextlib.suppress(OSError):
                if clear and not home.file("run.json"):
                    _clear(home)


def holding_product(workdir: Workdir, product: str) -> contextlib.AbstractContextManager[None]:
    """Held briefly, while a new run looks at the unfinished ones and joins them."""
    return locked(workdir.prepared("locks"), product)


def _clear(home: Folder) -> None:
    """The lock goes last, since from then on the folder may be the next holder's."""
    lock = lock_file(home, "run")
    confirm_locks()
    for entry in home.entries():
        if entry.is_file and not entry.name.startswith(lock):
            home.delete(entry.name)
    if home.local:
        home.delete(lock)
        Path(home.address).rmdir()


def run_folder(workdir: Workdir, product: str, run_id: str) -> Folder:
    return workdir.folder("unfinished") / product / run_id
