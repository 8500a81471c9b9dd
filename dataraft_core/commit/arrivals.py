"""When each business date, of each value, first reached each port, and how that stands against the port's SLA."""

import contextlib
import re
from dataclasses import replace
from datetime import datetime
from typing import Any

from dataraft_core.commit.receipts import Receipt
from dataraft_core.definition.dates import as_instant
from dataraft_core.definition.sla import SlaVerdict, Terms
from dataraft_core.definition.slice import Slice
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.place import Place
from dataraft_core.plan.plan import Plan
from dataraft_core.plan.release_log import ReleaseLog
from dataraft_core.storage.folder import Folder

FORMAT = 2


class Arrivals:
    """A lake that is the first port has its own in its log. All others are stored with what the SLA asked then."""

    def __init__(self, plan: Plan, log: ReleaseLog | None = None) -> None:
        self._plan = plan
        self._log = log or (plan.first_port.release_log() if plan.follows_log else None)

    def standing(self, port: Port, run: Slice, at: datetime | None = None) -> SlaVerdict:
        """Judge a business date at a port with an SLA, by the terms that held when it was first delivered."""
        first = self._first(port, run) or {}
        terms = Terms.restore(first if "deadline" in first else self.terms(port, run))
        assert run.period
        return replace(terms.judge(run.period, as_instant(first.get("at")), at), partition=run.value)

    def was_delivered(self, port: Port, run: Slice) -> bool:
        return self._first(port, run) is not None

    def judged(self, receipt: Receipt, run: Slice) -> Receipt:
        """Return a receipt with the standing of its business date."""
        port, standing = self._plan.ports[receipt.port], None
        if not (port.sla and run.period):
            return receipt
        with contextlib.suppress(OSError):
            standing = self.standing(port, run)
        if not (standing and standing.delivered_at):
            standing = Terms.restore(self.terms(port, run)).judge(run.period, receipt.committed_at)
            standing = replace(standing, partition=run.value)
        return replace(receipt, sla=standing)

    def terms(self, port: Port, run: Slice) -> dict[str, Any]:
        """Return what a port's SLA asks of a business date now, as it is stored."""
        sla = self._plan.sla_of(port, run.value)
        return Terms.of(sla, run.period, self._plan.product.dated_by).describe() if sla and run.period else {}

    def note(self, port: Port, run: Slice, at: datetime) -> None:
        """Store when a business date reached a port, unless it had before."""
        folder, arrival = port_folder(self._plan, port), self.terms(port, run) | {"at": at.isoformat()}
        if not folder.create_record(_name(run), arrival, FORMAT):
            stored = folder.read_record(_name(run), FORMAT) or {}
            if datetime.fromisoformat(stored["at"]) > at:
                folder.write_record(_name(run), arrival | stored | {"at": at.isoformat()}, FORMAT)

    def _first(self, port: Port, run: Slice) -> dict[str, Any] | None:
        if stored := port_folder(self._plan, port).read_record(_name(run), FORMAT):
            return stored
        release = self._log.first_release_for(run) if self._log and port.is_first else None
        if not (release and release.record.publishing):
            return None
        return {**release.record.publishing.terms, "at": release.published_at.isoformat()}


def port_folder(plan: Plan, port: Port) -> Folder:
    """Return where a port's state is: in the first port if that offers a folder, and otherwise in the workdir."""
    state = plan.first_port.state_folder()
    ledger = state / "ledger" if state else _in_workdir(plan)
    return ledger / ("primary" if port.is_first else f"port-{port.name}")


def _in_workdir(plan: Plan) -> Folder:
    place, ledgers = plan.first_port.place(plan.context()), plan.workdir.folder("ledger") / plan.id
    own = ledgers / place.key[:16]
    # Format 1 named the folder after the redacted address, which also lost all before an `@`.
    redacted = Place(place.shown and re.sub(r"://[^/].*@", "://", place.shown))
    if redacted != place and not own.exists() and (ledgers / redacted.key[:16]).exists():
        return ledgers / redacted.key[:16]
    return own


def _name(run: Slice) -> str:
    return f"first/{run.file_name}.json"
