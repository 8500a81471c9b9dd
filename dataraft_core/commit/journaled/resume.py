"""Taking a run up again from its journal, in any process and without reading a source, or giving it up."""

from collections.abc import Mapping
from dataclasses import replace

from dataraft_core.commit.journal import Journal
from dataraft_core.commit.journaled.lifecycle import close
from dataraft_core.commit.journaled.store import Store
from dataraft_core.commit.journals import Journals, no_such_run
from dataraft_core.definition import sla
from dataraft_core.definition.product import safe_name
from dataraft_core.plan.plan import Plan
from dataraft_core.prepare.checked import Checked


def journal_of(plan: Plan, run_id: str) -> Journal:
    """Return a run's journal, or raise `DefinitionError`."""
    if journal := Store(plan).find(safe_name(run_id)):
        return journal
    raise no_such_run(plan, run_id)


def reopen(plan: Plan, found: Journal, assume: Mapping[str, str]) -> Checked:
    """Recall a run for its retry, after settling the ports whose outcome the user has looked up."""
    journals = Journals(found.workdir, plan.id)
    with journals.locked(found.run_id):
        journal = journal_of(plan, found.run_id)
        for name, outcome in assume.items():
            if journal.ports[name].in_doubt:
                state = journal.ports[name]
                state.in_doubt, state.status = False, "failed"
                if outcome == "published":
                    state.status, state.committed_at = "published", sla.now().isoformat()
                journal.save()
        return journal.recall(plan)


def abandon(plan: Plan, run_id: str) -> None:
    """Give up an unfinished run: its rows are deleted, and ports that have them keep them."""
    if not Store(plan).find(run_id) and is_unsettled(plan, run_id):
        # Its journal is in another workdir, or lost. Later runs need no longer wait for it.
        plan.first_port.settle(replace(plan.context(run_id), first_port=True, strict_ports_follow=True))
        return
    with Journals(journal_of(plan, run_id).workdir, plan.id).locked(run_id):
        journal = journal_of(plan, run_id)
        if journal.retained:
            close(plan, journal)


def is_unsettled(plan: Plan, run_id: str) -> bool:
    """Return whether the first port's own log has the run as one that later runs wait for."""
    log = plan.first_port.delivery_log(plan.context(run_id)) if plan.ports else ()
    return any(entry.run_id == run_id and entry.unsettled for entry in log)
