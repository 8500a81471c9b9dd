"""Reading a run's inputs, each once, and noting what was read."""

import contextlib
import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from dataraft_core.definition import sla
from dataraft_core.definition.address import scrub
from dataraft_core.definition.contract import Contract
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.record import Identity
from dataraft_core.definition.rule import Rule
from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.digest import content_digest, delivery_digest, digest_of
from dataraft_core.delivery.partitions import with_value
from dataraft_core.delivery.records import with_records_read
from dataraft_core.engines.local import LocalEngine
from dataraft_core.errors import MissingSourceError, SourceError, wrap
from dataraft_core.plan.inputs import PlannedInput, ResultInput, SourceInput
from dataraft_core.plan.plan import Plan
from dataraft_core.prepare.stop import RunStoppedError
from dataraft_core.prepare.withdrawal import MOST_PARTS, file_parts
from dataraft_core.storage.blob import Blob

Snapshots = dict[tuple[Any, ...], Delivery]
"""What the runs of one graph have read so far."""


@dataclass
class Reader:
    plan: Plan
    context: Context
    engine: LocalEngine
    snapshots: Snapshots
    feeds_derived: bool = False
    """What it reads goes into a release that may have to be rebuilt, so each source's digest is recorded."""
    inputs: dict[str, Delivery] = field(default_factory=dict)
    rule_inputs: dict[str, Delivery] = field(default_factory=dict)
    references: dict[str, Delivery] = field(default_factory=dict)
    described: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What was read, by the name of its input, or as `reference:<rule>`."""
    archived: Mapping[str, Sequence[Blob]] = field(default_factory=dict)
    """The files that are read in place of each input's own."""
    began: datetime = field(default_factory=lambda: sla.now())

    def read_input(self, name: str, source: PlannedInput) -> None:
        rules = self.plan.product.rules.values()
        is_checked = any(isinstance(rule, Rule) and rule.reads_footer for rule in rules)
        context = replace(self.context, footer_is_checked=is_checked)
        each = context.each if self.plan.fills_column(name, context) else None
        if each:
            context = replace(context, contract=self.plan.contract_of_files)
        if self.plan.transform:
            # A contract describes what the transform gives, and not what it reads.
            context = replace(context, contract=self.plan.contract_before_transform if source.has_files else None)
        self.inputs[name] = self._read(name, source, context)
        if self.plan.transform and context.contract and self.inputs[name].origin.notation:
            self.inputs[name] = _with_types(self.inputs[name], context.contract)
        if each and context.partition:
            self.inputs[name] = with_value(self.inputs[name], each.column, context.partition)
        if (reading := self.plan.product.readings.get(name)) and reading.is_lookup:
            self.described[name]["lookup"] = True
        if not self.plan.transform and (self.described[name].get("tests") or self.described[name].get("warnings")):
            self.described[name]["as_tested"] = True
        # The delivery's digest covers all inputs, so it does not tell whether this one has changed.
        is_one_of_several = self.plan.rule_inputs and self.inputs[name].origin.blobs
        if is_one_of_several or (self.feeds_derived and not self.described[name].keys() & {"product", "built_from"}):
            self.described[name]["digest"] = content_digest(self.inputs[name])

    def read_rule_input(self, name: str, source: PlannedInput) -> None:
        self.rule_inputs[name] = self._read(name, source, self._for_other_table)
        if self.described[name].keys() & {"product", "built_from"}:
            self.described[name]["lookup"] = True

    def read_reference(self, name: str, source: PlannedInput) -> None:
        self.references[name] = self._read(f"reference:{name}", source, self._for_other_table)

    def identity(self, reading: str = "changes") -> Identity:
        """Return which delivery it is. As a full read, the same rows are another one, since they also delete."""
        product = self.plan.id if reading == "changes" else f"{self.plan.id} {reading}"
        return Identity(functools.partial(_digest, product, self.context.slice, self._contents))

    def parts(self) -> list[str]:
        """Return a short hash of each file of the inputs and, unless they are all there is, one of all inputs."""
        blobs = [blob for rows in self.inputs.values() for blob in rows.origin.blobs]
        parts = file_parts(blobs) if len(blobs) <= MOST_PARTS else []
        if not parts or not all(rows.origin.blobs for rows in self.inputs.values()):
            parts.append(digest_of([self._contents.digests[name] for name in self.inputs])[:16])
        return list(dict.fromkeys(parts))

    def files(self) -> dict[str, Sequence[Blob]]:
        """Return the files that its sources, and those of its rules, have given."""
        read = self.rule_inputs | self.inputs
        sources = {**self.plan.rule_inputs, **self.plan.inputs}
        return {name: rows.origin.blobs for name, rows in read.items() if sources[name].has_files and rows.origin.blobs}

    def file_names(self) -> dict[str, str]:
        """Return the part of each file that a pattern or a folder gave, by its name there."""
        found: dict[str, str] = {}
        for name, source in self.plan.inputs.items():
            blobs = self.inputs[name].origin.blobs
            if isinstance(source, SourceInput) and source.takes_all_files and 0 < len(blobs) <= MOST_PARTS:
                address = str(source.adapter.place(self.context).address)
                # The source may move to another place.
                folder = re.split(r"[*?\[]", f"{address}/")[0].rpartition("/")[0]
                named = zip(blobs, file_parts(blobs), strict=True)
                found |= {blob.label.removeprefix(f"{folder}/"): part for blob, part in named if blob.label != address}
        return scrub(found)

    @functools.cached_property
    def _contents(self) -> "_Contents":
        """Only once all is read."""
        return _Contents(self.rule_inputs | self.inputs)

    @contextlib.contextmanager
    def reading(self, label: str) -> Iterator[None]:
        """Stop the run on any exception in the block: as `missing` if the data has not arrived."""
        what = "its source" if label == "input" else label
        doing = f"{self.plan.title(self.context.slice)} could not read {what}"
        try:
            yield
        except (MissingSourceError, FileNotFoundError) as error:
            raise RunStoppedError(wrap(MissingSourceError, doing, error), error, "missing") from error
        except Exception as error:
            raise RunStoppedError(wrap(SourceError, doing, error), error) from error

    @property
    def _for_other_table(self) -> Context:
        return replace(self.context, contract=None, changes=None, cursor=None)

    def _read(self, label: str, source: PlannedInput, context: Context) -> Delivery:
        context = replace(context, archived=self.archived.get(label, ()))
        with self.reading(label):
            source = source.resolved(context)
            self.described[label] = scrub(source.describe(context))
            if self.feeds_derived and isinstance(source, ResultInput) and "uri" not in self.described[label]:
                self.described[label]["delivery"] = str(getattr(source.result, "digest", ""))[:12]
            delivery = self._snapshot(source, context)
        self.described[label] |= {**delivery.origin.about, "rows": delivery.rows}
        if self.plan.transform or not (context.contract and delivery.origin.notation):
            self.described[label]["columns"] = delivery.schema.names
        return delivery

    def _snapshot(self, source: PlannedInput, context: Context) -> Delivery:
        shared = source.shared_as()
        key: tuple[Any, ...] = (id(shared), context.slice, context.period.kind if context.period else context.unit)
        if context.archived or (context.changes and isinstance(source, SourceInput) and not source.has_files):
            # Each product has an archive of its own, and a pull must be read after it has looked at its table.
            key += (self.plan.id,)
        # How text is read depends on the contract.
        text_key = (*key, id(context.contract), context.footer_is_checked)
        if known := self.snapshots.get(key) or self.snapshots.get(text_key):
            return known
        delivery = self.engine.take_in(with_records_read(source.read(context), context), context.scratch)
        if isinstance(shared, pa.RecordBatchReader) and not delivery.rows:
            raise SourceError("the stream is empty or was read before. Pass a table, or a function that opens it.")
        if shared is not None:
            self.snapshots[text_key if delivery.origin.notation else key] = delivery
        return delivery


@dataclass(frozen=True)
class _Contents:
    inputs: Mapping[str, Delivery]

    @functools.cached_property
    def digests(self) -> dict[str, str]:
        return {name: content_digest(rows) for name, rows in self.inputs.items()}


def _with_types(rows: Delivery, contract: Contract) -> Delivery:
    """Return text whose columns will get a contract's types, unless their source declares others."""
    types = {name: column.type for name, column in contract.columns.items() if name in rows.schema.names}
    return replace(rows, origin=replace(rows.origin, types={**types, **rows.origin.types}))


def _digest(product: str, run: Slice, contents: _Contents) -> str:
    return delivery_digest(product, run, contents.digests)


def without_pulls(snapshots: Snapshots, product: str) -> Snapshots:
    """Return the snapshots but for those that a product has pulled."""
    return {key: rows for key, rows in snapshots.items() if product not in key[3:]}
