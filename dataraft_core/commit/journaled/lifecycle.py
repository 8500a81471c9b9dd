"""Opening a run's journal, for its first attempt or for a later one, and closing it."""

import contextlib
from collections.abc import Iterator

from dataraft_core.commit.journal import Journal
from dataraft_core.commit.journaled.store import Store
from dataraft_core.commit.journaled.twins import find_twins, take_over
from dataraft_core.commit.journals import Journals
from dataraft_core.errors import ConflictError, DataRaftError, PublishError
from dataraft_core.plan.plan import Plan
from dataraft_core.prepare.checked import Checked
from dataraft_core.storage.lock import LockedError

_TWIN_TIMEOUT = 60.0
"""Seconds to wait for a twin that someone began to retry in the same instant."""


@contextlib.contextmanager
def opened(store: Store, checked: Checked) -> Iterator[tuple[Journal, Exception | None]]:
    """Hold a run's lock. Yields its journal and, if that has to wait in the workdir, why it has to."""
    with contextlib.ExitStack() as stack:
        outage = None
        try:
            store.move_home(checked.context.run_id)
            journal = stack.enter_context(_locked(store, store.home, checked))
        except ConflictError:
            raise
        except (OSError, DataRaftError) as error:
            if not store.is_shared or not (checked.is_new or store.local.load(checked.context.run_id)):
                raise
            outage, journal = error, stack.enter_context(_locked(store, store.local, checked))
        yield journal, outage


def take_over_twins(store: Store, journal: Journal) -> None:
    """Relieve a run's twins of their ports, once its first port has taken it."""
    for run_id in journal.twins:
        with store.home.locked(run_id, _TWIN_TIMEOUT):
            twin = store.home.load(run_id)
            if twin and twin.retained:
                take_over(journal, twin)
                twin.save()
                if twin.finished:
                    close_if_possible(store.plan, twin)


def close(plan: Plan, journal: Journal) -> None:
    """End a run: targets let go of what they kept for it, and its rows are deleted."""
    context = plan.context(journal.run_id, journal.record.slice)
    for name, port in plan.ports.items():
        if name in journal.ports and journal.ports[name].attempted:
            port.settle(plan.at_port(context, port))
    journal.close()


def close_if_possible(plan: Plan, journal: Journal) -> None:
    """`close` a run that has nothing left to write. If that fails, the product's next run does it."""
    try:
        close(plan, journal)
    except (OSError, DataRaftError):
        with contextlib.suppress(OSError, DataRaftError):
            if journal.retained:
                journal.save()


@contextlib.contextmanager
def _locked(store: Store, journals: Journals, checked: Checked) -> Iterator[Journal]:
    run_id = checked.context.run_id
    with journals.locked(run_id):
        if checked.is_new:
            yield _begin(store, journals, checked)
            return
        # A run that ended in the workdir stays there.
        journal = journals.load(run_id) or store.local.load(run_id)
        if journal is None or not (journal.finished or journal.retained):
            raise PublishError("the run was abandoned or blocked, and its rows are gone. Run the product again.")
        yield journal


def _begin(store: Store, journals: Journals, checked: Checked) -> Journal:
    """Retain a new run's rows, and give it its number, unless it would repeat what an unfinished run has appended."""
    assert checked.delivery
    journal = Journal.new(checked, journals.workdir)
    journal.retain(checked.delivery, checked.context.scratch)
    with journals.numbering():
        rivals = store.rivals(journal)
        journal.twins = find_twins(journals, journal, rivals)
        journals.number_last(journal)
        journal.save()
    for rival in rivals:
        if rival.finished and journals is store.home:
            with contextlib.suppress(LockedError), journals.locked(rival.run_id, timeout=0):
                if (current := journals.load(rival.run_id)) and current.finished and current.retained:
                    close_if_possible(store.plan, current)
    return journal
