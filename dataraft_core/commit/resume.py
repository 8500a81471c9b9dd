"""Taking a run up again from its journal, in any process and without reading a source, or giving it up."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import date

import pyarrow as pa

from dataraft_core.commit.journal import Journal, read_sequence
from dataraft_core.commit.journals import Journals
from dataraft_core.commit.ledger import Ledger
from dataraft_core.commit.lifecycle import close, new_journal, new_state
from dataraft_core.commit.store import Store
from dataraft_core.definition import sla
from dataraft_core.definition.product import safe_name
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import encoded
from dataraft_core.errors import DefinitionError, MissingSourceError, choices, member_alone, refuse
from dataraft_core.plan.describe import describe
from dataraft_core.plan.plan import Plan
from dataraft_core.prepare.checked import Checked, partitions_of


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


def forward(plan: Plan, release: Release, day: date | None, ports: Collection[str]) -> tuple[str, Release]:
    """Make later ports owed what a release holds for a date. Returns the run to resume, and its release."""
    product, store = plan.product, Store(plan)
    if bundle := plan.first_port.bundle_id():
        raise DefinitionError(member_alone(plan.id, bundle))
    partitions = [day] if product.period and day else None
    origin = release.origin(day) if partitions else release
    if origin is None:
        raise MissingSourceError(f"{plan.title(day)} has not been published, so there is nothing to send.")
    # A table that is partitioned by a column is made of many deliveries, so all of it goes as a new one.
    whole = bool(product.partition_by) and not partitions
    run_id = f"{origin.run_id}.all" if whole else origin.run_id
    record = replace(Record.of(origin.provenance), contract=describe(product.contract))
    record = replace(record, notes={name: note for name, note in record.notes.items() if name != "bundle"})
    rows = Delivery.of(release.delivery(partitions))
    if product.changes:
        # Its later ports are written from the lake, so no row need be retained.
        rows, record = (
            Delivery(rows.schema, ()),
            replace(record, notes={"merge": product.changes.describe(), **record.notes}),
        )
    context = plan.context(run_id, record.business_date, scratch=plan.workdir.scratch())
    context = replace(context, partitions=partitions_of(plan, context, rows))

    store.move_home(run_id)
    with store.home.locked(run_id):
        known = store.find(run_id)
        journal = new_journal(Checked(plan, context, record), store.home)
        journal.sequence, states = read_sequence(origin.provenance["sequence"]), {}
        if known:
            journal = replace(known, workdir=journal.workdir, port_order=journal.port_order)
            journal.provenance["contract"], states = record.contract, known.ports
        if known and not known.retained:
            # What an abandoned run still owed stays given up, but for the ports that are asked for now.
            states = {name: state for name, state in states.items() if state.finished or name in ports}
        for port in (plan.ports[name] for name in ports):
            if whole and port.repeats:
                raise DefinitionError(f"The port {port.name} appends, so it cannot be sent a whole partitioned table.")
            # Only a target that can neither answer nor take a write twice is left to the old receipt.
            if port.name not in states or port.can_confirm or not port.repeats:
                _refuse_out_of_order(plan, port.name, journal, context)
                states[port.name] = replace(
                    new_state(port, context), attempted=True, in_doubt=port.repeats and not known
                )
        journal.ports = {name: states[name] for name in plan.ports if name in states}
        if not (known and known.retained):
            journal.retained = True
            journal.retain(encoded(rows, context.scratch))
        with store.home.numbering():
            # The release may have been numbered elsewhere, while its lake was a later port.
            if journal.sequence > store.home.last_number():
                store.home.set_last_number(journal.sequence)
            journal.save()
    return run_id, origin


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


def _refuse_out_of_order(plan: Plan, name: str, journal: Journal, context: Context) -> None:
    port = plan.ports[name]
    head = Ledger(plan).heads(port, [None]).get(None)
    if port.mode == "strict" and head and head.sequence > journal.sequence and port.committed(context) is None:
        raise DefinitionError(
            f"The port {name} takes deliveries in order, and has a later one. Select the first port too."
        )
