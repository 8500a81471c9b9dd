"""Telling catalogs of a run. A record that one of them misses is kept in the workdir, to be sent again."""

import contextlib
import os
import re
import threading
import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from datetime import date
from typing import Any

from dataraft_core.definition.slice import Slice
from dataraft_core.delivery.digest import digest_of
from dataraft_core.errors import BackendError, explain
from dataraft_core.execution.evidence import FORMAT, record_of
from dataraft_core.execution.result import Result
from dataraft_core.plan.adapter import Adapter
from dataraft_core.plan.plan import Plan
from dataraft_core.storage.folder import Folder

CATALOG_TIMEOUT = 10.0
"""Seconds to wait for one catalog."""
_LATEST = "latest"
"""Beside missed records, says when the last publication that did reach the catalog finished."""


@dataclass(frozen=True)
class _Outbox:
    catalog: Any
    folders: Sequence[Folder]
    """Where its missed records are. New ones go into the first."""


def tell_catalogs(result: Result) -> None:
    if not result.definition.catalogs:
        return
    record, outboxes = record_of(result), _outboxes(result.plan)
    if locations := _locations(result.plan, result.business_date):
        record["locations"] = locations

    def keep(outbox: _Outbox) -> None:
        result.plan.workdir.prepared("catalogs")
        outbox.folders[0].write_record(f"{result.run_id}.json", record, FORMAT)

    if result.ports:
        # A publication is kept for every catalog first, since the process may be killed while it waits for one.
        for outbox in outboxes:
            with contextlib.suppress(OSError):
                keep(outbox)
    for outbox in outboxes:
        if _send(outbox.catalog, record):
            keep(outbox)
        else:
            _settle(outbox, record)


def resend(plan: Plan) -> int:
    """Send each catalog the records that it missed, oldest first. Returns how many are still pending.

    A record that is older than a publication which the catalog has seen is marked `overtaken`.
    """
    left = 0
    for outbox in _outboxes(plan):
        stored = (folder.read_record(name, FORMAT) for folder in outbox.folders for name in _missed(folder))
        for record in sorted(filter(None, stored), key=lambda record: record["finished_at"]):
            if record["finished_at"] < max(map(_latest, outbox.folders)):
                record["overtaken"] = True
            failure = _send(outbox.catalog, record)
            if not failure:
                _settle(outbox, record)
            # A record that is refused must not hold up the others, but a catalog that is down gets no more.
            elif isinstance(failure, BackendError | ConnectionError | TimeoutError):
                break
        left += sum(len(_missed(folder)) for folder in outbox.folders)
    return left


def _locations(plan: Plan, day: date | None) -> dict[str, str]:
    """Return what other tools call the places that a run reads and writes, where our addresses do not tell."""
    upstream = [Adapter(product.primary) for product in plan.product.upstream]
    found: dict[str, str] = {}
    for adapter in (*upstream, *plan.sources, *plan.ports.values()):
        # A catalog can do without, and the run itself has reported what is wrong with an adapter.
        with contextlib.suppress(Exception):
            found |= adapter.locations(plan.context(run=Slice(day)))
    return found


def _outboxes(plan: Plan) -> list[_Outbox]:
    """Match each catalog with its folders, by what it is and not by where it stands in the list."""
    area, catalogs = plan.workdir.folder("catalogs") / plan.id, plan.product.catalogs
    kinds, identities, stored = [type(each).__name__ for each in catalogs], list(map(_identity, catalogs)), area.names()
    outboxes = []
    for number, (catalog, kind, identity) in enumerate(zip(catalogs, kinds, identities, strict=True)):
        name = f"{kind}-{digest_of(identity, identities[:number].count(identity))[:12]}"
        # Format 1 did name the folder by its place in the list.
        names = [name, f"{name}-only", f"{number}-{kind}"]
        if kinds.count(kind) == 1:
            # The only catalog of its kind is the same one after its address has been repaired.
            earlier = [old for old in stored if old.endswith(f"-{kind}") or re.fullmatch(rf"{kind}-\w+-only", old)]
            names = [f"{name}-only", name, *earlier]
        own = [names[0], *(other for other in names[1:] if other in stored)]
        outboxes.append(_Outbox(catalog, [area / each for each in dict.fromkeys(own)]))
    return outboxes


def _identity(catalog: Any) -> dict[str, Any]:
    """Return what a catalog says of itself or, if it says nothing, the texts and paths that it holds."""
    identity = Adapter(catalog).describe()
    identity.pop("timeout", None)
    if not Adapter(catalog).has("describe"):
        held = getattr(catalog, "__dict__", {}).items()
        identity |= {name: value for name, value in held if isinstance(value, str | os.PathLike)}
    return identity


def _missed(folder: Folder) -> list[str]:
    return [name for name in folder.names() if name.endswith(".json")]


def _latest(folder: Folder) -> str:
    return (folder.read_record(_LATEST, FORMAT) or {}).get("finished_at", "")


def _settle(outbox: _Outbox, record: Mapping[str, Any]) -> None:
    """The catalog has the record, and with it the last word on that run."""
    published = any(port["status"] == "published" for port in record["ports"].values())
    for folder in outbox.folders:
        folder.delete(f"{record['run_id']}.json")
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
