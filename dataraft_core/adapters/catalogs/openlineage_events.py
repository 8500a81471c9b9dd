"""An evidence record as OpenLineage events. This module needs the official client."""

import functools
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from openlineage.client import facet_v2 as facets
from openlineage.client.event_v2 import InputDataset, Job, OutputDataset, Run, RunEvent, RunState

from dataraft_core.definition.address import is_url
from dataraft_core.definition.dates import as_business_date
from dataraft_core.definition.period import period_named_by, period_of

PRODUCER = "urn:dataraft"
Name = tuple[str, str]
"""A dataset's namespace and name."""


def events_of(record: Mapping[str, Any], namespace: str) -> tuple[RunEvent, RunEvent]:
    """Return a START event and a terminal one. The same record always gives the same two.

    No event may follow a terminal one, so each attempt is a run of its own. The tag `run_id` joins them.
    """
    told, began = _Record(record, namespace), record["lifecycle"][0]["at"]
    attempt = f"{PRODUCER}:{namespace}:{record['product']}:{record['run_id']}:{began}"
    run_id = str(uuid.uuid5(uuid.NAMESPACE_URL, attempt))
    event = functools.partial(RunEvent, job=told.job(), producer=PRODUCER)
    inputs, outputs = list(told.inputs()), list(told.outputs())
    start = event(
        eventType=RunState.START,
        eventTime=began,
        run=Run(run_id, told.schedule()),
        inputs=[InputDataset(dataset.namespace, dataset.name) for dataset in inputs],
    )
    end = event(
        eventType=RunState.FAIL if told.failed else RunState.COMPLETE,
        eventTime=record["finished_at"],
        run=Run(run_id, told.schedule() | told.outcome()),
        inputs=inputs,
        outputs=outputs,
    )
    return start, end


def dataset_name(address: str) -> Name:
    """Where data lives, as OpenLineage's naming conventions spell it, so that other tools' events join up too."""
    if not is_url(address):
        return "file", address
    url = urlsplit(address.replace("#", "%23").replace("?", "%3F"))
    if url.scheme in ("postgres", "postgresql"):
        server = url.netloc if url.port else f"{url.netloc}:5432"
        return f"postgres://{server}", url.path.strip("/").replace("/", ".")
    if url.netloc:
        return f"{url.scheme}://{url.netloc}", url.path.strip("/") or "/"
    return url.scheme, url.path[1:]


