"""A product's gate as checks on an asset that someone else stores."""

import contextlib
from collections.abc import Iterator
from typing import Any

import dagster as dg

from dataraft_core import DefinitionError, ExecutionConfig, Product, check
from dataraft_core.api.orchestration import Slice, as_business_date, refuse
from dataraft_dagster.specs.checks import check_groups
from dataraft_dagster.specs.keys import PartitionKeys
from dataraft_dagster.specs.names import plain_name
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator
from dataraft_dagster.step.failures import redacting
from dataraft_dagster.step.outcomes import gate_outcome


def build_contract_checks(
    asset: Any, product: Product, *, show_values: bool = False, **options: Any
) -> dg.AssetChecksDefinition:
    """Return a product's contract and rules as checks on an existing asset. Nothing is moved or written.

    They run after the asset is written, and a failure keeps its consumers in the same run from starting.

    Args:
        asset: The asset, its spec or, if it has no partitions, its key. Its IO manager loads the rows, unless the
            product has a source.
        product: Its ports are not used.
        show_values: Whether failing rows are shown in the UI.
        **options: Those of `dagster.multi_asset_check`, such as `retry_policy` and `pool`.

    Raises:
        DefinitionError: The product checks nothing, or would change the rows.
    """
    refuse(_problems(product))
    spec, groups, translator = _spec_of(asset), check_groups(product), DagsterDataRaftTranslator()
    if (product.period or product.each) and not spec.partitions_def:
        raise DefinitionError(
            f"{product.id} has partitions, so give a partitioned asset or its spec, and not only a key."
        )
    ins = {} if product.inputs else {"rows": dg.AssetIn(spec.key)}

    @dg.multi_asset_check(
        specs=[translator.get_check_spec(product, group, spec) for group in groups],
        ins=ins,
        can_subset=True,
        **{"name": plain_name(f"{'__'.join(spec.key.path)}_{product.id}_checks"), **options},
    )
    def checks(context: dg.AssetCheckExecutionContext, **loaded: Any) -> Iterator[dg.AssetCheckResult]:
        with redacting(product.id, (product.execution or ExecutionConfig()).workdir, show_values):
            if ins and loaded["rows"] is None:
                raise DefinitionError(f"The asset returns no rows, so {product.id} needs a source that reads them.")
            day, value = _slice(context, PartitionKeys(spec.partitions_def, product.each))
            result = check(product, loaded.get("rows"), business_date=day, partition=value if product.each else None)
            if result.status not in ("completed", "blocked"):
                result.raise_for_status()
            for group in groups:
                if dg.AssetCheckKey(spec.key, group.name) in context.selected_asset_check_keys:
                    yield dg.AssetCheckResult(**gate_outcome(group, result.checks, result, show_values))

    return checks


def _spec_of(asset: Any) -> dg.AssetSpec:
    if isinstance(asset, dg.AssetsDefinition):
        if len(asset.keys) != 1:
            raise DefinitionError("That defines several assets. Give the spec or the key of one.")
        return asset.get_asset_spec(asset.key)
    if isinstance(asset, dg.AssetSpec | dg.SourceAsset):
        return dg.AssetSpec(asset.key, partitions_def=asset.partitions_def)
    return dg.AssetSpec(asset)


def _slice(context: dg.AssetCheckExecutionContext, keys: PartitionKeys) -> Slice:
    """Return the date and the value that the run's partition names, as far as it names any."""
    step = context.op_execution_context
    with contextlib.suppress(DefinitionError):
        if step.has_partition_key:
            return keys.slice(step.partition_key) if keys.definition else Slice(as_business_date(step.partition_key))
    return Slice()


def _problems(product: Product) -> Iterator[str]:
    if not product.contract and not product.rules:
        yield f"{product.id} has no contract and no rule, so there is nothing to check."
    why = "so its checks would pass other rows than the asset holds. Make it a gate."
    if product.transform:
        yield f"{product.id} has a transform, {why}"
    if product.changes:
        yield f"{product.id} has changes, {why}"
    for name, rule in product.rules.items():
        if rule.action == "quarantine":
            yield f"{product.id} has the rule {name}, which quarantines, {why}"
