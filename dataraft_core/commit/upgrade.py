"""Converting a journal whose run the lake has taken, as formats 1 and 2 kept one until its last port was written."""

import contextlib

from dataraft_core.commit.follower import Follower
from dataraft_core.commit.journal import Journal
from dataraft_core.commit.journaled.ledger import Ledger
from dataraft_core.commit.journals import Journals
from dataraft_core.definition.decision import Decision
from dataraft_core.definition.release import Release
from dataraft_core.plan.plan import Plan
from dataraft_core.plan.release_log import ReleaseLog
from dataraft_core.storage.workdir import SharedWorkdir

_WHOLE = ".all"
"""Ends the id of a run that sent a whole partitioned table on."""


def convert(plan: Plan, log: ReleaseLog, found: Journal) -> bool:
    """Close a journal if the log has its run, after noting there what its ports are still owed. Returns whether so."""
    release = log.release_of_run(found.run_id.removesuffix(_WHOLE)) or _release_named_by(found, log)
    if release is None or found.port_order[0] != plan.first_port.name:
        return False
    journals = Journals(found.workdir, plan.id)
    with contextlib.suppress(PermissionError), journals.locked(found.run_id):
        journal = journals.load(found.run_id)
        if journal and journal.retained and release.record.publishing and release.run_id == journal.run_id:
            journal.delete()
        elif journal and journal.retained:
            _hand_over(plan, log, journal, release)
        return True
    # Whoever may only read the lake sees the journal as it is.
    return False


def _release_named_by(journal: Journal, log: ReleaseLog) -> Release | None:
    """Return the release of a run that found no changes, and so made none of its own."""
    version = int((journal.release_id or "0").partition("-")[0])
    entry = log.entry(version) if 0 < version <= log.head else None
    return entry if isinstance(entry, Release) and entry.id == journal.release_id else None


def _hand_over(plan: Plan, log: ReleaseLog, journal: Journal, release: Release) -> None:
    day = journal.record.business_date
    for port in plan.later_ports:
        if not journal.owes(port.name):
            continue
        state = journal.ports[port.name]
        heads = Ledger(plan).heads(port, {None, day})
        if port.mode == "strict" and any(head.sequence > journal.sequence for head in heads.values()):
            state.supersede("the port has a later delivery")
            continue
        follower = Follower(plan, port, log)
        if follower.due(journal.run_id) is None:
            asked = ({port.name: port.fingerprint}, day, journal.run_id.endswith(_WHOLE))
            log.decide(Decision("held" if state.held else "requested", journal.run_id, release.version, *asked))
        follower.look(asking=False)
        if state.in_doubt and port.repeats and not port.can_confirm:
            follower.mark.intent = journal.run_id
        follower.mark.lacks[journal.run_id] = "" if state.held else state.message
        follower.save()
    plan.first_port.settle(plan.context(journal.run_id))
    journal.close(SharedWorkdir(log.private))
