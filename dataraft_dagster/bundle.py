"""A bundle as one multi-asset: its members' ports, and an asset that has the bundle's own checks."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import dagster as dg

from dataraft_core import Bundle, DefinitionError
from dataraft_core.api.orchestration import bundle_hosting_problems, refuse
from dataraft_dagster import internals
from dataraft_dagster.specs.assets import Labels, refuse_clashing_outputs, specs_of
from dataraft_dagster.specs.names import RESOURCE_KEY, op_name
from dataraft_dagster.specs.partitions import backfill_policy_of
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator
from dataraft_dagster.step.config import BundleConfig


def build_bundle_assets(
    bundle: Bundle,
    *,
    name: str | None = None,
    group_name: str | None = None,
    tags: Mapping[str, str] | None = None,
    backfill_policy: dg.BackfillPolicy | None = None,
    retry_policy: dg.RetryPolicy | None = None,
    op_tags: Mapping[str, Any] | None = None,
    pool: str | None = None,
    translator: DagsterDataRaftTranslator | None = None,
) -> dg.AssetsDefinition:
    """Return a bundle's assets, which are one step and need only the resource `dataraft`.

    Args:
        bundle: The bundle. Its members have no other assets.
        name: The name of the op. The default is the bundle's id.
        backfill_policy: By default a range is one run.
        translator: Changes keys, groups and the like.
        group_name, tags, retry_policy, op_tags, pool: As for any Dagster asset.

    Raises:
        DefinitionError: The bundle cannot run in Dagster, or two of its names would be the same there.
    """
    if not isinstance(bundle, Bundle):
        raise DefinitionError(f"Expected a Bundle, but got a {type(bundle).__name__}.")
    refuse(bundle_hosting_problems(bundle))
    translator = translator or DagsterDataRaftTranslator()
    specs, checks = list[dg.AssetSpec](), list[dg.AssetCheckSpec]()
    for member in bundle.members:
        own_specs, own_checks = specs_of(member, translator, (), {"group_name": group_name}, Labels(tags=tags))
        specs += own_specs
        checks += own_checks
    partitions = {spec.partitions_def for spec in specs if spec.partitions_def}
    if len(partitions) > 1:
        raise DefinitionError(
            f"In Dagster, the members of {bundle.id} need the same partitions. If the deadline of one falls within "
            "its period, give the others that SLA too."
        )
    changes = {
        "group_name": group_name,
        "partitions_def": next(iter(partitions), None),
        "description": bundle.description or f"Releases {', '.join(bundle.products)} together.",
    }
    [own], own_checks = specs_of(bundle.as_product, translator, (), changes, Labels(tags=tags))
    outside = [dep for dep in own.deps if dep.asset_key not in {spec.key for spec in specs}]
    specs.append(own.replace_attributes(deps=[*outside, *map(translator.key_of, bundle.members)]))
    checks += own_checks
    refuse_clashing_outputs(specs, checks)

    @dg.multi_asset(
        name=name or op_name(bundle.id),
        specs=[_within(spec, {spec.key for spec in specs}) for spec in specs],
        check_specs=checks,
        can_subset=True,
        required_resource_keys={RESOURCE_KEY},
        backfill_policy=(backfill_policy or backfill_policy_of(bundle)) if partitions else None,
        retry_policy=retry_policy,
        op_tags=op_tags,
        pool=pool,
    )
    def run(context: dg.AssetExecutionContext, config: BundleConfig) -> Iterator[Any]:
        yield from context.resources.dataraft.run_bundle(context, bundle, config)

    return internals.indivisible(run) or run


def _within(spec: dg.AssetSpec, own: Collection[dg.AssetKey]) -> dg.AssetSpec:
    """Return an asset that needs only the same partition of the step's other assets. A backfill would wait for all."""
    return spec.replace_attributes(deps=[dep.asset_key if dep.asset_key in own else dep for dep in spec.deps])
