"""Sending a release on to later ports, by a journal that owes them its rows."""

from collections.abc import Collection
from dataclasses import replace
from datetime import date

from dataraft_core.commit.journal import Journal, PortState, read_sequence, recalled
from dataraft_core.commit.journaled.ledger import Ledger
from dataraft_core.commit.journaled.store import Store
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.release import Release
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import encoded
from dataraft_core.errors import DefinitionError, MissingSourceError
from dataraft_core.plan.describe import describe
from dataraft_core.plan.plan import Plan
from dataraft_core.prepare.checked import Checked
from dataraft_core.prepare.window import partitions_of


def forward(plan: Plan, current: Release, day: date | None, ports: Collection[str]) -> str:
    """Make later ports owed what a release holds for a date. Returns the run to resume."""
    release = current.origin(day) if plan.product.period and day else current
    if release is None:
        raise MissingSourceError(f"{plan.title(Slice(day))} has not been published, so there is nothing to send.")
    record = replace(release.record, contract=describe(plan.product.contract))
    checked = recalled(plan, release.run_id, record, release.published_at, None)
    store = Store(plan)
    store.move_home(release.run_id)
    with store.home.locked(release.run_id):
        rows = Delivery.of(release.delivery(checked.context.partitions))
        context = replace(checked.context, partitions=partitions_of(plan, record, rows))
        checked = replace(checked, context=context, delivery=rows)
        journal = _owing(checked, store, read_sequence(record.sequence), ports)
        with store.home.numbering():
            # The release may have been numbered elsewhere, while its target was a later port.
            if journal.sequence > store.home.last_number():
                store.home.set_last_number(journal.sequence)
            journal.save()
    return release.run_id


def _owing(checked: Checked, store: Store, sequence: int, ports: Collection[str]) -> Journal:
    """Return the run's journal, new or as it was left, with its rows retained and these ports owed."""
    plan, context = checked.plan, checked.context
    known, journal = store.find(context.run_id), Journal.new(checked, store.home.workdir)
    journal.sequence, states = sequence, {}
    if known:
        journal = replace(known, workdir=journal.workdir, port_order=journal.port_order, provenance=journal.provenance)
        states = known.ports
    if known and not known.retained:
        # What an abandoned run still owed stays given up, but for the ports that are asked for now.
        states = {name: state for name, state in states.items() if state.finished or name in ports}
    for port in (plan.ports[name] for name in ports):
        # Only a target that can neither answer nor take a write twice is left to the old receipt.
        if port.name not in states or port.can_confirm or not port.repeats:
            _refuse_out_of_order(plan, port.name, journal, context)
            states[port.name] = replace(
                PortState.new(port, context), attempted=True, in_doubt=port.repeats and not known
            )
    journal.ports = {name: states[name] for name in plan.ports if name in states}
    if not (known and known.retained):
        assert checked.delivery
        journal.retained = True
        journal.retain(encoded(checked.delivery, context.scratch), context.scratch)
    return journal


def _refuse_out_of_order(plan: Plan, name: str, journal: Journal, context: Context) -> None:
    port = plan.ports[name]
    head = Ledger(plan).heads(port, [None]).get(None)
    if port.mode == "strict" and head and head.sequence > journal.sequence and port.committed(context) is None:
        raise DefinitionError(
            f"The port {name} takes deliveries in order, and has a later one. Select the first port too."
        )
