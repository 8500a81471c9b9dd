"""Committing a checked delivery to its ports in order, from a journal that any process can take over."""

import contextlib
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context, capabilities_of
from dataraft_core.definition.sla import check_sla
from dataraft_core.errors import ConflictError, KeyClashError, MissingSourceError, PublishError, UnfitError, wrap
from dataraft_core.execution.describe import address_of
from dataraft_core.execution.journal import Journal, PortState, holding_product, holding_run, unfinished_ids
from dataraft_core.execution.ledger import Ledger
from dataraft_core.execution.port import PortWriter
from dataraft_core.execution.result import Receipt, Result
from dataraft_core.execution.settings import Event, Settings, enter
from dataraft_core.gate.references import reference_test
from dataraft_core.interrupts import raise_if_interrupted
from dataraft_core.storage.lock import LockedError


def new_journal(result: Result, context: Context, settings: Settings) -> Journal:
    product = result.definition
    ports = {
        name: port_state(product, name, context)
        for name in product.outputs
        if settings.ports is None or name in settings.ports
    }
    partitions = None if context.partitions is None else list(context.partitions)
    return Journal(
        settings.workdir,
        product.id,
        result.run_id,
        result.started_at.isoformat(),
        time.time_ns(),
        list(product.outputs),
        ports,
        partitions,
        dict(context.provenance),
        result.reject_file,
    )


def port_state(product: Product, name: str, context: Context) -> PortState:
    able = capabilities_of(target := product.outputs[name].target)
    return PortState(address_of(target, context), repeats=not able.replaces and not able.idempotent)


@contextlib.contextmanager
def begun(journal: Journal, result: Result, context: Context) -> Iterator[None]:
    """Hold a new run, with its rows retained, unless it would repeat what an unfinished run has appended."""
    with contextlib.ExitStack() as stack:
        with holding_product(journal.workdir, journal.product):
            earlier = [
                found
                for run_id in unfinished_ids(journal.workdir, journal.product)
                if (found := _twin(journal, run_id))
            ]
            stack.enter_context(holding_run(journal.workdir, journal.product, journal.run_id))
            journal.retain(result.checked())
            for twin in earlier:
                _take_over(twin, journal, result.definition, context)
        yield


def commit_ports(
    result: Result,
    journal: Journal,
    context: Context,
    fresh: bool,
    only: Collection[str] | None = None,
    asked: Collection[str] = (),
) -> Iterator[Event]:
    """Write each unfinished port of a run that the caller holds. The first failure stops the rest."""
    product = result.definition
    show_receipts(result, journal)
    for name, state in journal.ports.items():
        if only is not None and name not in only:
            continue
        if not state.finished:
            yield enter(result, "publishing", name)
            try:
                ledger = Ledger(product, journal.workdir, writing=True)
                PortWriter(
                    product, name, journal, ledger, context.at_port(product.outputs, name), name in asked
                ).deliver(result.checked(), fresh)
            except Exception as error:
                raise_if_interrupted()
                _stop(result, journal, context, name, error)
                return
            show_receipts(result, journal)
        yield enter(result, "committed", name)
    if journal.finished and journal.retained:
        close(journal, product, context)
    result.status = "published"


def close(journal: Journal, product: Product, context: Context) -> None:
    """End a run: targets let go of what they kept for it, and its rows are deleted."""
    for name, state in journal.ports.items():
        output = product.outputs.get(name)
        if state.attempted and output and hasattr(output.target, "settle"):
            with contextlib.suppress(OSError):
                output.target.settle(context)
    journal.close()


