"""Listing a product's unfinished runs, and asking for what a port is not owed."""

import contextlib
import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace

from dataraft_core.commit.follower import Follower
from dataraft_core.commit.owed import Due
from dataraft_core.commit.part import Part
from dataraft_core.commit.retained import Retained
from dataraft_core.commit.shared import Shared
from dataraft_core.definition.decision import Decision
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import WHOLE, Slice, SliceSet
from dataraft_core.errors import DataRaftError, DefinitionError, MissingSourceError, explain
from dataraft_core.plan.plan import Plan, new_run_id


def unfinished(plan: Plan, shared: Shared, asking: bool = False) -> list[Part]:
    """Return the runs that a port is owed, in the log's order, and then those that the lake has yet to take.

    With `asking`, each target that can be reached says what it holds. Otherwise its mark does.
    """
    log = shared.log(plan)
    retained = Retained(plan, log)
    try:
        waiting = retained.waiting()
    except OSError as error:
        if not (waiting := retained.in_workdir.unfinished()):
            raise
        warnings.warn(f"Only the runs that wait in the workdir are listed: {explain(error)}", stacklevel=3)
        return [Part(journal.without_rows(plan), shared, journal=journal) for journal in waiting]
    dues: list[Due] = []
    for follower in shared.followers(plan):
        if asking and follower.last_named >= 0:
            follower.look_without_writing()
        dues += follower.unmarked().values()
    parts = {}
    for due in sorted(dues, key=lambda due: (due.release.version, due.position)):
        # A table of changes has those of its earlier runs too, so the last run of a date stands for them.
        key = due.business_date if plan.merges else due.run_id
        parts[key] = Part.of(plan, due.run_id, due.release, shared, business_date=due.business_date)
    return [*parts.values(), *(Part(journal.without_rows(plan), shared, journal=journal) for journal in waiting)]


def abandon(part: Part) -> None:
    """Give up a run and, if it has changes, the earlier runs that it stands for."""
    part.abandon()
    if not (part.plan.merges and part.release):
        return
    for follower in part.followers:
        for due in follower.unmarked().values():
            if due.business_date == part.checked.record.business_date and due.release.version <= part.release.version:
                Part.of(part.plan, due.run_id, due.release, part.shared, business_date=due.business_date).abandon()


def request(plan: Plan, shared: Shared, release: Release, run: Slice, ports: Collection[str]) -> Part:
    """Make ports owed what a release holds for a slice, and all that was held back from them for it.

    A date with no value stands for every value that it has. The last one's run is returned.
    """
    own = plan.change.own(run)
    name = own if plan.product.period and plan.product.each else own.partition
    origins = [release] if own == WHOLE else sorted(release.origins([name]), key=lambda origin: origin.version)
    if not origins:
        raise MissingSourceError(f"{plan.title(run)} has not been published, so there is nothing to send.")
    parts = [_request(plan, shared, origin, own, ports) for origin in origins]
    return parts[-1]


def _request(plan: Plan, shared: Shared, origin: Release, own: Slice, ports: Collection[str]) -> Part:
    run_id, is_whole = origin.run_id, bool(plan.product.partition_by) and own == WHOLE
    if is_whole:
        # Such a table is made of many deliveries, so all of it goes as a new one.
        run_id += ".all"
        if appending := next((name for name in ports if plan.ports[name].repeats), None):
            raise DefinitionError(f"The port {appending} appends, so it cannot be sent a whole partitioned table.")
    for each in unfinished(plan, shared):
        held = [name for name in each.ports_that_are("held") if name in ports]
        if held and SliceSet([own]).covers(plan.change.own(each.checked.record.slice)):
            each.decide("requested", held)
    part = Part.of(plan, run_id, origin, shared)
    shared.turns.clear()
    lacking = [each.port for each in part.followers if each.port.name in ports and _needs_request(part, each)]
    if lacking:
        named, recorded = {port.name: port.fingerprint for port in lacking}, origin.record.business_date
        part.log.decide(Decision("requested", run_id, origin.version, named, recorded, is_whole))
    return part


def reset(plan: Plan, shared: Shared, ports: Collection[str]) -> Part:
    """Make ports owed the whole current release, in place of all that they have and were owed."""
    release = shared.log(plan).current_release()
    if release is None:
        raise MissingSourceError(f"{plan.id} has not been published, so there is nothing to send.")
    for port in (plan.ports[name] for name in ports):
        if port.mode != "replace" and not port.has("holding"):
            raise DefinitionError(f"The port {port.name} cannot give up its rows, so it cannot be reset.")
    run_id, day = new_run_id(), release.record.business_date
    named = {name: plan.ports[name].fingerprint for name in ports}
    shared.log(plan).decide(Decision("reset", run_id, release.version, named, day, is_whole=True))
    return Part.of(plan, run_id, release, shared)


def _needs_request(part: Part, follower: Follower) -> bool:
    """Return whether a port is to be sent a run that it may have already. One that repeats gets none twice."""
    port, run_id = follower.port, part.run_at(follower)
    assert part.release
    if run_id in follower.unmarked():
        return False
    if port.mode == "replace":
        return True
    if port.can_confirm:
        has_it = bool(port.holding(follower.context(), [run_id]).receipts)
    else:
        stored = Part.find(part.plan, run_id, part.shared)
        receipt = stored.receipts().get(port.name) if stored else None
        has_it = receipt is not None and receipt.finished
    if has_it:
        return port.can_confirm
    last = follower.due(follower.mark.witness) if follower.mark.witness else None
    if port.mode == "strict" and last and last.release.version > part.release.version:
        raise DefinitionError(
            f"The port {port.name} takes deliveries in order, and has a later one. Select the first port too."
        )
    return True


def as_it_was(plan: Plan) -> Iterator[Plan]:
    """Yield the plan with each later port first that is a lake, and was the first port of a run."""
    for lake in (port for port in plan.later_ports if port.is_lake):
        with contextlib.suppress(OSError, DataRaftError):
            if lake.release_log().ports():
                others = {name: replace(port, is_first=False) for name, port in plan.ports.items() if port is not lake}
                yield replace(plan, ports={lake.name: replace(lake, is_first=True), **others})
