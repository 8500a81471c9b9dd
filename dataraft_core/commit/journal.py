"""A run's journal: its checked rows, and each port's intent and receipt.

unfinished/<product>/<run id>/run.json, 0.parquet, ...   until every port has the delivery
finished/<product>/<run id>.json                         afterwards
"""

import functools
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import datetime
from typing import Any, Literal

import pyarrow as pa

from dataraft_core.definition.period import partitioning
from dataraft_core.definition.record import Record
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.errors import DataRaftError, choices
from dataraft_core.plan.describe import describe
from dataraft_core.plan.place import Place
from dataraft_core.plan.plan import Plan
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.scratch import Scratch
from dataraft_core.storage.workdir import Workdir

FORMAT = 2
_DELETES = "deletes.parquet"
PortStatus = Literal["pending", "published", "failed", "unknown", "superseded"]


def read_sequence(stored: int) -> int:
    """Format 1 numbered deliveries by the clock, in nanoseconds. They keep their order, before all counted ones."""
    return stored - 2**63 if stored > 10**15 else stored


@dataclass
class PortState:
    address: str | None
    """Redacted, for people."""
    repeats: bool
    """Writing the delivery a second time would add its rows again."""
    place: str = ""
    """The key of the port's `Place`."""
    status: PortStatus = "pending"
    held: bool = False
    """It is pending on purpose."""
    attempted: bool = False
    in_doubt: bool = False
    """A write began, and its outcome was never recorded."""
    committed_at: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    message: str = ""

    def __post_init__(self) -> None:
        self.place = self.place or Place(self.address).key

    @property
    def finished(self) -> bool:
        return self.status in ("published", "superseded")

    @property
    def may_have_appended(self) -> bool:
        return self.repeats and (self.in_doubt or self.status == "published")

    def supersede(self, why: str) -> None:
        self.status, self.in_doubt, self.message = "superseded", False, why


