"""A bundle's run: its members' commits count once one manifest names them, and its ports share transactions."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from dataraft_core.commit import lake_commit
from dataraft_core.commit.follower import Follower
from dataraft_core.commit.orphans import given_up
from dataraft_core.commit.part import Part
from dataraft_core.commit.publication import Publication
from dataraft_core.commit.shared import Shared
from dataraft_core.commit.unfinished import unfinished
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import BundleRelease
from dataraft_core.errors import NotNowError, UnfitError, choices
from dataraft_core.plan.bundle import BundlePlan, member_run_id
from dataraft_core.prepare.checked import Checked
from dataraft_core.storage.bundle_log import run_in, with_run
from dataraft_core.storage.lock import LockedError


@dataclass
class BundleRunRecord:
    """What is stored of a bundle's run: in its manifest or, if it has none, by itself."""

    run_id: str
    started_at: str
    members: list[str]
    written: list[str]
    """The members that it delivers."""
    onto: Mapping[str, str | None]
    """The release of each member that the bundle's checks started from."""
    provenance: Mapping[str, Any]
    kept: Mapping[str, Any] = field(default_factory=dict)
    """For each of those that was unchanged, the run whose release has its rows."""
    sequence: int = 0

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> "BundleRunRecord":
        return cls(**{each.name: stored[each.name] for each in fields(cls) if each.name in stored})

    @classmethod
    def find(cls, plan: BundlePlan, run_id: str) -> "BundleRunRecord | None":
        if stored := plan.home.log.run(run_id):
            return cls.of(stored)
        release = plan.home.release_of_run(run_id)
        return cls.of(run_in(release.provenance)) if release else None

    def parts(self, plan: BundlePlan, shared: Shared) -> dict[str, Part]:
        """Return the members' parts as they are stored. One is absent if the run was killed as it was retained."""
        found = {}
        for id in (id for id in plan.members if id in self.written or id in self.kept):
            member, run_id = plan.members[id], member_run_id(self.run_id, id)
            origin = self.kept.get(id)
            if isinstance(origin, str) and (release := shared.log(member).release_of_run(origin)):
                day = Record.of(self.provenance).business_date
                found[id] = Part.of(member, run_id, release, shared, business_date=day)
                found[id].is_unchanged = True
            elif part := Part.find(member, run_id, shared):
                found[id] = part
        return found


def retained_runs(plan: BundlePlan, shared: Shared) -> list[BundleRunRecord]:
    """Return the runs that the lake has yet to take, in order. The record of one that has no rows left is closed."""
    waiting = []
    for stored in plan.home.log.unfinished_runs():
        record = BundleRunRecord.of(stored)
        parts = record.parts(plan, shared).values()
        if any(part.is_retained for part in parts):
            waiting.append(record)
            continue
        with contextlib.suppress(LockedError, PermissionError), plan.home.log.locked(timeout=0):
            plan.home.log.close_run(stored)
    return waiting


@dataclass(kw_only=True)
class BundlePublication(Publication):
    plan: BundlePlan
    record: BundleRunRecord
    recheck: Callable[[Mapping[str, Checked]], Record]
    """Judges the bundle again, with these deliveries and the other members as they are released now."""
    release: BundleRelease | None = None

    def groups(self) -> Sequence[Sequence[Follower]]:
        members = self.plan.members.values()
        by_name = {(member.id, each.port.name): each for member in members for each in self.shared.followers(member)}
        return [[by_name[port.product, port.name] for port in group] for group in self.plan.port_groups()]

    def commit(self) -> None:
        """Release the members that have changed, all or none. Their tables cannot commit as one, so it takes a lock."""
        home, logs = self.plan.home, [self.shared.log(member) for member in self.plan.members.values()]
        with home.log.locked():
            home.take_back(logs)
            self._join()
            changed = {}
            for part in self.parts:
                self.blamed = part.plan.first_port
                if basis := lake_commit.prepare(part):
                    changed[part] = basis
            self.blamed = None
            self._refuse_mix(list(changed))
            self._check_again(list(changed))
            self.record.kept = {part.plan.id: part.release.run_id for part in self.parts if part.release}
            stored = asdict(self.record)
            with home.releasing(logs, self.record.run_id, with_run(stored)) as pending:
                for part, basis in changed.items():
                    self.blamed = part.plan.first_port
                    lake_commit.write(part, basis, pending)
            self.release = home.release_of(pending.manifest) if pending.manifest else None
            for part in changed:
                part.release = part.log.release_of_run(part.checked.run_id)
            was_retained = [part for part in self.parts if part.journal]
            with contextlib.suppress(OSError):
                if was_retained or not changed:
                    home.log.close_run(stored)
                for part in was_retained:
                    part.close_journal()

    def retain(self, message: str) -> None:
        log = self.plan.home.log
        with log.locked():
            self.record.kept = {}
            self.record.sequence = 1 + max((run["sequence"] for run in log.unfinished_runs()), default=0)
            log.save_run(asdict(self.record))
            super().retain(message)

    def _join(self) -> None:
        """Make the products members, unless one that is new has a run of its own under way."""
        current = self.plan.home.log.current()
        joining = [id for id in self.plan.members if not current or id not in current["members"]]
        for id in joining:
            own = [part for part in unfinished(self.plan.members[id], self.shared) if not part.checked.record.bundle]
            if runs := [part.checked.run_id for part in own]:
                raise NotNowError(
                    f"{id} cannot join it before its own runs are finished or abandoned: {choices(runs)}."
                )
        self.plan.home.join(joining)

    def _refuse_mix(self, changed: Sequence[Part]) -> None:
        """Raise if a database lacks an abandoned release of a member that is left out, for the run's date."""
        delivered = {part.plan.id for part in self.parts}
        day = Record.of(self.record.provenance).business_date
        for group in self.groups():
            if not any(each.plan.id == part.plan.id for each in group for part in changed):
                continue
            for each in (each for each in group if each.plan.id not in delivered):
                if any(due.business_date == day or not each.plan.product.period for due in given_up(each)):
                    raise NotNowError(
                        f"{each.port} is behind its release, and would not match. Deliver {each.plan.id} too."
                    )

    def _check_again(self, changed: Sequence[Part]) -> None:
        """Judge the bundle again, if a member has had another release since."""
        releases = {id: self.shared.log(member).current_release() for id, member in self.plan.members.items()}
        onto = {id: release.id if release else None for id, release in releases.items()}
        if onto != self.record.onto:
            record = self.recheck({part.plan.id: part.checked for part in changed})
            self.record.provenance, self.record.onto = record.provenance(), onto
            if record.blocked:
                raise UnfitError("it fails a check on the members as another run has left them.")
