"""Sending a release on to later ports, by a journal that owes them its rows."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date

from dataraft_core.commit.journal import Journal, read_sequence
from dataraft_core.commit.ledger import Ledger
from dataraft_core.commit.lifecycle import new_journal, new_state
from dataraft_core.commit.store import Store
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import Record
from dataraft_core.definition.release import Release
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import encoded
from dataraft_core.errors import DefinitionError, MissingSourceError, member_alone
from dataraft_core.plan.describe import describe
from dataraft_core.plan.plan import Plan
from dataraft_core.prepare.checked import Checked, partitions_of


def forward(plan: Plan, release: Release, day: date | None, ports: Collection[str]) -> tuple[str, Release]:
    """Make later ports owed what a release holds for a date. Returns the run to resume, and its release."""
    if bundle := plan.first_port.bundle_id():
        raise DefinitionError(member_alone(plan.id, bundle))
    partitions = [day] if plan.product.period and day else None
    origin = release.origin(day) if partitions else release
    if origin is None:
        raise MissingSourceError(f"{plan.title(day)} has not been published, so there is nothing to send.")
    run_id = origin.run_id
    if plan.product.partition_by and not partitions:
        # Such a table is made of many deliveries, so all of it goes as a new one.
        run_id += ".all"
        if appending := next((name for name in ports if plan.ports[name].repeats), None):
            raise DefinitionError(f"The port {appending} appends, so it cannot be sent a whole partitioned table.")
    checked = _as_checked(plan, run_id, origin, Delivery.of(release.delivery(partitions)))

    store = Store(plan)
    store.move_home(run_id)
    with store.home.locked(run_id):
        journal = _owing(checked, store, read_sequence(origin.provenance["sequence"]), ports)
        with store.home.numbering():
            # The release may have been numbered elsewhere, while its lake was a later port.
            if journal.sequence > store.home.last_number():
                store.home.set_last_number(journal.sequence)
            journal.save()
    return run_id, origin


def _as_checked(plan: Plan, run_id: str, origin: Release, rows: Delivery) -> Checked:
    """Return released rows as if they had just left the gate."""
    product, record = plan.product, Record.of(origin.provenance)
    notes = {name: note for name, note in record.notes.items() if name != "bundle"}
    if product.changes:
        # Its later ports are written from the lake, so no row need be retained.
        rows, notes = Delivery(rows.schema, ()), {"merge": product.changes.describe(), **notes}
    record = replace(record, contract=describe(product.contract), notes=notes)
    context = plan.context(run_id, record.business_date, scratch=plan.workdir.scratch())
    context = replace(context, partitions=partitions_of(plan, context, rows))
    return Checked(plan, context, record, delivery=rows)


def _owing(checked: Checked, store: Store, sequence: int, ports: Collection[str]) -> Journal:
    """Return the run's journal, new or as it was left, with its rows retained and these ports owed."""
    plan, context = checked.plan, checked.context
    known, journal = store.find(context.run_id), new_journal(checked, store.home)
    journal.sequence, states = sequence, {}
    if known:
        journal = replace(known, workdir=journal.workdir, port_order=journal.port_order)
        journal.provenance["contract"], states = checked.record.contract, known.ports
    if known and not known.retained:
        # What an abandoned run still owed stays given up, but for the ports that are asked for now.
        states = {name: state for name, state in states.items() if state.finished or name in ports}
    for port in (plan.ports[name] for name in ports):
        # Only a target that can neither answer nor take a write twice is left to the old receipt.
        if port.name not in states or port.can_confirm or not port.repeats:
            _refuse_out_of_order(plan, port.name, journal, context)
            states[port.name] = replace(new_state(port, context), attempted=True, in_doubt=port.repeats and not known)
    journal.ports = {name: states[name] for name in plan.ports if name in states}
    if not (known and known.retained):
        assert checked.delivery
        journal.retained = True
        journal.retain(encoded(checked.delivery, context.scratch))
    return journal


def _refuse_out_of_order(plan: Plan, name: str, journal: Journal, context: Context) -> None:
    port = plan.ports[name]
    head = Ledger(plan).heads(port, [None]).get(None)
    if port.mode == "strict" and head and head.sequence > journal.sequence and port.committed(context) is None:
        raise DefinitionError(
            f"The port {name} takes deliveries in order, and has a later one. Select the first port too."
        )
