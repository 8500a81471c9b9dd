"""What the UI shows of a publication. It holds counts and names, never a cell value."""

from collections.abc import Mapping
from typing import Any

import dagster as dg

from dataraft_core import BundleRelease, Receipt, Release, Result
from dataraft_core.api.orchestration import ChangeCounts, Record, absent_by_product, gaps_of, lineage_of, type_name
from dataraft_dagster.specs.columns import columns_named, table_lineage

STATUS, RUN = "dataraft/status", "dataraft/run_id"


def port_metadata(result: Result, receipt: Receipt, input_keys: Mapping[str, dg.AssetKey]) -> dict[str, Any]:
    product = result.definition
    found: dict[str, Any] = run_metadata(result) | {"dagster/uri": receipt.address}
    found["dagster/partition_row_count" if product.partition_by else "dagster/row_count"] = result.rows
    if result.release:
        found["release"] = result.release.id
    if result.release and product.changes:
        found["dagster/row_count"] = result.release.rows
    if result.plan.ports[receipt.port].view:
        found |= _view_metadata(result, receipt)
    elif result.delivery and set(result.delivery.schema.names) != set(product.columns):
        types = {field.name: type_name(field.type) for field in result.delivery.schema}
        found["dagster/column_schema"] = columns_named(types)
    if receipt.details.get("unchanged"):
        found["unchanged"] = "It held this table already, so nothing was written."
    if receipt.port == result.plan.first_port.name and result.rows_replaced:
        found["rows_replaced"] = result.rows_replaced
    if result.waivers:
        found["waivers"] = dg.MetadataValue.json([dict(waiver) for waiver in result.waivers])
    if receipt.port == result.plan.first_port.name:
        found["inputs"] = dg.MetadataValue.json(dict(result.inputs))
        if result.release and not receipt.details.get("unchanged"):
            found |= release_metadata(result.release)
        if input_keys:
            found["dagster/column_lineage"] = table_lineage(lineage_of(result), input_keys)
    return {name: value for name, value in found.items() if value is not None}


def _view_metadata(result: Result, receipt: Receipt) -> dict[str, Any]:
    """Return what a port with a view got, in place of what the product has. A count that is unknown is None."""
    view = receipt.details.get("view", {})
    found: dict[str, Any] = {"dagster/row_count": None, "dagster/partition_row_count": None}
    if view:
        found["dagster/column_schema"] = columns_named(view["columns"])
    if view and not result.definition.changes:
        found["dagster/partition_row_count" if result.definition.partition_by else "dagster/row_count"] = view["rows"]
    return found


def release_metadata(release: Release) -> dict[str, Any]:
    """Return all that a release says of itself, whoever published it."""
    record = release.record
    found = {"release": release.id, "dagster/uri": release.uri, "dagster/row_count": release.rows, RUN: release.run_id}
    found |= {"validation": record.verdict, "digest": record.digest}
    if record.partition_by:
        found["dagster/partition_row_count"] = record.rows
    return found | _change_counts(record.changes) | decisions(record) | _inputs(record)


def bundle_metadata(release: BundleRelease) -> dict[str, Any]:
    found = {"release": release.id, "members": dg.MetadataValue.json(dict(release.release_ids)), RUN: release.run_id}
    return found | decisions(release.record) | _inputs(release.record)


def _change_counts(counts: ChangeCounts | None) -> dict[str, int]:
    if not counts:
        return {}
    return {f"rows_{name}": getattr(counts, name) for name in ("inserted", "updated", "deleted", "unchanged")}


def decisions(record: Record) -> dict[str, Any]:
    """Return who rolled back or waived, and why."""
    found = {}
    if record.rollback:
        found["rollback"] = dg.MetadataValue.json(vars(record.rollback))
    if record.waivers:
        found["waivers"] = dg.MetadataValue.json(list(record.waivers))
    return found


def _inputs(record: Record) -> dict[str, Any]:
    found: dict[str, Any] = {"inputs": dg.MetadataValue.json(dict(record.inputs))} if record.inputs else {}
    if absent := absent_by_product(gaps_of("", record)):
        found["gaps"] = " ".join(f"{product} had not published {named}." for product, named in absent.items())
    return found


def run_metadata(result: Result) -> dict[str, Any]:
    found: dict[str, Any] = {RUN: result.run_id}
    if result.checks or result.ok:
        found |= {"validation": result.validation, "digest": result.digest, "rows_read": result.rows_read}
    if result.rows_set_aside > 0:
        found["rows_set_aside"] = result.rows_set_aside
    if result.ok or result.release:
        found |= _change_counts(result.changes)
    if result.reject_file:
        found["reject_file"] = dg.MetadataValue.path(result.reject_file)
    if result.report_file:
        found["report_file"] = dg.MetadataValue.path(result.report_file)
    return found


def outcome_metadata(result: Result, status: str) -> dict[str, Any]:
    """For a run that did not materialize everything."""
    checks = {
        check.name: f"{check.status}: {check.failed:,} of {check.total:,}"
        for check in result.checks.values()
        if check.status != "passed"
    }
    ports = {name: receipt.status for name, receipt in result.ports.items()}
    details = {name: dg.MetadataValue.json(value) for name, value in (("checks", checks), ("ports", ports)) if value}
    found = {STATUS: status, **run_metadata(result), **details}
    if result.business_date:
        found["business_date"] = result.definition.label(result.business_date)
    if result.partition:
        found["partition"] = result.partition
    return found
