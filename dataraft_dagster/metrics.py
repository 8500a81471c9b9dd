"""Metrics and frozen reports as assets in the group `metrics`, downstream of the products that they measure."""

from collections.abc import Callable, Mapping, Sequence
from datetime import date
from typing import Any

import dagster as dg

from dataraft_core import (
    DefinitionError,
    Lake,
    Metric,
    MetricError,
    Product,
    Query,
    freeze_report,
    list_reports,
    measure,
    read_report,
    verify_report,
)
from dataraft_core.api.orchestration import (
    Measurement,
    Report,
    Selection,
    frozen,
    latest_date,
    measure_selection,
    refuse,
    safe_name,
)
from dataraft_dagster.specs.names import RESOURCE_KEY, plain_name
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator

GROUP = "metrics"
Day = date | str


def build_metric_assets(metric: Metric, *, translator: DagsterDataRaftTranslator | None = None) -> dg.AssetsDefinition:
    """Return the asset `metrics/<name>`. A flow is measured on the whole release, and a stock at its latest date.

    Args:
        metric: The metric, whose `product` must be a `Product`.
        translator: That of the product.
    """
    product = _product_of(metric)
    defined = {name: value for name, value in metric.describe().items() if value and name != "description"}

    def compute(context: dg.AssetExecutionContext) -> dg.MaterializeResult[Any]:
        release = context.resources.dataraft.release(context, product)
        at = latest_date(metric, release) if metric.kind == "stock" else None
        figure = measure(metric, release, at=at)
        about = {
            "value": _plotted(figure),
            "exact_value": str(figure.value),
            "release": release.id,
            "rows": figure.rows,
        }
        if at:
            about["at"] = str(at)
        return dg.MaterializeResult(metadata=about)

    spec = dg.AssetSpec(
        ["metrics", plain_name(metric.name)], description=metric.description or metric.expression, metadata=defined
    )
    return _asset(spec, [product], translator, compute)


def build_report_assets(
    name: str,
    metrics: Metric | Sequence[Metric],
    *,
    lake: Lake | None = None,
    between: tuple[Day, Day] | None = None,
    at: Day | None = None,
    allow_gaps: bool = False,
    translator: DagsterDataRaftTranslator | None = None,
) -> dg.AssetsDefinition:
    """Return the asset `reports/<name>`. Its first materialization freezes the report, and later ones verify it.

    Args:
        name: The report's name.
        metrics: One approved metric or several.
        lake: Where it is kept. The default is the lake of the first metric's product.
        between: The period over which flows are measured. Without `at`, stocks are measured at its last date.
        at: The date at which stocks are measured, and flows too without `between`.
        allow_gaps: Whether dates may be missing.
        translator: That of the metrics' products.

    Raises:
        DefinitionError: A metric is not approved, or names no `Product`.
    """
    asked = [(metric, _product_of(metric), _selection(metric, between, at)) for metric in frozen.one_or_many(metrics)]
    refuse(
        f"{metric.name} is not approved, so it cannot be frozen." for metric, _, _ in asked if not metric.approved_by
    )
    if not asked:
        raise DefinitionError(f"The report {name} needs at least one metric.")
    keys = translator or DagsterDataRaftTranslator()
    inputs = {product.id: keys.key_of(product) for _, product, _ in asked}

    def compute(context: dg.AssetExecutionContext) -> dg.MaterializeResult[Any]:
        resource = context.resources.dataraft
        home = lake or resource.hosted(asked[0][1]).plan.first_port.raw
        if not isinstance(home, Lake):
            raise DefinitionError(f"The report {name} is kept in a lake, but {asked[0][1].id} is not published to one.")
        if name not in list_reports(home):
            figures = [measure_selection(metric, resource.release(context, of), part) for metric, of, part in asked]
            return _report_result(freeze_report(home, name, figures, allow_gaps=allow_gaps), inputs)
        if findings := verify_report(home, name).findings:
            raise MetricError("\n- ".join([f"The report {name} does not verify:", *findings]))
        report = read_report(home, name)
        frozen = {_question(each.metric, each.selection) for each in report.measurements}
        if frozen != {_question(metric, selection) for metric, _, selection in asked}:
            raise DefinitionError(f"The report {name} was frozen with other metrics or dates. Use a new name.")
        return _report_result(report, inputs)

    spec = dg.AssetSpec(
        ["reports", plain_name(safe_name(name))], description=f"Frozen: {', '.join(each[0].name for each in asked)}."
    )
    return _asset(spec, [product for _, product, _ in asked], translator, compute)


def _asset(
    spec: dg.AssetSpec,
    products: Sequence[Product],
    translator: DagsterDataRaftTranslator | None,
    compute: Callable[[dg.AssetExecutionContext], dg.MaterializeResult[Any]],
) -> dg.AssetsDefinition:
    keys = dict.fromkeys(map((translator or DagsterDataRaftTranslator()).key_of, products))
    spec = spec.replace_attributes(deps=list(keys), group_name=GROUP, kinds={"duckdb"})

    @dg.multi_asset(name="_".join(spec.key.path), specs=[spec], required_resource_keys={RESOURCE_KEY})
    def asset(context: dg.AssetExecutionContext) -> dg.MaterializeResult:  # type: ignore[type-arg]
        with context.resources.dataraft.redacting(products[0]):
            return compute(context)

    return asset


def _product_of(metric: Metric) -> Product:
    if not isinstance(metric.product, Product):
        raise DefinitionError(f"In Dagster, the metric {metric.name} needs product=, as a Product and not an id.")
    return metric.product


def _selection(metric: Metric, between: tuple[Day, Day] | None, at: Day | None) -> Selection:
    if metric.kind == "stock":
        return Selection.of(metric, at=at or (between and between[1]))
    return Selection.of(metric, between=between) if between else Selection.of(metric, at=at)


def _question(metric: Metric | Query, selection: Selection) -> str:
    return repr((metric.replace(description=None).describe(), selection))


def _plotted(figure: Measurement) -> int | float:
    """The UI plots integers and floats, but not decimals."""
    return figure.value if isinstance(figure.value, int) else float(figure.value)


def _report_result(report: Report, keys: Mapping[str, dg.AssetKey]) -> dg.MaterializeResult[Any]:
    metadata: dict[str, Any] = {f"value/{each.metric.name}": _plotted(each) for each in report.measurements}
    if report.gaps:
        metadata["gaps"] = " ".join(report.gaps)
    metadata |= {f"input/{product}": dg.MetadataValue.asset(key) for product, key in keys.items()}
    inputs = [{key: entry[key] for key in ("layer", "product", "release")} for entry in report.releases]
    metadata |= {
        "dagster/uri": report.uri,
        "frozen_at": report.frozen_at.isoformat(),
        "inputs": dg.MetadataValue.json(inputs),
        "waivers": dg.MetadataValue.json(report.waivers),
    }
    return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(report.frozen_at.isoformat()))
