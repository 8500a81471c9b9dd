"""What follows a run: its evidence, then its catalogs. Neither can undo or hold up a publication."""

import contextlib
import threading
import warnings
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, wait
from typing import Any

from dataraft_core.definition import sla
from dataraft_core.definition.product import Product
from dataraft_core.errors import BackendError, explain
from dataraft_core.execution.evidence import FORMAT, record_of, write_evidence
from dataraft_core.execution.result import Result
from dataraft_core.execution.settings import Event, Settings, enter
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.workdir import Workdir

CATALOG_TIMEOUT = 10.0
"""Seconds to wait for one catalog."""
_LATEST = "latest"
"""Beside missed records, says when the last publication that did reach the catalog finished."""


def conclude(result: Result, settings: Settings) -> Iterator[Event]:
    result.finished_at = sla.now()
    finished = enter(result, "finished")
    if settings.write:
        for duty in (_record, _tell_catalogs):
            try:
                duty(result, settings)
            except Exception as error:
                warnings.warn(f"A record of run {result.run_id} was not stored: {explain(error)}", stacklevel=2)
    yield finished


def resend(product: Product, workdir: Workdir) -> int:
    """Send each catalog the records that it missed, oldest first. Returns how many are still pending.

    A record that is older than a publication which the catalog has seen is marked `overtaken`.
    """
    left = 0
    for catalog, name in _named(product):
        folder = workdir.folder("catalogs") / product.id / name
        records = filter(None, (folder.read_record(file, FORMAT) for file in _missed(folder)))
        for record in sorted(records, key=lambda record: record["finished_at"]):
            failure = _send(catalog, record | ({"overtaken": True} if record["finished_at"] < _latest(folder) else {}))
            if not failure:
                _settle(folder, record)
            # A record that is refused must not hold up the others, but a catalog that is down gets no more.
            elif isinstance(failure, BackendError | ConnectionError | TimeoutError):
                break
        left += len(_missed(folder))
    return left


def _record(result: Result, settings: Settings) -> None:
    if settings.evidence:
        write_evidence(settings.evidence, result)


def _tell_catalogs(result: Result, settings: Settings) -> None:
    if not result.definition.catalogs:
        return
    record, catalogs = record_of(result), list(_named(result.definition))

    def keep(name: str) -> None:
        folder = settings.workdir.prepared("catalogs") / result.product / name
        folder.write_record(f"{result.run_id}.json", record, FORMAT)

    # A publication is kept for every catalog first, since the process may be killed while it waits for one.
    for _, name in catalogs if result.ports else ():
        with contextlib.suppress(OSError):
            keep(name)
    for catalog, name in catalogs:
        if _send(catalog, record):
            keep(name)
        else:
            _settle(settings.workdir.folder("catalogs") / result.product / name, record)


def _named(product: Product) -> Iterator[tuple[Any, str]]:
    return ((catalog, f"{number}-{type(catalog).__name__}") for number, catalog in enumerate(product.catalogs))


def _missed(folder: Folder) -> list[str]:
    return [name for name in folder.names() if name.endswith(".json")]


def _latest(folder: Folder) -> str:
    return (folder.read_record(_LATEST, FORMAT) or {}).get("finished_at", "")


def _settle(folder: Folder, record: Mapping[str, Any]) -> None:
    """The catalog has the record, and with it the last word on that run."""
    folder.delete(f"{record['run_id']}.json")
    published = any(port["status"] == "published" for port in record["ports"].values())
    if not _missed(folder):
        folder.delete(_LATEST)
    elif published and record["finished_at"] > _latest(folder):
        folder.write_record(_LATEST, {"finished_at": record["finished_at"]}, FORMAT)


def _send(catalog: Any, record: Mapping[str, Any]) -> BaseException | None:
    """Returns why the catalog missed the record, if it did."""
    outcome: Future[None] = Future()

    def publish() -> None:
        try:
            outcome.set_result(catalog.publish(record))
        except Exception as error:
            outcome.set_exception(error)

    # A daemon thread, unlike a pool's, cannot keep the process from ending.
    threading.Thread(target=publish, daemon=True).start()
    answered = wait([outcome], CATALOG_TIMEOUT).done
    failure = outcome.exception() if answered else BackendError(f"it took more than {CATALOG_TIMEOUT:g} seconds.")
    if failure:
        told = f"The catalog {type(catalog).__name__} missed run {record['run_id']}: {explain(failure)}"
        warnings.warn(f"{told} The record is kept; resend_catalogs(product) sends it again.", stacklevel=2)
    return failure
