"""Twins: a new run, and an unfinished one of the same delivery. Only one of them may append it to a port."""

from collections.abc import Iterable

from dataraft_core.commit.journal import Journal
from dataraft_core.commit.journals import Journals
from dataraft_core.commit.store import Store
from dataraft_core.errors import ConflictError


def find_twins(journals: Journals, new: Journal, rivals: Iterable[Journal]) -> list[str]:
    """Return the idle runs that a new one takes over. Raises `ConflictError` if it could repeat one's appends."""
    twins = []
    for other in rivals:
        if other.finished or other.record.digest != new.record.digest:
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


def appended_by_twin(store: Store, journal: Journal, port: str, is_new: bool) -> str | None:
    """Return the id of a twin that has sent the port this delivery meanwhile. Only under the port's lock."""
    twins = [store.home.load(run_id) for run_id in journal.twins]
    if not is_new:
        twins += [rival for rival in store.rivals(journal) if journal.run_id in rival.twins]
    for twin in twins:
        if twin and port in twin.ports and twin.ports[port].may_have_appended:
            return twin.run_id
    return None


def take_over(journal: Journal, twin: Journal) -> None:
    """Relieve a twin of the ports that the newer run now owes. Only once that run's first port has taken it."""
    for name, own in journal.ports.items():
        left_to_twin = own.repeats and own.status == "superseded"
        if twin.owes(name) and not twin.ports[name].may_have_appended and not left_to_twin:
            twin.ports[name].supersede(f"run {journal.run_id} took the delivery over")
