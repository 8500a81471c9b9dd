"""Taking a run up again from its journal, in any process and without reading a source, or giving it up."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import pyarrow as pa

from dataraft_core.commit.journal import Journal
from dataraft_core.commit.journals import Journals
from dataraft_core.commit.lifecycle import close
from dataraft_core.commit.store import Store
from dataraft_core.definition import sla
from dataraft_core.definition.product import safe_name
from dataraft_core.errors import DefinitionError, choices, refuse
from dataraft_core.plan.plan import Plan
from dataraft_core.prepare.checked import Checked


def journal_of(plan: Plan, run_id: str) -> Journal:
    """Return a run's journal, or raise `DefinitionError`."""
    store = Store(plan)
    if journal := store.find(safe_name(run_id)):
        return journal
    if store.is_shared:
        where = f"Neither the first port nor {plan.workdir.root.address} holds a"
        advice = "One that had lake= or to= needs product.replace(outputs=...), naming that place."
    else:
        where = f"{plan.workdir.root.address} holds no"
        advice = "Unless its first port is a lake, a run can be finished only with the workdir in which it began."
    raise DefinitionError(
        f"{where} publication {run_id!r} of {plan.id}. {advice} "
        "A run that was blocked, or that stopped before its first port, is simply run again."
    )


def without_rows(plan: Plan, journal: Journal) -> Checked:
    """Return what a run's gate found, as its journal has it."""
    record = journal.record
    context = plan.context(journal.run_id, record.business_date, scratch=plan.workdir.scratch())
    context = replace(context, provenance=journal.provenance)
    return Checked(plan, context, record, reject_file=journal.reject_file, started_at=journal.started)


def recall(plan: Plan, journal: Journal) -> Checked:
    """Return a run as it left the gate, with its rows if they are still kept. Only under the run's lock."""
    refuse(journal.changes(plan))
    checked = without_rows(plan, journal)
    delivery = journal.delivery(checked.context.scratch) if journal.retained else None
    partitions = journal.partitions
    if plan.product.period:
        partitions = [checked.context.business_date]
    elif delivery and partitions is not None:
        partitions = pa.array(partitions).cast(delivery.schema.field(checked.context.partition_by).type).to_pylist()
    context = replace(checked.context, partitions=None if partitions is None else tuple(partitions))
    deletes = journal.deletes(context.scratch) if journal.retained else None
    return replace(checked, context=context, delivery=delivery, deletes=deletes)


def reopen(plan: Plan, found: Journal, assume: Mapping[str, str]) -> Checked:
    """`recall` a run for its retry, after settling the ports whose outcome the user has looked up."""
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
        return recall(plan, journal)


def assumption_problems(journal: Journal, assume: Mapping[str, str]) -> Iterator[str]:
    doubtful = [name for name, state in journal.ports.items() if state.in_doubt]
    for name, outcome in assume.items():
        if name not in doubtful or outcome not in ("published", "failed"):
            yield f"assume takes 'published' or 'failed' for a port whose outcome is unknown: {choices(doubtful)}."


def abandon(plan: Plan, run_id: str) -> None:
    """Give up an unfinished run: its rows are deleted, and ports that have them keep them."""
    if not Store(plan).find(run_id) and is_unsettled(plan, run_id):
        # Its journal is in another workdir, or lost. Later runs need no longer wait for it.
        plan.first_port.settle(replace(plan.context(run_id), first_port=True, strict_ports_follow=True))
        return
    if bundle := journal_of(plan, run_id).record.notes.get("bundle"):
        raise DefinitionError(f"This is a part of run {bundle['run_id']} of the bundle {bundle['id']}. Abandon that.")
    with Journals(journal_of(plan, run_id).workdir, plan.id).locked(run_id):
        journal = journal_of(plan, run_id)
        if journal.retained:
            close(plan, journal)


def is_unsettled(plan: Plan, run_id: str) -> bool:
    """Return whether the first port's own log has the run as one that later runs wait for."""
    log = plan.first_port.delivery_log(plan.context(run_id)) if plan.ports else ()
    return any(entry.run_id == run_id and entry.unsettled for entry in log)
