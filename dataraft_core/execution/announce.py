"""What follows a run: its evidence, then its catalogs. Neither can undo or hold up a publication."""

import threading
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from dataraft_core.definition import sla
from dataraft_core.definition.product import Product
from dataraft_core.errors import explain
from dataraft_core.execution.evidence import FORMAT, record_of, write_evidence
from dataraft_core.execution.result import Result
from dataraft_core.execution.settings import Event, Settings, enter
from dataraft_core.execution.workdir import Workdir

CATALOG_PATIENCE = 10.0
"""Seconds to wait for one catalog."""


def conclude(result: Result, settings: Settings) -> Iterator[Event]:
    result.finished_at = sla.now()
    finished = enter(result, "finished")
    if settings.write:
        for duty in (_record, _tell_catalogs):
            try:
                duty(result, settings)
            except OSError as error:
                warnings.warn(f"A record of run {result.run_id} was not stored: {explain(error)}", stacklevel=2)
    yield finished


def resend(product: Product, workdir: Workdir) -> int:
    """Send each catalog the records that it missed, oldest first. Returns how many are still pending."""
    left = 0
    for catalog, name in _named(product):
        folder = workdir.folder("catalogs") / product.id / name
        records = sorted(
            filter(None, (folder.read_record(file, FORMAT) for file in folder.names())), key=lambda r: r["finished_at"]
        )
        while records and _send(catalog, records[0]):
            folder.delete(f"{records.pop(0)['run_id']}.json")
        left += len(records)
    return left


def _record(result: Result, settings: Settings) -> None:
    if settings.evidence:
        write_evidence(settings.evidence, result)


def _tell_catalogs(result: Result, settings: Settings) -> None:
    for catalog, name in _named(result.definition):
        record, file = record_of(result), f"{result.product}/{name}/{result.run_id}.json"
        if _send(catalog, record):
            settings.workdir.folder("catalogs").delete(file)
        else:
            settings.workdir.prepared("catalogs").write_record(file, record, FORMAT)


def _named(product: Product) -> Iterator[tuple[Any, str]]:
    return ((catalog, f"{number}-{type(catalog).__name__}") for number, catalog in enumerate(product.catalogs))


def _send(catalog: Any, record: Mapping[str, Any]) -> bool:
    outcome: Future[None] = Future()

    def publish() -> None:
        try:
            outcome.set_result(catalog.publish(record))
        except Exception as error:
            outcome.set_exception(error)

    # A daemon thread, unlike a pool's, cannot keep the process from ending.
    threading.Thread(target=publish, daemon=True).start()
    try:
        outcome.result(CATALOG_PATIENCE)
    except Exception as error:
        told = f"The catalog {type(catalog).__name__} missed run {record['run_id']}: {explain(error)}"
        warnings.warn(f"{told} The record is kept; resend_catalogs(product) sends it again.", stacklevel=2)
        return False
    return True
