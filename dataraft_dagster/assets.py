"""A product as one multi-asset: its ports are the assets, and its gate is their checks."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from dataraft_core import DefinitionError, Product
from dataraft_core.api.orchestration import hosting_problems, refuse
from dataraft_dagster.specs.assets import Labels, refuse_clashing_outputs, specs_of
from dataraft_dagster.specs.names import RESOURCE_KEY, op_name
from dataraft_dagster.specs.partitions import backfill_policy_of, partition_problems
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator
from dataraft_dagster.step.config import ProductConfig

_CONFIG = ProductConfig.to_fields_dict()


def dataraft_assets(
    *,
    product: Product,
    name: str | None = None,
    key_prefix: str | Sequence[str] | None = None,
    group_name: str | None = None,
    tags: Mapping[str, str] | None = None,
    io_manager_key: str | None = None,
    partitions_def: dg.PartitionsDefinition[Any] | None = None,
    deps: Iterable[Any] = (),
    automation_condition: dg.AutomationCondition[Any] | None = None,
    backfill_policy: dg.BackfillPolicy | None = None,
    retry_policy: dg.RetryPolicy | None = None,
    op_tags: Mapping[str, Any] | None = None,
    pool: str | None = None,
    translator: DagsterDataRaftTranslator | None = None,
) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]:
    """Decorate a function whose body is `yield from dataraft.run(context)`.

    Args:
        product: The product. Each of its ports becomes an asset, and its gate the checks of the first.
        name: The name of the op. The default is the function's.
        deps: Further assets that come before it.
        backfill_policy: With `single_run()`, a range is one run. By default each partition has its own, since the body
            may need to know it.
        translator: Changes keys, groups and the like.
        io_manager_key: What loads its assets for their consumers. The default is the resource `dataraft`.
        key_prefix, tags: As for any Dagster asset. A sensor then needs a translator with the same prefix.
        group_name, partitions_def, automation_condition, retry_policy, op_tags, pool: As for any Dagster asset.

    Raises:
        DefinitionError: The product cannot run in Dagster, or two of its names would be the same there.
    """
    if not isinstance(product, Product):
        raise DefinitionError(f"Expected a Product, but got a {type(product).__name__}.")
    refuse(hosting_problems(product))
    translator = translator or DagsterDataRaftTranslator()
    changes: dict[str, Any] = {
        "group_name": group_name,
        "partitions_def": partitions_def,
        "automation_condition": automation_condition,
    }
    specs, checks = specs_of(product, translator, deps, changes, Labels(key_prefix, tags, io_manager_key))
    refuse(partition_problems(product, specs[0].partitions_def))
    refuse_clashing_outputs(specs, checks)

    def decorate(body: Callable[..., Any]) -> dg.AssetsDefinition:
        return dg.multi_asset(
            name=name,
            specs=specs,
            check_specs=checks,
            can_subset=True,
            config_schema=None if "config" in inspect.signature(body).parameters else _CONFIG,
            required_resource_keys={RESOURCE_KEY} if body is _run else None,
            backfill_policy=backfill_policy if specs[0].partitions_def else None,
            retry_policy=retry_policy,
            op_tags=op_tags,
            pool=pool,
        )(body)

    return decorate


def build_product_assets(product: Product, **options: Any) -> dg.AssetsDefinition:
    """Return a product's assets, which need only the resource `dataraft`. A backfill of a range is one run.

    Args:
        product: The product.
        **options: Those of `dataraft_assets`, whose errors this raises too.
    """
    if isinstance(product, Product):
        options["name"] = options.get("name") or op_name(product.id)
        options["backfill_policy"] = options.get("backfill_policy") or backfill_policy_of(product)
    return dataraft_assets(product=product, **options)(_run)


def _run(context: dg.AssetExecutionContext) -> Iterator[Any]:
    yield from context.resources.dataraft.run(context)
