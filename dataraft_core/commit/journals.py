"""One product's journals in one place, with their locks and their numbering."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dataraft_core.commit.journal import FORMAT, Journal
from dataraft_core.errors import BackendError, DataRaftError, DefinitionError
from dataraft_core.plan.plan import Plan
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lease import confirm_locks
from dataraft_core.storage.lock import LOCK_TIMEOUT, LockedError, lock_file, locked
from dataraft_core.storage.workdir import Workdir

_FLAG = ".failed"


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

    def is_empty(self) -> bool:
        """Return whether it has neither an unfinished run nor the flag of a failed pull."""
        entries = (self.workdir.folder("unfinished") / self.product).entries(recursive=True)
        return not any(entry.name.endswith(("/run.json", _FLAG)) for entry in entries)

    def flag_failure(self, has_failed: bool) -> None:
        """Note whether the last pull failed, where each run looks anyway. So one that finds nothing asks no more."""
        folder = self.workdir.folder("unfinished") / self.product
        if has_failed:
            folder.write(_FLAG, b"")
        else:
            folder.delete(_FLAG)

    def unfinished(self) -> list[Journal]:
        """Return the journals whose rows are still kept, in the order of their deliveries."""
        # Some stores keep the folder of each run that there ever was, so the journals themselves are listed.
        entries = (self.workdir.folder("unfinished") / self.product).entries(recursive=True)
        stored = (self._read(entry.name.partition("/")[0]) for entry in entries if entry.name.endswith("/run.json"))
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
        stored = self.workdir.folder("ledger").read_record(f"{self.product}.json", FORMAT)
        return stored["sequence"] if stored else 0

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


def no_such_run(plan: Plan, run_id: str) -> DefinitionError:
    if plan.ports and plan.first_port.state_folder():
        where = f"Neither the first port nor {plan.workdir.root.address} holds a"
        advice = "One that had lake= or to= needs product.replace(outputs=...), naming that place."
    else:
        where = f"{plan.workdir.root.address} holds no"
        advice = "Unless its first port is a lake, a run can be finished only with the workdir in which it began."
    return DefinitionError(
        f"{where} publication {run_id!r} of {plan.id}. {advice} "
        "A run that was blocked, or that stopped before its first port, is simply run again."
    )
