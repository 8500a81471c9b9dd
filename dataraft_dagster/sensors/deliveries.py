"""A sensor that starts a product's run when its file has arrived whole."""

import json
import time
from dataclasses import asdict, dataclass
from typing import Any

import dagster as dg

from dataraft_core import ExecutionConfig, Product, SourceError
from dataraft_core.api.orchestration import ArrivedFile, Inbox, digest_of
from dataraft_dagster.specs.names import plain_name
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator, ports_of
from dataraft_dagster.step.failures import redacting
from dataraft_dagster.step.request import DATE_TAG, FILE_TAG


@dataclass
class _Seen:
    """What the sensor's cursor keeps of a file."""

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
    """Return a sensor that starts one run for each new file, and none for the same bytes again.

    Args:
        product: A product with one file source.
        job: What to run. The default is all of the product's ports.
        quiet_seconds: A file has arrived once it is unchanged for this long.
        marker: With `".done"`, a file has arrived once `<file>.done` is there instead.
        name: The sensor's name.
        translator: That of the product's assets.
        **options: Those of `dagster.sensor`.

    Raises:
        DefinitionError: The product has another source, or is daily without `{business_date}` in its path.
    """
    # This refuses a product without such a source while the definitions load.
    Inbox(product)
    keys = translator or DagsterDataRaftTranslator()
    name = name or plain_name(f"{product.id}_deliveries")
    assets = [keys.key_of(product, port) for port in ports_of(product)]
    target = job or dg.define_asset_job(f"{name}_job", assets, description=f"Checks and publishes {product.id}.")
    partitions = keys.spec_of(product).partitions_def
    description = f"Runs {product.id} for each new file, once it has arrived whole."

    def is_whole(file: ArrivedFile, old: _Seen | None) -> bool:
        if marker:
            return file.is_marked(marker)
        return old is not None and _seen(file, old) is old and time.time() - old.since >= quiet_seconds

    @dg.sensor(name=name, target=target, **{"description": description, **options})
    @redacting(product.id, (product.execution or ExecutionConfig()).workdir, show_values=False)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        before = {address: _Seen(**seen) for address, seen in json.loads(context.cursor or "{}").items()}
        inbox, now, runs = Inbox(product), dict[str, _Seen](), []
        for files in inbox.deliveries(marker):
            day, known = files[0].day, [_seen(file, before.get(file.address)) for file in files]
            now |= {file.address: seen for file, seen in zip(files, known, strict=True)}
            if day and partitions and not partitions.has_partition_key(str(day)):
                continue
            if all(seen.settled for seen in known) or not all(
                is_whole(file, before.get(file.address)) for file in files
            ):
                continue
            try:
                hashes = [file.sha256() for file in files]
            except SourceError:
                continue
            is_first = not any(seen.sha256 for seen in known)
            if hashes != [seen.sha256 for seen in known] and not inbox.was_published(files, hashes, ever=is_first):
                key = f"{day or ''}:{digest_of(hashes)}"
                if not is_first:
                    # Dagster runs no key twice, but a file may go back to bytes that it had before.
                    key += f":{max(file.mtime_ns for file in files)}"
                runs.append(_request(product, files[0], key, partitions is not None))
            for seen, sha256 in zip(known, hashes, strict=True):
                seen.settled, seen.sha256 = True, sha256
        cursor = json.dumps({address: asdict(seen) for address, seen in now.items()})
        return dg.SensorResult(runs, cursor=cursor, skip_reason=None if runs else "No new file has arrived whole.")

    return sensor


def _seen(file: ArrivedFile, old: _Seen | None) -> _Seen:
    stamp = [file.size, file.mtime_ns]
    if old is None:
        return _Seen(stamp, time.time())
    return old if old.stamp == stamp else _Seen(stamp, time.time(), sha256=old.sha256)


def _request(product: Product, file: ArrivedFile, key: str, partitioned: bool) -> dg.RunRequest:
    tags = {}
    if not product.daily:
        tags[FILE_TAG] = f"{product.id}:{file.address}"
    if partitioned:
        return dg.RunRequest(key, tags=tags, partition_key=str(file.day))
    if file.day:
        tags[DATE_TAG] = str(file.day)
    return dg.RunRequest(key, tags=tags)
