"""Finishing the erasures that a kill, or a port that was out of reach, has left open."""

from collections.abc import Iterator

from dataraft_core.api.erased_ports import ErasedPort
from dataraft_core.commit.shared import Shared
from dataraft_core.definition.decision import Decision
from dataraft_core.definition.release import Release
from dataraft_core.errors import DataRaftError, explain
from dataraft_core.lake import erasing, erasures
from dataraft_core.lake.erasures import Hashes
from dataraft_core.lake.release import LakeRelease
from dataraft_core.lake.table import Table
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.plan import Plan


def finish_in_lake(plan: Plan) -> None:
    """Write the lake's files again, and make the ports that cannot delete rows owed the slices that lost any."""
    if not plan.follows_log:
        return
    table = plan.first_port.raw.table(plan.id)
    for id in erasures.unfinished_in(table.snapshot().index):
        erasing.finish(table, id)
    for id in erasures.begun_in(table.snapshot().index):
        resent = Hashes(table.private).notes(id)["resent"]
        for port in (port for port in plan.later_ports if port.name in resent):
            _request_again(plan, table, port, id)


def finish_at_ports(plan: Plan) -> Iterator[str]:
    """Delete the rows in each port that is owed that. Yields a sentence for each port where it fails."""
    if not plan.follows_log:
        return
    table = plan.first_port.raw.table(plan.id)
    for port in plan.later_ports if erasures.LAST in table.snapshot().index else ():
        erased = ErasedPort(plan, port)
        try:
            for id in erased.owed(table.snapshot().index):
                erased.delete(id, Hashes(table.private).matcher(id))
        except (OSError, DataRaftError) as error:
            yield f"The port {port.name} of {plan.id} has not had an erasure: {explain(error).splitlines()[0]}"


def _request_again(plan: Plan, table: Table, port: Port, id: str) -> None:
    """Each request has a run of its own, by which a database shows whether it was restored from before it."""
    log, done = Shared().log(plan), erasures.done_at(table.snapshot().index, id)
    versions = {each.first for each in table.removals() if each.version == done}
    if plan.merges or not (plan.product.partition_by or port.dated):
        record = table.latest_record(done or 0)
        releases = [LakeRelease.of(table, record)] if record else []
        origins: list[Release] = [release for release in releases if release.amended >= (done or 0)]
    else:
        origins = [entry for entry in map(log.entry, sorted(versions)) if isinstance(entry, Release)]
    for origin in origins:
        run_id, asked = f"{id}.{origin.version}", origin.record.publishing
        was_sent = plan.merges or not asked or (port.name in asked.ports and port.name not in asked.held)
        is_taken_away = port.is_gone(plan.context(run=origin.record.slice))
        if was_sent and not is_taken_away and log.position(port.name, run_id) is None:
            named, day = {port.name: port.fingerprint}, origin.record.business_date
            log.decide(
                Decision("reset" if plan.merges else "requested", run_id, origin.version, named, day, plan.merges)
            )
