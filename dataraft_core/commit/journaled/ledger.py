"""Which delivery each port holds, by the numbers that the journals give."""

import contextlib
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

from dataraft_core.commit.arrivals import port_folder
from dataraft_core.commit.journal import read_sequence
from dataraft_core.definition.dates import file_name
from dataraft_core.delivery.digest import digest_of
from dataraft_core.plan.adapter import Port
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
        self._plan = plan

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

    def _of(self, port: Port) -> Folder:
        return port_folder(self._plan, port)


def _head_file(slot: Slot) -> str:
    return f"heads/{file_name(slot) if isinstance(slot, date) else digest_of(slot)[:32]}.json"
