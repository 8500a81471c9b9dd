"""A sensor that starts a product's run when its file has arrived whole."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import dagster as dg

from dataraft_core import Bundle, ExecutionConfig, Product, SourceError
from dataraft_core.api.orchestration import ArrivedFile, Inbox, choices, digest_of, products_in, targets_of
from dataraft_dagster import internals
from dataraft_dagster.sensors.budget import Budget
from dataraft_dagster.sensors.jobs import (
    job_of,
    keys_in,
    latest_materialization,
    leading_spec,
    run_request,
    with_assets,
)
from dataraft_dagster.specs.names import plain_name
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator
from dataraft_dagster.step.failures import redacting
from dataraft_dagster.step.request import FILE_TAG

RUNS_A_TICK = 200
WAITS_FOR_REFERENCES = 7 * 24 * 3600
"""For so many seconds after it arrived, a file that only references blocked is tried again when they have more."""


@dataclass
class _Seen:
    """What the sensor's cursor keeps of a file."""

    stamp: list[int]
    """The size and modification time."""
    since: float
    settled: bool = False
    sha256: str | None = None
    """Of the bytes for which a run was last requested."""
    changes: int = 0
    """How often its bytes have changed."""
    tried: tuple[str, int] | None = None
    """The key of that run and the referenced products' latest materialization then, while it may be tried again."""


def delivery_sensor(
    product: Product | Bundle,
    job: Any = None,
    *,
    quiet_seconds: float = 30,
    marker: str | None = None,
    name: str | None = None,
    translator: DagsterDataRaftTranslator | None = None,
    **options: Any,
) -> dg.SensorDefinition:
    """Return a sensor that starts one run for each new file, and none for the same bytes again.

    A period waits for the files of all members, and for those that rules read.
    A file that came before the rows that it refers to is tried again once their product has been published.

    Args:
        product: A product with one file source, or a bundle whose members have some.
        job: What to run. The default is all of the product's ports.
        quiet_seconds: A file has arrived once it is unchanged for this long.
        marker: With `".done"`, a file has arrived once `<file>.done` is there instead.
        name: The sensor's name.
        translator: That of the product's assets.
        **options: Those of `dagster.sensor`.

    Raises:
        DefinitionError: The product has another source, or has periods without `{business_date}` in its path.
    """
    # This refuses a product without such a source while the definitions load.
    Inbox(product)
    keys = translator or DagsterDataRaftTranslator()
    name = name or plain_name(f"{product.id}_deliveries")
    spec, parts = leading_spec(product, keys), {each.id: each for each in with_assets(product)}
    referred = [keys.spec_of(other) for each in parts.values() for other in each.upstream if other.id not in parts]
    options.setdefault("description", f"Runs {product.id} for each new file, once it has arrived whole.")

    def is_whole(file: ArrivedFile, old: _Seen | None) -> bool:
        if marker:
            return file.is_marked(marker)
        return old is not None and _seen(file, old) is old and time.time() - old.since >= quiet_seconds

    @dg.sensor(name=name, target=job or job_of(product, name, keys), **options)
    @redacting(product.id, (parts[product.id].execution or ExecutionConfig()).workdir, show_values=False)
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        before = {address: _Seen(**seen) for address, seen in json.loads(context.cursor or "{}").items()}
        inbox, now, runs, passed_over = Inbox(product), dict[str, _Seen](), list[dg.RunRequest](), []
        refused, budget, has_read = dict[str, None](), Budget(), False
        newest = max((latest_materialization(context.instance, other) for other in referred), default=0)
        partitions, each, started = keys_in(context, spec, product), parts[product.id].each, []
        for files in inbox.deliveries(marker):
            run, known = files[0].slice, [_seen(file, before.get(file.address)) for file in files]
            now |= {file.address: seen for file, seen in zip(files, known, strict=True)}
            if len(runs) >= RUNS_A_TICK or (has_read and budget.is_spent):
                continue
            if all(seen.settled for seen in known):
                key = _key_to_try_again(context, product, spec, known[0], newest)
                # Someone may have published it meanwhile, as with a waiver.
                if key and inbox.was_published(files, [str(seen.sha256) for seen in known], ever=True):
                    continue
            elif each and (problem := each.problem_of(run.value)):
                refused[problem] = None
                continue
            elif not partitions.can_run(run):
                passed_over.append(files[0].address.rpartition("/")[2])
                continue
            elif all(is_whole(file, before.get(file.address)) for file in files):
                key, has_read = _key_if_new(inbox, files, known), True
            else:
                continue
            if key:
                known[0].tried = (key, newest) if referred else None
                is_implied = product.period or each or files[0].is_implied
                tags = {} if is_implied else {FILE_TAG: f"{product.id}:{files[0].address}"}
                runs.append(run_request(partitions, run, key, **tags))
                started.append(run)
        reason = "No new file has arrived whole."
        if passed_over:
            reason += (
                f" These name no partition: {choices(passed_over[-5:])}. A file must be dated by the start of an open "
                "period, and waits until that period's partition appears."
            )
        for problem in refused:
            reason += f" Its files are passed over: {problem}"
            context.log.warning(f"Its files are passed over: {problem}")
        cursor = json.dumps({address: asdict(seen) for address, seen in now.items()})
        added = partitions.additions(started, context.instance) if each else []
        return dg.SensorResult(runs, None if runs else reason, cursor, dynamic_partitions_requests=added)

    return sensor


