"""A sensor that starts a product's run when its file has arrived whole."""

import functools
import json
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

import dagster as dg

from dataraft_core.adapters.file import DATE_MARK, File
from dataraft_core.api.shorthand import as_source, resolved
from dataraft_core.definition.address import canonical
from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.delivery.digest import delivery_digest, digest_of
from dataraft_core.errors import DefinitionError, MissingSourceError, SourceError
from dataraft_core.storage.blob import Blob
from dataraft_core.storage.folder import Folder
from dataraft_core.storage.workdir import Workdir
from dataraft_dagster.failures import redacting
from dataraft_dagster.names import plain_name
from dataraft_dagster.request import DATE_TAG, FILE_TAG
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


@dataclass(frozen=True)
class _File:
    folder: Folder
    name: str
    day: date | None
    """The business date that its path names."""
    size: int
    mtime_ns: int

    @property
    def address(self) -> str:
        return self.folder.uri(self.name)

    def seen(self, old: _Seen | None) -> _Seen:
        stamp = [self.size, self.mtime_ns]
        return old if old and old.stamp == stamp else _Seen(stamp, time.time(), sha256=old.sha256 if old else None)

    def is_whole(self, old: _Seen | None, quiet_seconds: float, marker: str | None) -> bool:
        if marker:
            done = self.folder.file(self.name + marker)
            return done is not None and done.mtime_ns >= self.mtime_ns
        return old is not None and self.seen(old) is old and time.time() - old.since >= quiet_seconds

    def sha256(self) -> str:
        return Blob(self.address, (self.folder, self.name), stamp=(self.size, self.mtime_ns)).sha256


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
    name = name or plain_name(f"{product.id}_deliveries")
    target = job or dg.define_asset_job(f"{name}_job", [keys.key_of(product, port) for port in ports_of(product)])
    partitions = keys.spec_of(product).partitions_def
    description = f"Runs {product.id} for each new file, once it has arrived whole."
    workdir = Workdir(product.execution.workdir if product.execution else None)

    @dg.sensor(name=name, target=target, **{"description": description, **options})
    @redacting(workdir, show_values=False)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        before = {address: _Seen(**seen) for address, seen in json.loads(context.cursor or "{}").items()}
        now: dict[str, _Seen] = {}
        runs = []
        releases = functools.cache(lambda: _releases(product))
        for files in _deliveries(source, marker, by_date=bool(product.daily)):
            now |= {file.address: file.seen(before.get(file.address)) for file in files}
            day, known = files[0].day, [now[file.address] for file in files]
            if all(seen.settled for seen in known) or (
                day and partitions and not partitions.has_partition_key(str(day))
            ):
                continue
            if not all(file.is_whole(before.get(file.address), quiet_seconds, marker) for file in files):
                continue
            try:
                hashes = [file.sha256() for file in files]
            except SourceError:
                continue
            if hashes != [seen.sha256 for seen in known] and not _is_among(releases(), day, hashes):
                tags = {} if product.daily else {FILE_TAG: f"{product.id}:{files[0].address}"}
                tags |= {DATE_TAG: str(day)} if day and not partitions else {}
                key = f"{day or ''}:{digest_of(hashes)}"
                runs.append(dg.RunRequest(key, tags=tags, partition_key=str(day) if partitions else None))
            for seen, sha256 in zip(known, hashes, strict=True):
                seen.settled, seen.sha256 = True, sha256
        cursor = json.dumps({address: asdict(seen) for address, seen in now.items()})
        return dg.SensorResult(runs, cursor=cursor, skip_reason=None if runs else "No new file has arrived whole.")

    return sensor


def _releases(product: Product) -> Sequence[Release]:
    product = resolved(product)
    return product.primary.releases(product.id) if product.keeps_releases else ()


def _is_among(releases: Iterable[Release], day: date | None, hashes: Sequence[str]) -> bool:
    """Whether these bytes were published without the sensor: by hand, or before it was started."""
    inputs = {"input": digest_of(*hashes)}
    return any(
        release.provenance["digest"]
        == delivery_digest(release.product, day or release.provenance["business_date"], inputs)
        for release in releases
    )


def _deliveries(source: File, marker: str | None, by_date: bool) -> Iterable[list[_File]]:
    """A daily run replaces its date, so all of a date's files are one delivery. Otherwise each file is."""
    groups: dict[object, list[_File]] = {}
    for file in _files(source, marker):
        groups.setdefault(file.day if by_date else file.address, []).append(file)
    return groups.values()


def _files(source: File, marker: str | None) -> Iterator[_File]:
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
        match = dated.match(folder.uri(name)) if source.dated else None
        try:
            day = date.fromisoformat(match[1]) if match else None
        except ValueError:
            continue
        if info := folder.file(name):
            yield _File(folder, name, day, info.size, info.mtime_ns)
