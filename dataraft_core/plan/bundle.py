"""A bundle as it will run: its members' plans, and which of their ports commit together."""

import contextlib
import functools
import graphlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from dataraft_core.definition.bundle import Bundle
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import BundleRunName
from dataraft_core.definition.release import BundleRelease
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import choices
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.graph import graph
from dataraft_core.plan.plan import Options, Plan
from dataraft_core.plan.release_log import ReleaseLog
from dataraft_core.storage.bundle_log import BundleLog, Manifest


class BundleHome(Protocol):
    """The lake that is the first port of all members."""

    @property
    def log(self) -> BundleLog: ...

    def release_of(self, manifest: Manifest) -> BundleRelease: ...

    def release_of_run(self, run_id: str) -> BundleRelease | None:
        """Return the release that a run has made, if any."""

    def join(self, members: Sequence[str]) -> None:
        """Keep the members from being published alone. Raises `ConflictError` if one is another bundle's."""

    def releasing(
        self, logs: Sequence[ReleaseLog], run_id: str, record: Mapping[str, Any]
    ) -> contextlib.AbstractContextManager[Any]:
        """Enclose the writes to the members' tables, and release all of them or none."""

    def take_back(self, logs: Sequence[ReleaseLog]) -> None:
        """Read the members' logs again, and undo what a run has written there without releasing it."""


@dataclass(frozen=True, eq=False)
class BundlePlan:
    bundle: Bundle
    own: Plan
    """That of the product which stands for the bundle. Its rules' inputs are the members, and perhaps more."""
    members: Mapping[str, Plan]
    """Each after those that it reads or refers to."""
    delivered: Collection[str]
    """The others stay as they are released."""

    @functools.cached_property
    def home(self) -> BundleHome:
        return next(iter(self.members.values())).first_port.bundle_home(self.bundle.id)

    def is_home(self, port: Port) -> bool:
        """Return whether a port is the bundle's lake."""
        return port.is_lake and port.bundle_home(self.bundle.id).log.folder.address == self.home.log.folder.address

    def context(self, run_id: str, run: Slice, **more: Any) -> Context:
        """Return what the bundle's own rules are told about a run."""
        lead = self.members[self.bundle.lead.id].context(run_id, run, **more)
        return replace(self.own.context(run_id, run, **more), period=lead.period, period_type=lead.period_type)

    def member_options(self, member: str, options: Options) -> Options:
        """Return the options of a member's part in a run of the bundle."""
        whole = BundleRunName(self.bundle.id, options.run_id)
        return replace(options, run_id=member_run_id(options.run_id, member), bundle=whole)

    def port_groups(self) -> list[list[Port]]:
        """Return the later ports in the order of their commits. Those in one database are one group.

        Raises:
            graphlib.CycleError: The members disagree on the order.
        """
        groups: dict[object, list[Port]] = {}
        order: graphlib.TopologicalSorter[object] = graphlib.TopologicalSorter()
        for plan in self.members.values():
            previous: list[object] = []
            for port in plan.later_ports:
                key = port.database_key() or (plan.id, port.name)
                groups.setdefault(key, []).append(port)
                order.add(key, *(other for other in previous if other != key))
                previous = [key]
        return [groups[key] for key in order.static_order()]

    def problems(self) -> Iterator[str]:
        """Yield what keeps the members from being released as one."""
        name = self.bundle.id
        if others := [id for id, plan in self.members.items() if not (plan.ports and plan.first_port.is_lake)]:
            yield f"The first port of each member of {name} must be a Lake, unlike that of {choices(others)}."
            return
        if not all(self.is_home(plan.first_port) for plan in self.members.values()):
            yield f"The members of {name} must share one lake, and one layer of it, as their first port."
        if any(plan.engine == "spark" for plan in self.members.values()):
            yield f"Spark cannot run the bundle {name}, whose rules need its members' whole tables."
        for id, other in graph(self.bundle.as_product, *self.bundle.members).items():
            if id != name and id not in self.members and any(part.id in self.members for part in other.upstream):
                yield f"{id} reads a member of {name} and is read by it, so it must be a member too."
        try:
            groups = self.port_groups()
        except graphlib.CycleError:
            yield f"The ports of {name} in one database commit together, so its members must list them in one order."
            return
        for group in groups:
            addresses = [getattr(port.raw, "url_or_connection", None) for port in group]
            if len({url for url in addresses if isinstance(url, str) and url.startswith("postgres")}) > 1:
                yield f"{choices(group)} commit in one transaction, so they must have the very same address."


def member_run_id(run_id: str, member: str) -> str:
    """Return the id of a member's part in a run of its bundle."""
    return f"{run_id}-{digest_of(member)[:6]}"
