"""Releases that Dagster did not make, such as a rollback, as the events that a step would have reported."""

from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg

from dataraft_core.definition.product import Product
from dataraft_core.definition.release import Release
from dataraft_core.execution.cache import restore
from dataraft_core.execution.journal import Journal, unfinished_ids
from dataraft_core.execution.result import Result
from dataraft_dagster.checks import check_groups, gate_outcome
from dataraft_dagster.metadata import recorded, release_metadata
from dataraft_dagster.resource import DataRaftResource
from dataraft_dagster.runs import DAGSTER_RUN
from dataraft_dagster.sensors.instance import Evaluations
from dataraft_dagster.translator import DagsterDataRaftTranslator

Unfinished = dict[str, dict[str, list[str]]]
"""By product and run id, the ports already reported of a publication that has more to write."""


def made_outside(
    context: dg.SensorEvaluationContext,
    product: Product,
    releases: Sequence[Release],
    unfinished: Unfinished,
    resource: DataRaftResource,
    keys: DagsterDataRaftTranslator,
) -> Iterator[dg.AssetMaterialization | dg.AssetCheckEvaluation]:
    """A release comes with its own checks, lest an earlier one's stand for it. Later ports follow as they commit."""
    reported, evaluations = unfinished.pop(product.id, {}), Evaluations(context)
    for release in releases:
        if DAGSTER_RUN not in release.provenance:
            reported[release.run_id] = []
            key, day = keys.key_of(product), release.provenance["business_date"] if product.daily else None
            yield _materialization(key, release_metadata(release), day)
            result = Result(product, release.run_id)
            restore(result, release.provenance)
            for group in check_groups(product):
                yield evaluations.new(key, day, gate_outcome(group, result, show_values=False))

    for run_id, ports in reported.items():
        workdir = resource.settings(product).workdir
        # Asked first, so that a run which ends meanwhile is looked at once more.
        if run_id in unfinished_ids(workdir, product.id):
            unfinished.setdefault(product.id, {})[run_id] = ports
        if not (journal := Journal.load(workdir, product.id, run_id)):
            continue
        details = {"release": journal.ports[journal.port_order[0]].details.get("release")}
        details |= recorded(journal.provenance, "rollback", "waivers")
        day = journal.provenance["business_date"] if product.daily else None
        for port in list(product.outputs)[1:]:
            if port not in ports and port in journal.ports and journal.ports[port].status == "published":
                ports.append(port)
                yield _materialization(keys.key_of(product, port), details, day)


def _materialization(key: dg.AssetKey, details: dict[str, Any], day: str | None) -> dg.AssetMaterialization:
    tags = {"dagster/data_version": details["release"], "dagster/data_version_is_user_provided": "true"}
    return dg.AssetMaterialization(key, "Published outside Dagster.", details, day, tags)
