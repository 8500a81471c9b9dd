"""One product's journals in one place, with their locks and their numbering."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataraft_core.commit.journal import FORMAT, Journal
from dataraft_core.errors import BackendError, DataRaftError
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lease import confirm_locks
from dataraft_core.storage.lock import LOCK_TIMEOUT, LockedError, lock_file, locked
from dataraft_core.storage.workdir import SharedWorkdir, Workdir


@dataclass(frozen=True)
class Journals:
    workdir: Workdir
    product: str

    def load(self, run_id: str) -> Journal | None:
        """Return a run's journal, finished or not."""
        if stored := self._read(run_id):
            return Journal.of(self.workdir, stored)
        if stored := (self.workdir.folder("finished") / self.product).read_record(f"{run_id}.json", FORMAT):
            return Journal.of(self.workdir, stored, retained=False)
        return None

    def unfinished_ids(self) -> list[str]:
        return (self.workdir.folder("unfinished") / self.product).names()

    def unfinished(self) -> list[Journal]:
        """Return the journals whose rows are still kept, in the order of their deliveries."""
        stored = (self._read(run_id) for run_id in self.unfinished_ids())
        return sorted((Journal.of(self.workdir, each) for each in stored if each), key=lambda each: each.sequence)

    def damage(self) -> Iterator[str]:
        """Yield a sentence for each unfinished run that could not be retried from what is stored."""
        for run_id in self.unfinished_ids():
            try:
                files = (self._read(run_id) or {}).get("files", {})
            except BackendError:
                raise
            except DataRaftError as error:
                yield str(error)
                continue
            folder = self.run_folder(run_id)
            # The run may have ended meanwhile, which deletes its journal first.
            if not all(map(folder.file, files)) and folder.file("run.json"):
                yield f"The unfinished run {run_id} has lost its rows in {folder.address}. Abandon it, and run again."

    def _read(self, run_id: str) -> dict[str, Any] | None:
        folder = self.run_folder(run_id)
        try:
            return folder.read_record("run.json", FORMAT)
        except DataRaftError as error:
            if isinstance(error.__cause__, ValueError):
                error.args = (f"{error} See which ports have the run's rows, and then delete {folder.address}.",)
            raise

    def run_folder(self, run_id: str) -> Folder:
        return self.workdir.folder("unfinished") / self.product / run_id

    @contextlib.contextmanager
    def locked(self, run_id: str, timeout: float = LOCK_TIMEOUT, clear: bool = True) -> Iterator[None]:
        """Hold a run's lock. A folder that is left without a journal holds nothing that is needed, and is cleared."""
        self.workdir.prepared("unfinished")
        folder = self.run_folder(run_id)
        with locked(folder, "run", timeout):
            try:
                yield
            finally:
                # What cannot be deleted now is left to `clean`.
                with contextlib.suppress(OSError):
                    if clear and not folder.file("run.json"):
                        _clear(folder)

    def is_busy(self, run_id: str) -> bool:
        try:
            with self.locked(run_id, timeout=0):
                return False
        except LockedError:
            return True

    def numbering(self) -> contextlib.AbstractContextManager[None]:
        """Hold the lock under which a run takes its number. No other lock is waited for meanwhile."""
        return locked(self.workdir.prepared("locks"), self.product)

    def number_last(self, journal: Journal) -> None:
        """Give a run the highest number, unless it has that. Only while `numbering`."""
        last = self.last_number()
        if not last or journal.sequence != last:
            journal.sequence = last + 1
            self.set_last_number(journal.sequence)

    def last_number(self) -> int:
        ledger = self.workdir.folder("ledger")
        if stored := ledger.read_record(f"{self.product}.json", FORMAT):
            return stored["sequence"]
        if not isinstance(self.workdir, SharedWorkdir):
            return 0
        # A table that was renamed with its product has its numbers under the old name, and its ports have had those.
        others = (ledger.read_record(name, FORMAT) for name in ledger.names() if name.endswith(".json"))
        return max((other["sequence"] for other in others if other), default=0)

    def set_last_number(self, sequence: int) -> None:
        self.workdir.prepared("ledger").write_record(f"{self.product}.json", {"sequence": sequence}, FORMAT)


def _clear(folder: Folder) -> None:
    """Empty a run's folder. The lock goes last, since from then on the folder may be the next holder's."""
    lock = lock_file(folder, "run")
    confirm_locks()
    for entry in folder.entries():
        if entry.is_file and not entry.name.startswith(lock):
            folder.delete(entry.name)
    if folder.local:
        folder.delete(lock)
        Path(folder.address).rmdir()
