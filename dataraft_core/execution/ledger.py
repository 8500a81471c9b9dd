"""What every run of a product must agree on: which delivery each port holds, and when each date first arrived.

It lives beside the primary port if that offers a place, as a lake does, and otherwise in the workdir.
"""

import contextlib
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context
from dataraft_core.delivery.digest import digest_of
from dataraft_core.execution.describe import address_of
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.lock import locked
from dataraft_core.storage.workdir import Workdir

FORMAT = 1


class Ledger:
    def __init__(self, product: Product, workdir: Workdir, writing: bool = False) -> None:
        self._primary = next(iter(product.outputs))
        if hasattr(product.primary, "ledger_folder"):
            self._folder: Folder = product.primary.ledger_folder(product.id)
        else:
            place = digest_of(address_of(product.primary, Context("", product.id)))[:16]
            self._folder = (workdir.prepared if writing else workdir.folder)("ledger") / product.id / place

    def turn(self, port: str) -> contextlib.AbstractContextManager[None]:
        """Writers to one port take turns, so that reading its heads and writing it are one step."""
        return locked(self._of(port), "turn")

    def heads(self, port: str, slots: Sequence[Any]) -> dict[Any, int]:
        """The sequence number of the last delivery that was sent to each slot: a partition, or None for the table."""
        records = {slot: self._of(port).read_record(_head(slot), FORMAT) for slot in slots}
        return {slot: record["sequence"] if record else 0 for slot, record in records.items()}

    def set_heads(self, port: str, heads: dict[Any, int]) -> None:
        for slot, sequence in heads.items():
            self._of(port).write_record(_head(slot), {"sequence": sequence}, FORMAT)

    def first_delivery(self, port: str, day: date) -> datetime | None:
        record = self._of(port).read_record(f"first/{day}.json", FORMAT)
        return datetime.fromisoformat(record["at"]) if record else None

    def note_delivery(self, port: str, day: date, at: datetime) -> None:
        first = self.first_delivery(port, day)
        if first is None or at < first:
            self._of(port).write_record(f"first/{day}.json", {"at": at.isoformat()}, FORMAT)

    def _of(self, port: str) -> Folder:
        return self._folder / ("primary" if port == self._primary else f"port-{port}")


def _head(slot: Any) -> str:
    return f"heads/{slot if isinstance(slot, date) else digest_of(slot)[:32]}.json"
