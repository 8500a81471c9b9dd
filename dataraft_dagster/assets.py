"""A product as one multi-asset: its ports are the assets, and its gate is their checks."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import dagster as dg

from dataraft_core.api.shorthand import as_target
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import capabilities_of, is_path
from dataraft_core.errors import DefinitionError, refuse
from dataraft_core.execution.plan import needs_releases, wiring_problems
from dataraft_dagster.checks import SLA, CheckGroup, check_groups
from dataraft_dagster.config import ProductConfig
from dataraft_dagster.label import PORT, PRODUCT, ProductId
from dataraft_dagster.names import RESOURCE_KEY, clashes, op_name, plain_name
from dataraft_dagster.translator import DagsterDataRaftTranslator, ports_of
from dataraft_dagster.upstream import alone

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
    refuse(clashes(_outputs(product, specs, checks)))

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
    return dataraft_assets(product=product, **{"name": op_name(product.id), **options})(_run)


def _run(context: dg.AssetExecutionContext) -> Iterator[Any]:
    yield from context.resources.dataraft.run(context)


def _problems(product: Product) -> Iterator[str]:
    if not isinstance(product, Product):
        raise DefinitionError(f"Expected a Product, but got a {type(product).__name__}.")
    yield from wiring_problems({product.id: alone(product)})
    for upstream in map(_primary_resolved, product.upstream):
        readable = hasattr(upstream.primary, "read") and not upstream.partition_by
        if any(isinstance(part, Product) and part.id == upstream.id for part in product.inputs.values()):
            # A port that adds rows would hand its consumer all earlier deliveries again.
            readable = readable and capabilities_of(upstream.primary).replaces
        if upstream.outputs and not upstream.keeps_releases and not readable:
            yield needs_releases(upstream, f"In Dagster, {product.id} reads what was published. That")


def _outputs(
    product: Product, specs: Iterable[dg.AssetSpec], checks: Iterable[dg.AssetCheckSpec]
) -> Iterator[tuple[str, str]]:
    """Assets and checks are all outputs of one op."""
    for spec in specs:
        yield plain_name("__".join(spec.key.path)), f"the port {spec.metadata[PORT]} of {product.id}"
    for check in checks:
        key = "__".join(check.asset_key.path)
        yield plain_name(f"{key}_{check.name}"), f"the check {check.name} of {key}"


def _primary_resolved(product: Product) -> Product:
    return product.replace(outputs=as_target(product.primary)) if is_path(product.primary) else product