@dataclass(frozen=True)
class _Record:
    record: Mapping[str, Any]
    namespace: str

    @property
    def failed(self) -> bool:
        return self.record["status"] not in ("completed", "published", "cached")

    def job(self) -> Job:
        kind = _facet(facets.job_type_job.JobTypeJobFacet, "BATCH", "DATARAFT", "PRODUCT")
        return Job(self.namespace, self.record["product"], {"jobType": kind})

    def schedule(self) -> dict[str, Any]:
        if not (day := self.record["business_date"]):
            return {}
        stored = self.record["partition_by"]
        period = period_of(stored) if isinstance(stored, Mapping) else period_named_by(day)
        zone = ZoneInfo(period.timezone)
        begins, ends = (moment.astimezone(zone).isoformat() for moment in period.instants(as_business_date(day)))
        return {"nominalTime": _facet(facets.nominal_time_run.NominalTimeRunFacet, begins, ends)}

    def outcome(self) -> dict[str, Any]:
        ours = {key: self.record[key] for key in ("run_id", "status", "validation")}
        tags = [facets.tags_run.TagsRunFacetFields(key, value, "DATARAFT") for key, value in ours.items() if value]
        found = {"tags": _facet(facets.tags_run.TagsRunFacet, tags)}
        if error := self.record["error"]:
            found["errorMessage"] = _facet(facets.error_message_run.ErrorMessageRunFacet, error["message"], "python")
        if checks := self.record["checks"]:
            tests = [facets.test_run.TestExecution(type=_kind(check), **_verdict(check)) for check in checks]
            found["test"] = _facet(facets.test_run.TestRunFacet, tests)
        return found

    def inputs(self) -> Iterator[InputDataset]:
        named = {self._input_name(label): read for label, read in self.record["inputs"].items()}
        return (InputDataset(*name, facets=_version(read)) for name, read in named.items())

    def outputs(self) -> Iterator[OutputDataset]:
        """Only ports that hold this delivery. A product with none is a dataset itself, for consumers to join."""
        record, product, described = self.record, self.record["product"], self._described()
        statistics = facets.output_statistics_output_dataset.OutputStatisticsOutputDatasetFacet
        written = {"outputStatistics": _facet(statistics, 0 if record["status"] == "cached" else record["rows"])}
        for number, (port, receipt) in enumerate(record["ports"].items()):
            if receipt["status"] == "published":
                name = self._name(receipt["address"], f"{product}.{port}" if number else product)
                own, count = described, written
                if view := receipt["details"].get("view"):
                    fields = [facets.schema_dataset.SchemaDatasetFacetFields(*each) for each in view["columns"].items()]
                    own = {"schema": _facet(facets.schema_dataset.SchemaDatasetFacet, fields)}
                    count = {"outputStatistics": _facet(statistics, view["rows"])}
                yield OutputDataset(*name, count, facets=own | _version(receipt["details"]))
        if not record["ports"] and not self.failed:
            yield OutputDataset(self.namespace, product, written, facets=described)

    def _described(self) -> dict[str, Any]:
        record, schema, found = self.record, facets.schema_dataset, {}
        if columns := record["columns"]:
            fields = [schema.SchemaDatasetFacetFields(one["name"], one["type"], one["description"]) for one in columns]
            found["schema"] = _facet(schema.SchemaDatasetFacet, fields)
        if traced := record["column_lineage"]:
            lineage = facets.column_lineage_dataset
            made = {
                column: lineage.Fields([lineage.InputField(*self._input_name(label), name) for label, name in origins])
                for column, origins in traced.items()
            }
            found["columnLineage"] = _facet(lineage.ColumnLineageDatasetFacet, made)
        if record["checks"]:
            quality = facets.data_quality_assertions_dataset
            assertions = [
                quality.Assertion(
                    _kind(check),
                    check["status"] == "passed",
                    check["name"].partition(":")[2] or None,
                    **_verdict(check),
                )
                for check in record["checks"]
            ]
            found["dataQualityAssertions"] = _facet(quality.DataQualityAssertionsDatasetFacet, assertions)
        if text := record["description"]:
            found["documentation"] = _facet(facets.documentation_dataset.DocumentationDatasetFacet, text)
        if owner := record["owner"]:
            ownership = facets.ownership_dataset
            found["ownership"] = _facet(ownership.OwnershipDatasetFacet, [ownership.Owner(owner)])
        return found

    def _input_name(self, label: str) -> Name:
        read = self.record["inputs"][label]
        address = read.get("address") or (read.get("uri") if "release" in read else None)
        return self._name(address, read.get("product") or f"{self.record['product']}:{label}")

    def _name(self, address: str | None, otherwise: str) -> Name:
        if not address:
            return self.namespace, otherwise
        for start, location in self.record.get("locations", {}).items():
            if address == start or address.startswith(f"{start}/"):
                return dataset_name(location + address.removeprefix(start))
        return dataset_name(address)


def _version(details: Mapping[str, Any]) -> dict[str, Any]:
    version = facets.dataset_version_dataset.DatasetVersionDatasetFacet
    return {"version": _facet(version, str(details["release"]))} if details.get("release") else {}


def _kind(check: Mapping[str, Any]) -> str:
    return check["name"].partition(":")[0]


def _verdict(check: Mapping[str, Any]) -> dict[str, Any]:
    """Only a check that passed passes: one that warned, was waived or crashed is a failure."""
    status = check["status"]
    blocking = status in ("failed", "error") or (status in ("passed", "skipped") and check["action"] == "block")
    return {
        "name": check["name"],
        "status": {"passed": "pass", "skipped": "skip"}.get(status, "fail"),
        "severity": "error" if blocking else "warn",
        "description": check["message"] or None,
        "params": {key: check[key] for key in ("status", "failed", "total")},
    }


def _facet(kind: Any, *values: Any) -> Any:
    return kind(*values, producer=PRODUCER)
