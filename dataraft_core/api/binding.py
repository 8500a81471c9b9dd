"""Binding a reader, such as an orchestrator's run, to the release that was current when it first asked."""

import contextlib

from dataraft_core.commit.journaled.store import Store
from dataraft_core.definition.release import Release
from dataraft_core.plan.plan import Plan
from dataraft_core.plan.releases import CurrentReleases
from dataraft_core.storage.lock import locked
from dataraft_core.storage.workdir import SharedWorkdir, Workdir

_FORMAT = 1


def bound_release(plan: Plan, reader: str) -> Release:
    """Return the reader's release of a product. The members of a bundle are bound as one."""
    port, store = plan.first_port, Store(plan)
    if bundle := CurrentReleases().bundle_of(port):
        home = SharedWorkdir(port.bundle_home(bundle.bundle).log.folder)
        bound = port.bundle_release(bundle.bundle, _bound(home, store.local.workdir, bundle.bundle, reader, bundle.id))
        if plan.id in bound:
            return bound[plan.id]
    current = port.release()
    release_id = _bound(store.home.workdir, store.local.workdir, plan.id, reader, current.id)
    return current if release_id == current.id else port.release(release_id)


def _bound(home: Workdir, local: Workdir, subject: str, reader: str, current: str) -> str:
    """Return the id to which the reader is bound. Whoever may only read the lake keeps it in the workdir."""
    if not (local.folder("bindings") / subject).file(f"{reader}.json"):
        with contextlib.suppress(OSError):
            return _bind(home, subject, reader, current)
    return _bind(local, subject, reader, current)


def _bind(workdir: Workdir, subject: str, reader: str, current: str) -> str:
    folder = workdir.prepared("bindings") / subject
    with locked(folder, "binding"):
        if bound := folder.read_record(f"{reader}.json", _FORMAT):
            return bound["release"]
        folder.write_record(f"{reader}.json", {"release": current}, _FORMAT)
    return current