def _seen(file: ArrivedFile, old: _Seen | None) -> _Seen:
    stamp = [file.size, file.mtime_ns]
    if old is None:
        return _Seen(stamp, time.time())
    return (
        old
        if old.stamp == stamp
        else _Seen(stamp, time.time(), sha256=old.sha256, changes=old.changes, tried=old.tried)
    )


def _key_if_new(inbox: Inbox, files: Sequence[ArrivedFile], known: Sequence[_Seen]) -> str | None:
    """Note the bytes of a delivery that has arrived whole, and return a run key unless they have had their run."""
    try:
        hashes = [file.sha256() for file in files]
    except SourceError:
        return None
    is_first, key = not any(seen.sha256 for seen in known), None
    is_other = hashes != [seen.sha256 for seen in known]
    if is_other and (
        not inbox.was_published(files, hashes, ever=is_first) or (not is_first and inbox.ends_failure(files))
    ):
        key = f"{files[0].slice.file_name if any(files[0].slice) else ''}:{digest_of(hashes)}"
        if not is_first:
            # Dagster runs no key twice, but a file may go back to bytes that it had before.
            known[0].changes += 1
            key += f":{max(file.mtime_ns for file in files)}:{known[0].changes}"
    for seen, sha256 in zip(known, hashes, strict=True):
        seen.settled, seen.sha256 = True, sha256
    return key


def _key_to_try_again(
    context: dg.SensorEvaluationContext, subject: Product | Bundle, spec: dg.AssetSpec, seen: _Seen, newest: int
) -> str | None:
    """Return a run key if only references kept the file out, and their products have been published since."""
    if not seen.tried or seen.tried[1] >= newest:
        return None
    key, tried_at = seen.tried
    run = internals.run_with_key(context, key)
    if run and not run.is_finished:
        return None
    seen.tried = None
    if not run or not run.is_failure or time.time() - seen.since > WAITS_FOR_REFERENCES:
        return None
    if any(internals.materializations(run.run_id, context.instance)):
        return None
    products = products_in([subject])
    if any(map(_is_replaced_whole, products)) and latest_materialization(context.instance, spec) > tried_at:
        # It could undo a later file.
        return None
    failed = {
        check.check_name
        for check in internals.check_evaluations(run.run_id, context.instance)
        if check.blocking and not check.passed and check.severity == dg.AssetCheckSeverity.ERROR
    }
    if not failed <= {plain_name(name) for product in products for name in product.references}:
        return None
    return f"{key.partition(' ')[0]} {newest}"


def _is_replaced_whole(product: Product) -> bool:
    replaces = not product.outputs or any(port.mode != "append" for port in targets_of(product).values())
    return replaces and not (product.period or product.changes)
