"""Finishing a publication from its journal, in any process, without reading a source."""

import contextlib
from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa

from dataraft_core.definition import sla
from dataraft_core.definition.product import Product, safe_name
from dataraft_core.definition.protocols import Context
from dataraft_core.definition.release import Release
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.encoding import encoded
from dataraft_core.errors import DefinitionError, MissingSourceError, PublishError, choices, refuse
from dataraft_core.execution import plan
from dataraft_core.execution.acquire import partitions_of
from dataraft_core.execution.announce import conclude
from dataraft_core.execution.cache import restore
from dataraft_core.execution.commit import close, commit_ports, new_journal, port_state
from dataraft_core.execution.journal import Journal, holding_run
from dataraft_core.execution.result import Result
from dataraft_core.execution.settings import Event, Settings


def resume(
    product: Product, settings: Settings, assume: Mapping[str, str] | None = None
) -> Generator[Event, None, Result]:
    """Write the unfinished ports of the run `settings.run_id`. `assume` settles ports whose outcome is unknown."""
    journal = _journal(product, settings)
    refuse([*_changes(product, journal), *_assumption_problems(journal, assume or {})])
    result, context = _recalled(product, journal, settings)
    refuse(plan.wiring_problems({product.id: product}, result.business_date))
    try:
        with holding_run(settings.workdir, product.id, settings.run_id):
            journal = _journal(product, settings)
            for name, outcome in (assume or {}).items():
                state = journal.ports[name]
                state.in_doubt, state.status = False, "published" if outcome == "published" else "failed"
                state.committed_at = sla.now().isoformat() if state.finished else None
            if journal.retained:
                result.delivery = journal.delivery(context.scratch)
                context = replace(context, partitions=_typed(journal.partitions, result.delivery, product))
            elif not journal.finished:
                raise PublishError("the run was abandoned or blocked, and its rows are gone. Run the product again.")
            yield from commit_ports(result, journal, context, fresh=False, only=settings.ports)
    except Exception as error:
        result.fail_with(PublishError, "could not be resumed", error)
    if result.delivery is None and result.release:
        with contextlib.suppress(MissingSourceError):
            result.delivery = Delivery.of(result.release.delivery(journal.partitions))
    yield from conclude(result, settings)
    return result


def forward(product: Product, release: Release, settings: Settings) -> Generator[Event, None, Result]:
    """Send later ports what a release holds for the business date, unless they have that delivery already."""
    day = settings.business_date if product.daily else None
    if (origin := release.origin(day) if day else release) is None:
        raise MissingSourceError(f"{product.id} has not published {day}, so there is nothing to send.")
    # A table that is partitioned by a column is made of many deliveries, so all of it goes as a new one.
    whole = bool(product.partition_by) and not day
    settings = replace(settings, run_id=f"{origin.run_id}.all" if whole else origin.run_id)
    with holding_run(settings.workdir, product.id, settings.run_id):
        known = Journal.load(settings.workdir, product.id, settings.run_id)
        result, context = _recalled(product, None, settings, origin.provenance)
        result.delivery = Delivery.of(release.delivery([day] if day else None))
        context = replace(context, partitions=partitions_of(result))
        journal = known or new_journal(result, context, replace(settings, ports=()))
        journal.sequence = known.sequence if known else origin.provenance["sequence"]
        journal.provenance["contract"] = product.contract.describe() if product.contract else None
        journal.port_order = list(product.outputs)
        states = {name: journal.ports[name] for name in product.outputs if name in journal.ports}
        for name in settings.ports or ():
            fresh = port_state(product, name, context)
            if whole and fresh.repeats:
                raise DefinitionError(f"The port {name} appends, so it cannot be sent a whole partitioned table.")
            # Only a target that can neither answer nor take a write twice is left to the old receipt.
            if name not in states or hasattr(product.outputs[name].target, "committed") or not fresh.repeats:
                states[name] = replace(fresh, attempted=True, in_doubt=fresh.repeats and not known)
        journal.ports = {name: states[name] for name in product.outputs if name in states}
        if not journal.retained:
            journal.retain(encoded(result.checked(), context.scratch))
    result = yield from resume(product, settings)
    result.release = result.release or origin
    return result


def abandon(product: Product, settings: Settings) -> None:
    """Give up an unfinished run: its rows are deleted, and ports that have them keep them."""
    _journal(product, settings)
    with holding_run(settings.workdir, product.id, settings.run_id):
        journal = _journal(product, settings)
        if journal.retained:
            close(journal, product, Context(journal.run_id, product.id))


def _journal(product: Product, settings: Settings) -> Journal:
    if journal := Journal.load(settings.workdir, product.id, safe_name(settings.run_id)):
        return journal
    raise DefinitionError(
        f"{settings.workdir.root.address} holds no publication {settings.run_id!r} of {product.id}. "
        "Check the workdir. A run that was blocked, or that stopped before its first port, is simply run again."
    )


def _recalled(
    product: Product, journal: Journal | None, settings: Settings, provenance: Mapping[str, Any] | None = None
) -> tuple[Result, Context]:
    record = journal.provenance if journal else provenance or {}
    day = sla.as_date(record["business_date"]) if record["business_date"] else None
    result = Result(product, settings.run_id, day, workdir=settings.workdir.root.address)
    restore(result, record)
    if journal:
        result.started_at, result.reject_file = datetime.fromisoformat(journal.started_at), journal.reject_file
    scratch = settings.workdir.scratch()
    return result, Context(
        result.run_id, product.id, product.contract, day, product.partition_column, provenance=record, scratch=scratch
    )


def _changes(product: Product, journal: Journal) -> Iterator[str]:
    checked, now = journal.provenance["contract"] or {}, product.contract.describe() if product.contract else {}
    if any(checked.get(part) != now.get(part) for part in ("fingerprint", "version")):
        yield f"The contract of {product.id} has changed since run {journal.run_id}. Restore it, or run again."
    if list(product.outputs) != journal.port_order:
        yield f"The run has the ports {choices(journal.port_order)}, in that order, not {choices(product.outputs)}."
    partitioned = journal.provenance["partition_by"]
    if (partitioned["column"] if isinstance(partitioned, dict) else partitioned) != product.partition_column:
        yield f"The partitioning of {product.id} has changed since run {journal.run_id}. Restore it, or run again."


def _assumption_problems(journal: Journal, assume: Mapping[str, str]) -> Iterator[str]:
    doubtful = [name for name, state in journal.ports.items() if state.in_doubt]
    for name, outcome in assume.items():
        if name not in doubtful or outcome not in ("published", "failed"):
            yield f"assume takes 'published' or 'failed' for a port whose outcome is unknown: {choices(doubtful)}."


def _typed(partitions: list[Any] | None, delivery: Delivery, product: Product) -> tuple[Any, ...] | None:
    if partitions is None:
        return None
    return tuple(pa.array(partitions).cast(delivery.schema.field(product.partition_column).type).to_pylist())
