"""What every run of a product must agree on: which delivery each port holds, and when each date first arrived.

It lives in the first port if that offers a folder, as a lake does, and otherwise in the workdir.
"""

import contextlib
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import date, datetime
from typing import Any

from dataraft_core.commit.journal import read_sequence
from dataraft_core.definition.dates import as_instant, file_name
from dataraft_core.definition.sla import SlaVerdict, Terms
from dataraft_core.delivery.digest import digest_of
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.place import Place
from dataraft_core.plan.plan import Plan
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import locked

FORMAT = 2
Slot = Any
"""What one delivery replaces in a port: a partition, a dated file's date, or None for the whole table."""


@dataclass(frozen=True)
class Head:
    """The last delivery that was sent to a slot."""

    sequence: int
    mark: str | None = None
    """The first port's `change_mark` just after the write."""


class Ledger:
    def __init__(self, plan: Plan) -> None:
        self._period = plan.product.dated_by
        if state := plan.first_port.state_folder():
            self._folder = state / "ledger"
        else:
            self._folder = _in_workdir(plan)

    def locked(self, port: Port) -> contextlib.AbstractContextManager[None]:
        """Hold a port's lock, so that reading its heads and writing it are one step."""
        return locked(self._of(port), "turn")

    def heads(self, port: Port, slots: Iterable[Slot]) -> dict[Slot, Head]:
        """Return the head of each of the slots that has one."""
        found = {}
        for slot in slots:
            stored = self._of(port).read_record(_head_file(slot), FORMAT)
            # Format 1 stored 0 for a slot whose only write had failed.
            if stored and stored["sequence"]:
                found[slot] = Head(read_sequence(stored["sequence"]), stored.get("mark"))
        return found

    def set_heads(self, port: Port, heads: Mapping[Slot, Head | None]) -> None:
        for slot, head in heads.items():
            if head:
                self._of(port).write_record(_head_file(slot), asdict(head), FORMAT)
            else:
                self._of(port).delete(_head_file(slot))

    def standing(self, port: Port, day: date, at: datetime | None = None) -> SlaVerdict:
        """Judge a business date at a port with an SLA, by the terms that held when it was first delivered."""
        assert port.sla
        stored = self._of(port).read_record(_first_file(day), FORMAT) or {}
        if "deadline" in stored:
            terms = Terms(datetime.fromisoformat(stored["deadline"]), stored["is_due"])
        else:
            terms = Terms.of(port.sla, day, self._period)
        return terms.judge(day, as_instant(stored.get("at")), at)

    def was_delivered(self, port: Port, day: date) -> bool:
        return self._of(port).file(_first_file(day)) is not None

    def note_delivery(self, port: Port, day: date, at: datetime) -> None:
        """Store when a business date first reached a port, with what its SLA asked of it."""
        stored = self._of(port).read_record(_first_file(day), FORMAT)
        if stored and datetime.fromisoformat(stored["at"]) <= at:
            return
        record: dict[str, Any] = {}
        if port.sla:
            terms = Terms.of(port.sla, day, self._period)
            record = {"deadline": terms.deadline.isoformat(), "is_due": terms.is_due}
        self._of(port).write_record(_first_file(day), record | (stored or {}) | {"at": at.isoformat()}, FORMAT)

    def _of(self, port: Port) -> Folder:
        return self._folder / ("primary" if port.is_first else f"port-{port.name}")


def _in_workdir(plan: Plan) -> Folder:
    place, ledgers = plan.first_port.place(plan.context()), plan.workdir.folder("ledger") / plan.id
    own = ledgers / place.key[:16]
    # Format 1 named the folder after the redacted address, which also lost all before an `@`.
    redacted = Place(place.shown and re.sub(r"://[^/].*@", "://", place.shown))
    if redacted != place and not own.exists() and (ledgers / redacted.key[:16]).exists():
        return ledgers / redacted.key[:16]
    return own


def _head_file(slot: Slot) -> str:
    return f"heads/{file_name(slot) if isinstance(slot, date) else digest_of(slot)[:32]}.json"


def _first_file(day: date) -> str:
    return f"first/{file_name(day)}.json"
