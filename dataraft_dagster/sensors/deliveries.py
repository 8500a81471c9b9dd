"""A sensor that starts a product's run when its file has arrived whole."""

import json
import re
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

import dagster as dg

from dataraft_core.adapters.file import DATE_MARK, File
from dataraft_core.api.shorthand import as_source
from dataraft_core.definition.address import canonical
from dataraft_core.definition.product import Product
from dataraft_core.errors import DefinitionError, MissingSourceError, SourceError
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder
from dataraft_dagster.checks import plain_name
from dataraft_dagster.step import DATE_TAG, FILE_TAG
from dataraft_dagster.translator import DagsterDataRaftTranslator, ports_of

_DATE = "[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]"


@dataclass
class _Seen:
    stamp: list[int]
    """The size and modification time."""
    since: float
    settled: bool = False
    sha256: str | None = None
    """Of the bytes for which a run was last requested."""


def delivery_sensor(
    product: Product,
    job: Any = None,
    *,
    quiet_seconds: float = 30,
    marker: str | None = None,
    name: str | None = None,
    translator: DagsterDataRaftTranslator | None = None,
    **options: Any,
) -> dg.SensorDefinition:
    """One run for each new file, and none for the same bytes again. Other options go to `dagster.sensor`.

    A file has arrived once it is unchanged for `quiet_seconds` or, with `marker=".done"`, once `<file>.done` is there.
    """
    source = as_source(product.source)
    if not isinstance(source, File) or (product.daily and not source.dated):
        raise DefinitionError(
            f"delivery_sensor needs {product.id} to have one file source, with {DATE_MARK} in its path if it is daily."
        )
    keys = translator or DagsterDataRaftTranslator()
    target = job or dg.AssetSelection.assets(*(keys.key_of(product, port) for port in ports_of(product)))
    partitions = keys.spec_of(product).partitions_def

    @dg.sensor(name=name or plain_name(f"{product.id}_deliveries"), target=target, **options)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        before = {address: _Seen(**seen) for address, seen in json.loads(context.cursor or "{}").items()}
        now, runs = {}, []
        for folder, file, day in _files(source, marker):
            info, address = folder.info(file), folder.uri(file)
            stamp, old = [info.size, info.mtime_ns], before.get(address)
            changed = old is None or old.stamp != stamp
            seen = now[address] = (
                _Seen(stamp, time.time(), sha256=old.sha256 if old else None) if changed or not old else old
            )
            if marker:
                whole = (done := folder.info(file + marker)).is_file and done.mtime_ns >= info.mtime_ns
            else:
                whole = not changed and time.time() - seen.since >= quiet_seconds
            if seen.settled or not whole or (day and partitions and not partitions.has_partition_key(str(day))):
                continue
            try:
                sha256 = Blob(address, (folder, file), stamp=(info.size, info.mtime_ns)).sha256
            except SourceError:
                continue
            if sha256 != seen.sha256:
                tags = {FILE_TAG: f"{product.id}:{address}"} | ({DATE_TAG: str(day)} if day and not partitions else {})
                runs.append(
                    dg.RunRequest(f"{day or ''}:{sha256}", tags=tags, partition_key=str(day) if partitions else None)
                )
            seen.settled, seen.sha256 = True, sha256
        cursor = json.dumps({address: asdict(seen) for address, seen in now.items()})
        return dg.SensorResult(runs, cursor=cursor, skip_reason=None if runs else "No new file has arrived whole.")

    return sensor


def _files(source: File, marker: str | None) -> Iterator[tuple[Folder, str, date | None]]:
    """The source's files, with the business date that each one's path names."""
    template = canonical(source.path)
    try:
        files = source.files(template.replace(DATE_MARK, _DATE))
    except MissingSourceError:
        return
    dated = re.compile(
        re.escape(template.partition(DATE_MARK)[0]).replace(r"\*", ".*?").replace(r"\?", ".") + f"({_DATE})"
    )
    for folder, name in files:
        if marker and name.endswith(marker):
            continue
        try:
            yield (
                folder,
                name,
                date.fromisoformat(match[1]) if source.dated and (match := dated.match(folder.uri(name))) else None,
            )
        except ValueError:
            continue
