"""A sensor that runs `sync` when a port is behind or a slice is stale."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import dagster as dg

from dataraft_core import Bundle, Product
from dataraft_core.api.orchestration import Rebuilding, digest_of, frozen, state_of, sync_ports
from dataraft_dagster.internals import has_unfinished_run
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.sensors.looking import Looking, placed, survey_of

TRIES_AGAIN_AFTER = 3600


def sync_sensor(
    products: Product | Bundle | Sequence[Product | Bundle], *, name: str = "dataraft_sync", **options: Any
) -> dg.SensorDefinition:
    """Return a sensor that sends ports what they are owed and rebuilds stale slices, in a run of `<name>_job`.

    What that run cannot put right is tried again once an hour. `release_sensor` shows the releases that it makes.

    Args:
        products: One product or bundle, or several. No other is written.
        name: The sensor's name.
        **options: Those of `dagster.sensor`.
    """
    subjects = frozen.one_or_many(products)
    description = "Sends ports what they have missed or lost, and rebuilds what is stale."

    @dg.op(name=f"{name}_op", description=description)
    def sync(context: dg.OpExecutionContext, dataraft: DataRaftResource) -> None:
        with dataraft.redacting():
            failures: list[str] = []
            rebuilding = Rebuilding(survey_of(subjects, dataraft), dataraft.evidence, only_asked=True)
            at_ports = sync_ports(placed(subjects, dataraft), evidence=dataraft.evidence, not_erased=failures.append)
            for results in (at_ports, rebuilding.results()):
                for result in results:
                    context.log.info(f"{result.title}: {result.status}")
                    failures += [str(result.failure)] if result.failure else []
            for finding in rebuilding.left_over():
                context.log.warning(f"{finding.sentence} Run: {finding.action}")
        if failures:
            raise dg.Failure("\n".join(failures[:20]), allow_retries=False)

    @dg.job(name=f"{name}_job", description=description)
    def job() -> None:
        sync()

    @dg.sensor(name=name, job=job, **{"description": description, "minimum_interval_seconds": 60, **options})
    def sensor(context: dg.SensorEvaluationContext, dataraft: DataRaftResource) -> dg.SensorResult:
        looking = Looking(**json.loads(context.cursor or "{}"))
        if has_unfinished_run(context, name) or not looking.is_due(context.instance):
            return dg.SensorResult(skip_reason="Nothing has happened, or its last run is under way.")
        with dataraft.redacting():
            survey = survey_of(subjects, dataraft)
            findings = [each for each in state_of(survey).findings if each.is_for_sync]
        cursor = json.dumps(asdict(looking))
        if not findings:
            return dg.SensorResult([], "No port is behind its lake, and nothing is stale.", cursor)
        releases = [each.current.id for each in survey.lineage.known.values() if each.current]
        key = digest_of([each.subject for each in findings], releases, looking.looked_at // TRIES_AGAIN_AFTER)
        return dg.SensorResult([dg.RunRequest(key[:16])], cursor=cursor)

    return sensor