@dataclass
class Journal:
    """Only whoever holds the run's lock may change it."""

    workdir: Workdir
    """Where it is stored: the user's workdir, or a lake's."""
    product: str
    run_id: str
    started_at: str
    port_order: list[str]
    ports: dict[str, PortState]
    """The ports that take part in this run."""
    partitions: list[Any] | None
    provenance: dict[str, Any]
    reject_file: str | None = None
    files: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each retained file."""
    sequence: int = 0
    """The delivery's place in the order of the first port."""
    may_be_stale: bool = False
    """The lake was down when the run began, and has taken a delivery from elsewhere that seems to be newer."""
    log_position: int | None = None
    """Where the first port's own log ended when a write to it failed."""
    twins: list[str] = field(default_factory=list)
    """The unfinished runs of the same delivery, which this one takes over."""
    retained: bool = True
    """Whether its rows are still kept, which they are until it is closed."""

    @classmethod
    def of(cls, workdir: Workdir, stored: dict[str, Any], retained: bool = True) -> "Journal":
        ports = {name: PortState(**state) for name, state in stored["ports"].items()}
        del stored["format"]
        return cls(
            workdir, **stored | {"ports": ports, "sequence": read_sequence(stored["sequence"])}, retained=retained
        )

    @functools.cached_property
    def record(self) -> Record:
        return Record.of(self.provenance)

    @property
    def started(self) -> datetime:
        return datetime.fromisoformat(self.started_at)

    @property
    def folder(self) -> Folder:
        return self.workdir.folder("unfinished") / self.product / self.run_id

    @property
    def finished(self) -> bool:
        return all(state.finished for state in self.ports.values())

    @property
    def is_format_1(self) -> bool:
        return self.sequence < 0

    @property
    def may_have_written(self) -> bool:
        return any(state.in_doubt or state.status == "published" for state in self.ports.values())

    @property
    def first_state(self) -> PortState | None:
        """None if the run only sends a release on to later ports."""
        return self.ports.get(self.port_order[0])

    @property
    def release_id(self) -> str | None:
        return self.first_state.details.get("release") if self.first_state else None

    def changes(self, plan: Plan) -> Iterator[str]:
        """Yield each way in which the product has changed, so that the run cannot be finished with it."""
        since = f"of {plan.id} has changed since run {self.run_id}. Restore it, or run again."
        checked, now = self.record.contract or {}, describe(plan.product.contract) or {}
        if any(checked.get(part) != now.get(part) for part in ("fingerprint", "version")):
            yield f"The contract {since}"
        if list(plan.ports) != self.port_order:
            yield f"The run has the ports {choices(self.port_order)}, in that order, not {choices(plan.ports)}."
        if partitioning(self.record.partition_by) != partitioning(describe(plan.product.partition_by)):
            yield f"The partitioning {since}"
        changes = plan.product.changes
        if self.record.notes.get("merge", {}).get("order_by") != (changes and changes.order_by):
            yield f"The option changes= {since}"

    def note_record(self, record: Record) -> None:
        """Go on with the record of changes that were compared again."""
        self.provenance, self.record = record.provenance(), record

    def is_twin_of(self, older: "Journal") -> bool:
        """Return whether this run has the same delivery as an older one, with every partition of that."""
        covers = set(map(str, older.partitions or ())) <= set(map(str, self.partitions or ()))
        return covers and not older.finished and older.record.digest == self.record.digest

    def owes(self, port: str) -> bool:
        return port in self.ports and not self.ports[port].finished

    def retain(self, delivery: Delivery, deletes: Blob | None = None) -> None:
        """Store the checked rows. The run can be resumed once it has been saved as well."""
        blobs = {f"{number}.parquet": blob for number, blob in enumerate(delivery.files)}
        if deletes:
            blobs[_DELETES] = deletes

        def store(name: str) -> tuple[str, str]:
            blobs[name].store(self.folder, name)
            return name, blobs[name].sha256

        self.files = dict(in_parallel(store, blobs))

    def as_retained(self, delivery: Delivery) -> Delivery:
        """Return the delivery with files that know of their retained copies, which a lake can link."""
        copies = {sha256: (self.folder, name) for name, sha256 in self.files.items()}
        files = (blob.hashed_elsewhere(blob.sha256, also_at=copies.get(blob.sha256)) for blob in delivery.files)
        return replace(delivery, files=tuple(files))

    def delivery(self, scratch: Scratch) -> Delivery:
        """Return the retained rows, held so that they outlast the journal."""
        return read_parquet(self._held(name, scratch) for name in self.files if name != _DELETES)

    def deletes(self, scratch: Scratch) -> pa.Table | None:
        """Return the retained deletes of a product with changes, if it has any."""
        return read_parquet([self._held(_DELETES, scratch)]).collect() if _DELETES in self.files else None

    def save(self) -> None:
        self.folder.write_record("run.json", self._stored(), FORMAT)

    def close(self) -> None:
        """Keep the receipts, and delete the rows."""
        (self.workdir.prepared("finished") / self.product).write_record(f"{self.run_id}.json", self._stored(), FORMAT)
        self.delete()

    def delete(self) -> None:
        self.retained = False
        for name in ("run.json", *self.files):
            self.folder.delete(name)

    def _held(self, name: str, scratch: Scratch) -> Blob:
        folder, copy = scratch.new_file(".parquet")
        folder.adopt(copy, self.folder, name)
        # A run with no port that publishes files retains them as their sender wrote them, and so did version 0.3.0.
        blob = Blob(self.folder.uri(name), (folder, copy), scratch, is_senders=True)
        if blob.sha256 != self.files[name]:
            raise DataRaftError(f"{blob.label} is not what passed the gate. Abandon the run, and run again.")
        return blob

    def _stored(self) -> dict[str, Any]:
        stored = {
            each.name: getattr(self, each.name) for each in fields(self) if each.name not in ("workdir", "retained")
        }
        return stored | {"ports": {name: asdict(state) for name, state in self.ports.items()}}
