"""Twins: a run, and an older one of the same delivery that was unfinished when it began. Only one may append it."""

from collections.abc import Iterable

from dataraft_core.commit.journal import Journal
from dataraft_core.commit.journaled.order import Order
from dataraft_core.commit.journals import Journals
from dataraft_core.errors import ConflictError
from dataraft_core.plan.adapter import Port


def find_twins(journals: Journals, new: Journal, rivals: Iterable[Journal]) -> list[str]:
    """Return the idle runs that a new one takes over. Raises `ConflictError` if it could repeat one's appends."""
    twins = []
    for other in rivals:
        if not new.is_twin_of(other):
            continue
        busy = journals.is_busy(other.run_id)
        for name, state in other.ports.items():
            if name in new.ports and (state.may_have_appended or (busy and state.repeats)):
                raise ConflictError(
                    f"run {other.run_id} of the same delivery is unfinished, and running again could append it to "
                    f"{name} twice. Call retry_ports(product, {other.run_id!r}), or run: dataraft retry {other.run_id}"
                )
        if not busy:
            twins.append(other.run_id)
    return twins


def appended_by_twin(order: Order, port: Port, is_new: bool) -> str | None:
    """Return the id of a twin that has sent the port this delivery meanwhile. Only under the port's lock."""
    journal, head = order.journal, order.ledger.heads(port, [None]).get(None)
    twins = [twin for twin in map(order.store.home.load, journal.twins) if twin]
    if port.mode == "strict" and head:
        # With another delivery in between, this one is no repetition.
        twins = [twin for twin in twins if twin.sequence >= head.sequence]
    if not is_new:
        twins += newer_twins(order)
    for twin in twins:
        state = twin.ports.get(port.name)
        if state and state.in_doubt:
            raise ConflictError(f"run {twin.run_id} of the same delivery was cut off there. Retry that one first.")
        if state and state.status == "published":
            return twin.run_id
    return None


def newer_twins(order: Order) -> list[Journal]:
    """Return the unfinished runs that take this one over."""
    return [rival for rival in order.store.rivals(order.journal) if order.journal.run_id in rival.twins]


def take_over(journal: Journal, twin: Journal) -> None:
    """Relieve a twin of the ports that the newer run now owes. Only once that run's first port has taken it."""
    for name, own in journal.ports.items():
        left_to_twin = own.repeats and own.status == "superseded"
        if twin.owes(name) and not twin.ports[name].may_have_appended and not left_to_twin:
            twin.ports[name].supersede(f"run {journal.run_id} took the delivery over")
