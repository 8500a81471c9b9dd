"""From what was read to a `Checked`: transform it, run the gate once, and apply the waivers."""

import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import Literal, TypeVar

from dataraft_core.changes.basis import Basis
from dataraft_core.changes.faults import fault_digest
from dataraft_core.changes.findings import ChangeFindings
from dataraft_core.changes.gate import inspect_changes
from dataraft_core.definition.product import Product
from dataraft_core.definition.record import Identity, Record
from dataraft_core.definition.rule import Waiver
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.parquet import decoded_once
from dataraft_core.engines.local import LocalEngine
from dataraft_core.errors import PublishError, SourceError
from dataraft_core.gate.findings import Findings
from dataraft_core.gate.gate import Gate
from dataraft_core.gate.promises import checks_to_waive
from dataraft_core.gate.schema_check import under_own_names
from dataraft_core.plan.plan import Options
from dataraft_core.prepare.checked import Checked
from dataraft_core.prepare.erased import Erased, with_warning, without_rows
from dataraft_core.prepare.history import with_history
from dataraft_core.prepare.reader import Reader
from dataraft_core.prepare.replacing import Replacing
from dataraft_core.prepare.rule_tables import rule_tables
from dataraft_core.prepare.stop import stopping
from dataraft_core.prepare.transform import transformed
from dataraft_core.storage.archive import Archive

E = TypeVar("E")


def prepare(
    unchecked: Checked,
    read: Reader,
    options: Options,
    replacing: Replacing,
    basis: Basis | None,
    enter: Callable[[Literal["transforming", "checking"]], E],
) -> Generator[E, None, Checked]:
    """Take a delivery through the gate, yielding `enter(stage)` before each stage.

    Args:
        unchecked: The run's plan, context and record so far.
        read: Its inputs and references.
        options: Its waivers, and whether it will publish.
        replacing: What its first port holds.
        basis: What it is compared with, if it is changes.
        enter: Makes the event for a stage.

    Raises:
        RunStoppedError: An input or a step failed. A blocked delivery is returned like any other.
    """
    plan, context, inputs = unchecked.plan, unchecked.context, dict(read.inputs)
    title = plan.title(context.slice)
    with stopping(PublishError, f"{title} could not look at its table"):
        erased = Erased.of(context)
    unchecked = replace(unchecked, record=replace(unchecked.record, erased_through=erased.version or None))
    if not erased.matcher:
        _archive(unchecked, read, options)
    if basis and all(map(_is_nothing, inputs.values())):
        # A source with no records has no columns either, so there is nothing to transform.
        plan, inputs = replace(plan, transform=()), {"input": Delivery(basis.stored.rows.schema, ())}
    if plan.transform:
        yield enter("transforming")
        for name, rows in read.inputs.items():
            if rows.origin.notation or rows.origin.types:
                # A file that feeds a transform must be whole, and its text must fit the types that its source declares.
                with stopping(SourceError, f"{title} could not read {name}"):
                    findings = Gate(Product(plan.id), rows, {}, context, read.engine).run()
                if findings.blocked:
                    return unchecked.with_findings(findings)
                inputs[name] = findings.kept
    delivery = under_own_names(transformed(plan, inputs, context), plan.product.contract)

    yield enter("checking")
    tables = rule_tables(read)
    publishing = options.write and bool(plan.ports)
    with stopping(SourceError, f"{title} could not read its source"):
        if publishing and plan.reads_rows_to_write and plan.engine == LocalEngine.name:
            delivery = decoded_once(delivery, context.scratch)
        types = replacing.released_types
        gate = Gate(plan.product, delivery, read.references, context, read.engine, types, tables, options.verdicts)
        gate.publishes_files = plan.publishes_files
        if dropped := len(positions := erased.positions(delivery, plan.product)):
            gate = without_rows(gate, positions)
        findings = inspect_changes(gate, basis, publishing) if basis else gate.run(publishing)
        if dropped:
            findings = with_warning(findings, dropped)
        elif erased.matcher and plan.product.archive:
            # A transform may have dropped erased rows that its files still have.
            unsearched = read.inputs.values() if plan.transform else ()
            if not any(len(erased.positions(rows, plan.product)) for rows in unsearched):
                _archive(unchecked, read, options)
    with stopping(SourceError, f"{title} could not read its earlier deliveries"):
        findings, profile = with_history(plan, findings, options)
    with stopping(PublishError, f"{title} cannot be published"):
        record, findings = replacing.judged(unchecked.record, read, findings, context)
    if (
        basis
        and basis.is_pull
        and isinstance(findings, ChangeFindings)
        and checks_to_waive(plan.product, findings.checks)
    ):
        record = replace(record, identity=Identity(functools.partial(fault_digest, plan.product, findings)))
    with stopping(SourceError, f"{title} could not read its source"):
        return waived(replace(unchecked, record=record, profile=profile), findings, options)


def _archive(run: Checked, read: Reader, options: Options) -> None:
    plan = run.plan
    if plan.product.archive and options.write and plan.follows_log and (files := read.files()):
        with stopping(PublishError, f"{plan.title(run.context.slice)} could not archive its files"):
            Archive(run.context.log.private).keep(run.run_id, options.slice, files)


def _for_delivery(waivers: Sequence[Waiver], record: Record) -> Iterator[Waiver]:
    """Yield the waivers. One that joins several digests with `+` is narrowed to this delivery's, if it has that."""
    for waiver in waivers:
        yield waiver.replace(digest=record.digest) if record.digest in waiver.digest.split("+") else waiver


def _is_nothing(rows: Delivery) -> bool:
    """Return whether a source gave no column as its way to say that it has no rows. A file needs its header."""
    return not rows.schema.names and not rows.origin.flaws and (rows.origin.sparse or not rows.origin.blobs)


def waived(unchecked: Checked, findings: Findings, options: Options) -> Checked:
    """Apply the waivers, and record those that changed a verdict."""
    record, used = unchecked.record, []
    carried = [Waiver(**{**waiver, "digest": record.digest}) for waiver in options.carried]
    carried += [Waiver(**waiver) for waiver in options.earlier_waivers if waiver["digest"] == record.digest]
    for waiver in (*_for_delivery(options.waivers, record), *carried):
        before, findings = findings, findings.waive(waiver, str(record.digest))
        if any(findings.checks[name].status != check.status for name, check in before.checks.items()):
            used.append(waiver.describe())
    return replace(unchecked, record=replace(record, waivers=tuple(used))).with_findings(findings)
