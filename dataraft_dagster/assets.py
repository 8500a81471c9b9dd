"""A product as one multi-asset: its ports are the assets, and its gate is their checks."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import dagster as dg

from dataraft_core.api.shorthand import as_target, resolved, with_parts
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import is_path
from dataraft_core.errors import DefinitionError, refuse
from dataraft_core.execution.plan import needs_releases, wiring_problems
from dataraft_dagster.checks import SLA, CheckGroup, check_groups, plain_name
from dataraft_dagster.config import ProductConfig
from dataraft_dagster.translator import PORT, PRODUCT, RESOURCE_KEY, DagsterDataRaftTranslator, ProductId, ports_of

_SLA_CHECK = CheckGroup(SLA, (), "The business date was first published by its deadline.", blocking=False)
_CONFIG = ProductConfig.to_fields_dict()


def dataraft_assets(
    *,
    product: Product,
    name: str | None = None,
    group_name: str | None = None,
    partitions_def: dg.PartitionsDefinition[Any] | None = None,
    deps: Iterable[Any] = (),
    automation_condition: dg.AutomationCondition[Any] | None = None,
    retry_policy: dg.RetryPolicy | None = None,
    op_tags: Mapping[str, Any] | None = None,
    pool: str | None = None,
    translator: DagsterDataRaftTranslator | None = None,
) -> Callable[[Callable[..., Any]], dg.AssetsDefinition]:
    """Decorate a function whose body is `yield from dataraft.run(context)`. `deps` are assets that come before it."""
    refuse(_problems(product))
    translator = translator or DagsterDataRaftTranslator()
    label = ProductId.of(product, translator.input_keys(product))
    changes: dict[str, Any] = {
        "group_name": group_name,
        "partitions_def": partitions_def,
        "automation_condition": automation_condition,
    }

    specs: list[dg.AssetSpec] = []
    checks: list[dg.AssetCheckSpec] = []
    for port in ports_of(product):
        spec = translator.spec_of(product, port)
        spec = spec.replace_attributes(
            skippable=True,
            deps=spec.deps if specs else [*spec.deps, *deps],
            metadata={**spec.metadata, PRODUCT: label, PORT: port, "dagster/io_manager_key": RESOURCE_KEY},
            **{field: value for field, value in changes.items() if value is not None},
        )
        groups = [] if specs else check_groups(product)
        groups += [_SLA_CHECK] if port in product.outputs and product.outputs[port].sla else []
        checks += [translator.get_check_spec(product, group, spec) for group in groups]
        specs.append(spec)

    def decorate(body: Callable[..., Any]) -> dg.AssetsDefinition:
        return dg.multi_asset(
            name=name,
            specs=specs,
            check_specs=checks,
            can_subset=True,
            config_schema=None if "config" in inspect.signature(body).parameters else _CONFIG,
            required_resource_keys={RESOURCE_KEY} if body is _run else None,
            retry_policy=retry_policy,
            op_tags=op_tags,
            pool=pool,
        )(body)

    return decorate


def build_product_assets(product: Product, **options: Any) -> dg.AssetsDefinition:
    """The product's assets, which need only the resource `dataraft`. The options are those of `dataraft_assets`."""
    return dataraft_assets(product=product, **{"name": plain_name(product.id), **options})(_run)


def _run(context: dg.AssetExecutionContext) -> Iterator[Any]:
    yield from context.resources.dataraft.run(context)


def _problems(product: Product) -> Iterator[str]:
    if not isinstance(product, Product):
        raise DefinitionError(f"Expected a Product, but got a {type(product).__name__}.")
    # Upstream products are other steps' business, so they are left out: loading stays linear in a long chain.
    alone = with_parts(product, lambda _, part: list if isinstance(part, Product) else part)
    yield from wiring_problems({product.id: resolved(alone)})
    for upstream in map(_primary_resolved, product.upstream):
        readable = hasattr(upstream.primary, "read") and not upstream.partition_by
        if upstream.outputs and not upstream.keeps_releases and not readable:
            yield needs_releases(upstream, f"In Dagster, {product.id} reads what was published. That")


def _primary_resolved(product: Product) -> Product:
    return product.replace(outputs=as_target(product.primary)) if is_path(product.primary) else product
