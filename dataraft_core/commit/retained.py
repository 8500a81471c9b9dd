"""The runs that their lake refused, or that could not reach it. Only these have a journal, with their rows."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from dataraft_core.commit.journal import Journal
from dataraft_core.commit.journals import Journals
from dataraft_core.commit.upgrade import convert
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice, SliceSet
from dataraft_core.errors import DataRaftError, OutOfOrderError
from dataraft_core.plan.plan import Plan
from dataraft_core.plan.release_log import ReleaseLog
from dataraft_core.prepare.checked import Checked
from dataraft_core.storage.workdir import SharedWorkdir


@dataclass(frozen=True)
class Retained:
    """They are beside the lake's log or, if that could not be written, in the workdir."""

    plan: Plan
    log: ReleaseLog

    @property
    def in_lake(self) -> Journals:
        return Journals(SharedWorkdir(self.log.private), self.plan.id)

    @property
    def in_workdir(self) -> Journals:
        return Journals(self.plan.workdir, self.plan.id)

    def find(self, run_id: str) -> Journal | None:
        """Return a run's journal, open or closed."""
        return self.in_workdir.load(run_id) or self.in_lake.load(run_id)

    def is_empty(self) -> bool:
        return self.in_lake.is_empty() and self.in_workdir.is_empty()

    def listed(self) -> list[Journal]:
        return [*self.in_lake.unfinished(), *self.in_workdir.unfinished()]

    def waiting(self) -> list[Journal]:
        """Return the runs whose rows are kept, oldest first. One that the log has by now needs no journal."""
        waiting = [journal for journal in self.listed() if not convert(self.plan, self.log, journal)]
        return sorted(waiting, key=lambda journal: journal.sequence)

    def own_waiting(self) -> list[Journal]:
        """Return those of the `waiting` runs that were for this very lake."""
        place, name = self.plan.first_port.place(self.plan.context()).key, self.plan.first_port.name
        return [
            journal
            for journal in self.waiting()
            if journal.port_order[0] == name
            and (isinstance(journal.workdir, SharedWorkdir) or journal.ports[name].place == place)
        ]

    def keep(self, checked: Checked, message: str, follows: Sequence[str]) -> Journal:
        """Store a run's rows, and why the lake does not have them."""
        try:
            self.log.refresh()
            if not self.log.current_release():
                # The journal is in the lake, so that is in reach, and all of its releases will be later.
                return self._keep(self.in_lake, replace(checked, log_position=0), message, follows, self.waiting())
            return self._keep(self.in_lake, checked, message, follows, self.waiting())
        except (OSError, DataRaftError):
            return self._keep(self.in_workdir, checked, message, follows, self.in_workdir.unfinished())

    def overtaken(self, journal: Journal, follows: Sequence[str]) -> set[Slice]:
        """Return the slices of a retained run that have been published since it began.

        Raises:
            OutOfOrderError: A port could not do without them, or only the clocks say that they were.
        """
        if self.plan.merges:
            return set()
        later = [release for release in self._since(journal) if release.run_id not in (*journal.follows, *follows)]
        published = SliceSet(part for release in later for part in release.record.slices)
        taken = {part for part in self.plan.change.slices(journal.partitions) if published.overlaps(part)}
        is_strict = any(port.mode == "strict" for port in self.plan.later_ports)
        is_in_doubt = journal.log_position is None or needs_every_delivery(self.plan) or journal.record.bundle
        if (taken and is_in_doubt) or (later and is_strict):
            raise OutOfOrderError(
                "it has taken another delivery since this run began. This run could undo a newer delivery."
            )
        return taken

    def _since(self, journal: Journal) -> Iterator[Release]:
        for version in range(self.log.head, max(journal.log_position or 0, 0), -1):
            if isinstance(entry := self.log.entry(version), Release):
                if journal.log_position is None and entry.published_at <= journal.started:
                    return
                yield entry

    def _keep(
        self, journals: Journals, checked: Checked, message: str, follows: Sequence[str], earlier: list[Journal]
    ) -> Journal:
        assert checked.delivery
        journal = Journal.new(checked, journals.workdir)
        journal.log_position, journal.follows = checked.log_position, [*follows, *(each.run_id for each in earlier)]
        journal.sequence = 1 + max([0, *(each.sequence for each in earlier)])
        for name, state in journal.ports.items():
            state.held = name in checked.held
        state = journal.ports[self.plan.first_port.name]
        state.status, state.message = "failed", message
        with journals.locked(checked.run_id):
            journal.retain(checked.delivery, checked.context.scratch, checked.deletes, checked.waiting)
            journal.save()
        return journal


@contextlib.contextmanager
def reopened(found: Journal) -> Iterator[Journal | None]:
    """Hold a run's lock, and yield its journal as it is now."""
    journals = Journals(found.workdir, found.product)
    with journals.locked(found.run_id):
        yield journals.load(found.run_id)


def needs_every_delivery(plan: Plan) -> bool:
    """Return whether some port would lack rows if a later delivery took the place of an earlier one."""
    is_kept_by_date = not plan.product.period and any(port.dated for port in plan.later_ports)
    return plan.merges or is_kept_by_date or any(port.mode != "replace" for port in plan.later_ports)
