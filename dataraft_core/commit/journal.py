"""A run's journal: its checked rows, and each port's intent and receipt.

If the first port is a lake, only a run that the lake has not taken has one.

unfinished/<product>/<run id>/run.json, 0.parquet, ...   until every port has the delivery
finished/<product>/<run id>.json                         afterwards
"""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from dataraft_core.commit.receipts import PortStatus, Receipt
from dataraft_core.definition.dates import as_instant
from dataraft_core.definition.period import partitioning
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import Record
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import write_blob
from dataraft_core.delivery.parallel import in_parallel
from dataraft_core.delivery.parquet import read_parquet
from dataraft_core.errors import DataRaftError, choices, refuse
from dataraft_core.plan.adapter import Port
from dataraft_core.plan.describe import describe, describe_partitioning
from dataraft_core.plan.place import Place
from dataraft_core.plan.plan import Plan, ports_key
from dataraft_core.prepare.checked import Checked
from dataraft_core.prepare.window import partitions_of
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.scratch import Scratch
from dataraft_core.storage.workdir import Workdir

FORMAT = 3
_DELETES, _WAITING = "deletes.parquet", "waiting.parquet"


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

    @classmethod
    def new(cls, port: Port, context: Context) -> "PortState":
        place = port.place(context)
        return cls(place.shown, port.repeats, place.key)

    def __post_init__(self) -> None:
        self.place = self.place or Place(self.address).key

    @property
    def finished(self) -> bool:
        return self.status in ("published", "superseded")

    @property
    def may_have_appended(self) -> bool:
        return self.repeats and (self.in_doubt or self.status == "published")

    def receipt(self, port: str) -> Receipt:
        return Receipt(port, self.status, as_instant(self.committed_at), None, self.address, self.details, self.message)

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
    """The first port was down when the run began, and has taken a delivery from elsewhere that seems to be newer."""
    follows: list[str] = field(default_factory=list)
    """The runs that were waiting for the lake already when this one began to."""
    log_position: int | None = None
    """Where the first port's own log ended when a write to it failed."""
    twins: list[str] = field(default_factory=list)
    """The unfinished runs of the same delivery, which this one takes over."""
    retained: bool = True
    """Whether its rows are still kept, which they are until it is closed."""

    @classmethod
    def new(cls, checked: Checked, workdir: Workdir) -> "Journal":
        plan, context = checked.plan, checked.context
        return cls(
            workdir=workdir,
            product=plan.id,
            run_id=context.run_id,
            started_at=checked.started_at.isoformat(),
            port_order=list(plan.ports),
            ports={name: PortState.new(port, context) for name, port in plan.ports.items()},
            partitions=None if context.partitions is None else list(context.partitions),
            provenance=checked.record.provenance(),
            reject_file=checked.reject_file,
        )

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
        return changes_since(plan, self.run_id, self.record, self.port_order)

    def without_rows(self, plan: Plan) -> Checked:
        """Return what the run's gate found."""
        return recalled(plan, self.run_id, self.record, self.started, self.reject_file)

    def recall(self, plan: Plan) -> Checked:
        """Return the run as it left the gate, with its rows if they are still kept. Only under the run's lock."""
        refuse(self.changes(plan))
        checked, partitions = self.without_rows(plan), self.partitions
        context = checked.context
        if not self.retained:
            return checked
        blobs = {name: self._held(name, context.scratch) for name in self.files}
        deletes, waiting = (
            read_parquet([blobs.pop(name)]).collect() if name in blobs else None for name in (_DELETES, _WAITING)
        )
        delivery = read_parquet(blobs.values())
        if plan.product.period:
            context = replace(context, partitions=partitions_of(plan, self.record, delivery))
        elif partitions is not None:
            typed = pa.array(partitions).cast(delivery.schema.field(context.partition_by).type)
            context = replace(context, partitions=tuple(typed.to_pylist()))
        return replace(checked, context=context, delivery=delivery, deletes=deletes, waiting=waiting)

    def is_twin_of(self, older: "Journal") -> bool:
        """Return whether this run has the same delivery as an older one, with every partition of that."""
        covers = set(map(str, older.partitions or ())) <= set(map(str, self.partitions or ()))
        return covers and not older.finished and older.record.digest == self.record.digest

    def owes(self, port: str) -> bool:
        return port in self.ports and not self.ports[port].finished

    def retain(
        self, delivery: Delivery, scratch: Scratch, deletes: pa.Table | None = None, waiting: pa.Table | None = None
    ) -> None:
        """Store the checked rows. The run can be resumed once it has been saved as well."""
        blobs = {f"{number}.parquet": blob for number, blob in enumerate(delivery.files)}
        for name, table in ((_DELETES, deletes), (_WAITING, waiting)):
            if table is not None and table.num_rows:
                blobs[name] = write_blob(Delivery.of(table), scratch)

        def store(name: str) -> tuple[str, str]:
            blobs[name].store(self.folder, name)
            return name, blobs[name].sha256

        self.files = dict(in_parallel(store, blobs))

    def save(self) -> None:
        self.folder.write_record("run.json", self._stored(), FORMAT)

    def close(self, home: Workdir | None = None) -> None:
        """Keep the receipts, by default where the journal is, and delete the rows."""
        finished = (home or self.workdir).prepared("finished") / self.product
        finished.write_record(f"{self.run_id}.json", self._stored(), FORMAT)
        if self.retained:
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


def recalled(plan: Plan, run_id: str, record: Record, started_at: datetime, reject_file: str | None) -> Checked:
    """Return a run as its stored record tells of it, without rows."""
    context = plan.context(run_id, record.slice, scratch=plan.workdir.scratch())
    if plan.product.period:
        context = replace(context, partitions=(record.slice.partition,))
    return Checked(plan, context, record, reject_file=reject_file, started_at=started_at)


def changes_since(plan: Plan, run_id: str, record: Record, port_order: Sequence[str]) -> Iterator[str]:
    """Yield each way in which the product has changed, so that a run cannot be finished with it."""
    since = f"of {plan.id} has changed since run {run_id}. Restore it, or run again."
    if record.contract_identity != replace(record, contract=describe(plan.product.contract)).contract_identity:
        yield f"The contract {since}"
    if record.bypassed and record.bypassed == ports_key(plan.ports):
        yield (
            f"Run {run_id} went to another place instead of the ports of {plan.id}. Retry it with "
            "product.replace(outputs=...), naming that place."
        )
    elif list(plan.ports) != list(port_order):
        yield f"The run has the ports {choices(port_order)}, in that order, not {choices(plan.ports)}."
    now = (partitioning(describe_partitioning(plan.product)), plan.product.each and plan.product.each.column)
    if (partitioning(record.partition_by), record.each_column) != now:
        yield f"The partitioning {since}"
    changes = plan.product.changes
    if (record.merge and record.merge.order) != (changes and changes.order):
        yield f"The option changes= {since}"
