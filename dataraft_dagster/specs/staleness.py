"""Showing the consumers of a product with periods as out of date.

Dagster stops comparing data versions across a dependency of 100 partitions or more, and the consumer then looks current
for ever. It does look through a virtual asset, so each such consumer, however far downstream, also depends on one that
stands for all dates.
"""

import graphlib
import warnings
from collections.abc import Iterable, Sequence
from itertools import islice

import dagster as dg

from dataraft_core import Product
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator

_TOO_MANY = 100


def with_staleness(
    assets: Sequence[dg.AssetsDefinition], every: Iterable[Product], translator: DagsterDataRaftTranslator
) -> list[dg.AssetsDefinition]:
    """The assets in their order, followed by the virtual ones that they now depend on."""
    products = {translator.key_of(product) for product in every if _has_many_dates(product)}
    views: dict[dg.AssetKey, dg.AssetSpec] = {}

    parents = {spec.key: [dep.asset_key for dep in spec.deps] for each in assets for spec in each.specs}
    same_step = {key: each.keys for each in assets for key in each.keys}
    behind: dict[dg.AssetKey, set[dg.AssetKey]] = {}
    for key in graphlib.TopologicalSorter(parents).static_order():
        behind[key] = {found for parent in parents.get(key, ()) for found in {parent} & products | behind[parent]}

    def linked(spec: dg.AssetSpec) -> dg.AssetSpec:
        # An automation condition would wait for the virtual asset, and keeps its own asset current anyway.
        if spec.partitions_def or spec.automation_condition:
            return spec
        found = {key: _all_dates(key) for key in sorted(behind[spec.key] - same_step[spec.key])}
        views.update(found)
        return spec.merge_attributes(deps=[view.key for view in found.values()]) if found else spec

    # Dagster rebuilds each op, and then objects to the metadata that dagster-dbt gave it.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        consumers = [each.map_asset_specs(linked) if any(map(behind.get, each.keys)) else each for each in assets]
    return [*consumers, *(dg.AssetsDefinition(specs=[view]) for view in views.values())]


def _has_many_dates(product: Product) -> bool:
    if product.each:
        return True
    if not (period := product.period):
        return False
    return not period.end or len(list(islice(period.expected(period.start, period.end), _TOO_MANY))) == _TOO_MANY


def all_dates_key(product: dg.AssetKey) -> dg.AssetKey:
    *prefix, name = product.path
    return dg.AssetKey(["releases", *prefix, f"{name}_all_dates"])


def _all_dates(product: dg.AssetKey) -> dg.AssetSpec:
    name = product.path[-1]
    with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
        return dg.AssetSpec(
            all_dates_key(product),
            deps=[product],
            description=f"The current release of {name}. Its consumers show as unsynced once any date is published.",
            group_name="releases",
            is_virtual=True,
        )
