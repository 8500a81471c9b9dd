"""Where a product's journals are: in its first port if that offers a folder, as `Rds` does, else in the workdir.

A run that cannot reach that folder waits in the workdir, and moves there before it writes anything.
"""

import contextlib
import warnings
from dataclasses import replace

from dataraft_core.commit.journal import Journal
from dataraft_core.commit.journals import Journals
from dataraft_core.errors import explain
from dataraft_core.plan.plan import Plan
from dataraft_core.storage.lock import LOCK_TIMEOUT, LockedError
from dataraft_core.storage.workdir import SharedWorkdir


class Store:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.local = self.home = Journals(plan.workdir, plan.id)
        if plan.ports and (folder := plan.first_port.state_folder()):
            self.home = Journals(SharedWorkdir(folder), plan.id)

    @property
    def is_shared(self) -> bool:
        """Whether the journals are in the first port."""
        return self.home is not self.local

    def find(self, run_id: str) -> Journal | None:
        """Return a run's journal, wherever it is."""
        waiting = self.local.load(run_id)
        try:
            found = self.home.load(run_id) if self.is_shared else None
        except OSError:
            if waiting is None:
                raise
            return waiting
        return found or waiting

    def unfinished(self) -> list[Journal]:
        """Return the journals whose rows are still kept, in the order of their deliveries."""
        waiting = self.local.unfinished()
        if not self.is_shared:
            return waiting
        try:
            found = self.home.unfinished() + [journal for journal in waiting if not self.home.load(journal.run_id)]
        except OSError as error:
            if not waiting:
                raise
            warnings.warn(f"Only the runs that wait in the workdir are listed: {explain(error)}", stacklevel=3)
            return waiting
        return found

    def rivals(self, journal: Journal) -> list[Journal]:
        """Return the other unfinished runs beside a journal that go to the same ports, in order."""
        others = [
            other for other in Journals(journal.workdir, self.plan.id).unfinished() if other.run_id != journal.run_id
        ]
        if isinstance(journal.workdir, SharedWorkdir):
            return others
        return [other for other in others if self._goes_here(other)]

    def move_home(self, own_run: str) -> None:
        """Move the runs that wait in the workdir to the first port, in order. Others' runs only if idle."""
        if not self.is_shared:
            return
        for journal in self.local.unfinished():
            if journal.run_id == own_run:
                self._move(own_run, LOCK_TIMEOUT)
            elif self._goes_here(journal):
                with contextlib.suppress(LockedError):
                    self._move(journal.run_id, timeout=0)

    def _goes_here(self, journal: Journal) -> bool:
        """Return whether a run in the workdir is one of this plan's. It may have had `lake=`, or other settings."""
        context = self.plan.context(run=journal.record.slice)
        places = {name: port.place(context) for name, port in self.plan.ports.items() if name in journal.ports}
        same = [name for name, place in places.items() if journal.ports[name].place == place.key]
        if any(places[name].address for name in same):
            return True
        # No address tells. Either no port has one, or that of a first port which never worked has been repaired.
        same_call = journal.record.bypassed == self.plan.bypassed
        return same_call and bool(same) and (self.plan.first_port.name in same or not journal.may_have_written)

    def _move(self, run_id: str, timeout: float) -> None:
        with self.local.locked(run_id, timeout), self.home.locked(run_id, timeout):
            waiting = self.local.load(run_id)
            if not waiting or not waiting.retained:
                return
            if not self.home.load(run_id):
                moved = replace(waiting, workdir=self.home.workdir)
                for name in waiting.files:
                    # A file that is lost fails the run's retry, and must hold up no other run.
                    if waiting.folder.file(name):
                        moved.folder.adopt(name, waiting.folder, name)
                with self.home.numbering():
                    if not moved.is_format_1:
                        moved.sequence = 0
                        moved.may_be_stale = self._seems_overtaken(moved)
                        moved.twins += [rival.run_id for rival in self.rivals(moved) if moved.is_twin_of(rival)]
                        self.home.number_last(moved)
                    moved.save()
            waiting.delete()

    def _seems_overtaken(self, waiting: Journal) -> bool:
        """Return whether the first port has a delivery that this run could undo. The clocks only raise that doubt."""
        later = [rival.started for rival in self.rivals(waiting)]
        if release := self.plan.first_port.current_release():
            later.append(release.published_at)
        return any(moment > waiting.started for moment in later)
