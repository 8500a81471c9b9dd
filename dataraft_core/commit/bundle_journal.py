"""A bundle's run, as its lake keeps it. Each member that is delivered has a journal of its own beside it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from dataraft_core.commit.journal import Journal, PortStatus
from dataraft_core.commit.journals import Journals
from dataraft_core.commit.lifecycle import close
from dataraft_core.definition.product import safe_name
from dataraft_core.definition.release import BundleRelease
from dataraft_core.errors import DefinitionError
from dataraft_core.plan.bundle import BundlePlan, member_run_id
from dataraft_core.storage.workdir import SharedWorkdir


@dataclass
class BundleJournal:
    """Only whoever holds the bundle's lock may change it."""

    run_id: str
    sequence: int
    started_at: str
    members: list[str]
    written: list[str]
    """The members whose deliveries go to their ports. The others keep their releases."""
    spared: Mapping[str, list[str]]
    """Each member's ports that append, and have its rows from an earlier run."""
    kept: Mapping[str, Mapping[str, Any]]
    """The record of each member whose delivery was unchanged."""
    onto: Mapping[str, str | None]
    """The release of each member that the bundle's checks started from."""
    after: int
    """The number of the bundle's last manifest when the run began."""
    provenance: Mapping[str, Any]
    is_unfinished: bool = field(default=True, kw_only=True)

    @classmethod
    def of(cls, stored: Mapping[str, Any], is_unfinished: bool = True) -> "BundleJournal":
        return cls(*(stored[each.name] for each in fields(cls) if not each.kw_only), is_unfinished=is_unfinished)

    @classmethod
    def find(cls, plan: BundlePlan, run_id: str) -> "BundleJournal | None":
        found = plan.home.log.run(safe_name(run_id))
        return cls.of(*found) if found else None

    @classmethod
    def load(cls, plan: BundlePlan, run_id: str) -> "BundleJournal":
        """Return a run's journal, or raise `DefinitionError`."""
        if journal := cls.find(plan, run_id):
            return journal
        raise DefinitionError(
            f"The lake holds no publication {run_id!r} of {plan.bundle.id}. A run that was blocked, or that stopped "
            "before its first port, is simply run again."
        )

    @classmethod
    def unfinished(cls, plan: BundlePlan) -> list["BundleJournal"]:
        return list(map(cls.of, plan.home.log.unfinished_runs()))

    def release(self, plan: BundlePlan) -> BundleRelease | None:
        """Return the release that the run has made, if any."""
        manifest = plan.home.log.manifest_of(self.run_id)
        return plan.home.release_of(manifest) if manifest else None

    def of_members(self, plan: BundlePlan) -> dict[str, Journal]:
        """Return the journals of the members that it writes. One is absent if the run was killed as it began."""
        lake = next(iter(plan.members.values())).first_port.raw
        found = {
            id: Journals(SharedWorkdir(lake.state_folder(id)), id).load(member_run_id(self.run_id, id))
            for id in self.written
        }
        return {id: journal for id, journal in found.items() if journal}

    def port_statuses(self, plan: BundlePlan) -> dict[str, PortStatus]:
        """Return how each port that it writes stands, by `<member>/<port>`."""
        members = self.of_members(plan).items()
        return {f"{id}/{name}": state.status for id, each in members for name, state in each.ports.items()}

    def save(self, plan: BundlePlan) -> None:
        plan.home.log.save_run(self._stored())

    def close(self, plan: BundlePlan, journals: Mapping[str, Journal] | None = None) -> None:
        """End the run: what it wrote without releasing it is taken back, and its members' rows are deleted."""
        if self.release(plan) is None:
            plan.home.take_back(self.written)
        for id, journal in (journals or self.of_members(plan)).items():
            if journal.retained and id in plan.members:
                close(plan.members[id], journal)
            elif journal.retained:
                journal.close()
        plan.home.log.close_run(self._stored())
        self.is_unfinished = False

    def _stored(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if name != "is_unfinished"}