def show_receipts(result: Result, journal: Journal) -> None:
    product, day = result.definition, result.business_date
    for name, state in journal.ports.items():
        committed_at = datetime.fromisoformat(state.committed_at) if state.committed_at else None
        standing, due = None, product.outputs[name].sla
        if due and day:
            first = None
            with contextlib.suppress(OSError):
                first = Ledger(product, journal.workdir).first_delivery(name, day)
            standing = check_sla(due, day, first or committed_at)
        result.ports[name] = Receipt(
            name, state.status, committed_at, standing, state.address, state.details, state.message
        )
    primary = journal.ports.get(journal.port_order[0])
    if result.release is None and product.keeps_releases and primary and (release := primary.details.get("release")):
        # The release of a run that ended long ago may have been cleaned away.
        with contextlib.suppress(*[MissingSourceError] * journal.finished):
            result.release = product.primary.release(product.id, release)


def _stop(result: Result, journal: Journal, context: Context, port: str, error: Exception) -> None:
    if isinstance(error, KeyClashError) and port == journal.port_order[0] and result.findings:
        _block_clash(result, error)
        close(journal, result.definition, context)
        return
    show_receipts(result, journal)
    run_id = result.run_id
    failure = wrap(PublishError, f"{result.title} could not be written to the port {port}", error)
    result.fail("error", failure, error)
    if not isinstance(error, UnfitError):
        advice = f"After the repair, call retry_ports(product, {run_id!r}), or run: dataraft retry {run_id}"
    elif result.unfinished:
        advice = f"Retry if the port can be changed. If not, give this run up with abandon(product, {run_id!r})."
    else:
        close(journal, result.definition, context)
        advice = "Then run the product again."
    failure.args = (f"{failure}\n{advice}",)


def _block_clash(result: Result, clash: KeyClashError) -> None:
    """Keys that other partitions already hold fail the contract's own check."""
    assert result.findings
    unique: Mapping[str, tuple[str, ...]] = result.definition.contract.unique if result.definition.contract else {}
    columns = clash.values.column_names
    name = next((name for name, key in unique.items() if set(key) == set(columns)), "unique_key")
    delivery = result.checked()
    unknown = reference_test(clash.values.cast(delivery.select(columns).schema))

    def clashing(start: int, table: pa.Table) -> Any:
        elsewhere = unknown(start, table)
        filled = np.logical_and.reduce([column.is_valid().to_numpy() for column in table.columns])
        return np.flatnonzero(filled if elsewhere is None else filled & ~elsewhere) + start

    result.findings = result.findings.fail(name, np.concatenate(list(delivery.map(clashing, columns))), str(clash))
    result.checks, result.ports = result.findings.checks, {}
    result.block()


def _twin(journal: Journal, run_id: str) -> Journal | None:
    """An unfinished run of the same delivery to the same place, which nobody is working on."""
    try:
        with holding_run(journal.workdir, journal.product, run_id, timeout=0):
            other, busy = Journal.load(journal.workdir, journal.product, run_id), False
    except LockedError:
        other, busy = Journal.load(journal.workdir, journal.product, run_id), True
    if not other or other.finished or other.provenance["digest"] != journal.provenance["digest"]:
        return None
    shared = {name: state for name, state in other.ports.items() if name in journal.ports}
    if not any(state.address == journal.ports[name].address for name, state in shared.items()):
        return None
    for name, state in shared.items():
        if state.repeats and (busy or state.in_doubt or state.status == "published"):
            raise ConflictError(
                f"run {run_id} of the same delivery is unfinished, and running again could append it to {name} twice. "
                f"Call retry_ports(product, {run_id!r}), or run: dataraft retry {run_id}"
            )
    return None if busy else other


def _take_over(twin: Journal, journal: Journal, product: Product, context: Context) -> None:
    """The new run now owes these ports the delivery, so a retry of the old one must not send it as well."""
    with holding_run(twin.workdir, twin.product, twin.run_id):
        twin = Journal.load(twin.workdir, twin.product, twin.run_id) or twin
        for name, state in twin.ports.items():
            if name in journal.ports and not state.finished:
                state.status, state.message = "superseded", f"run {journal.run_id} took the delivery over"
        if twin.finished:
            close(twin, product, replace(context, run_id=twin.run_id))
        else:
            twin.save()
