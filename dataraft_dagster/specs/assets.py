"""The assets and checks that one step has for a product."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dagster as dg

from dataraft_core import Product
from dataraft_core.api.orchestration import refuse
from dataraft_dagster.specs.checks import SLA, CheckGroup, check_groups
from dataraft_dagster.specs.label import PORT, PRODUCT, ProductId
from dataraft_dagster.specs.names import RESOURCE_KEY, clashes, plain_name
from dataraft_dagster.specs.translator import DagsterDataRaftTranslator, ports_of

_SLA_CHECK = CheckGroup(SLA, (), "The business date was first published by its deadline.", blocking=False)


class Labels(NamedTuple):
    """The options that every Dagster asset takes."""

    key_prefix: str | Sequence[str] | None = None
    tags: Mapping[str, str] | None = None
    io_manager_key: str | None = None


def specs_of(
    product: Product,
    translator: DagsterDataRaftTranslator,
    deps: Iterable[Any],
    changes: Mapping[str, Any],
    labels: Labels,
) -> tuple[list[dg.AssetSpec], list[dg.AssetCheckSpec]]:
    """Return an asset for each port, with the `changes` that are not None, and their checks."""
    translator = translator.prefixing(product, labels.key_prefix).partitioning(product, changes.get("partitions_def"))
    label = ProductId.of(product, translator.input_keys(product))
    specs: list[dg.AssetSpec] = []
    checks: list[dg.AssetCheckSpec] = []
    for port in ports_of(product):
        spec = translator.spec_of(product, port)
        groups = []
        if not specs:
            spec, groups = spec.merge_attributes(deps=list(deps)), check_groups(product)
        if port in product.outputs and product.outputs[port].sla:
            groups.append(_SLA_CHECK)
        spec = spec.replace_attributes(
            skippable=True,
            metadata={**spec.metadata, PRODUCT: label, PORT: port},
            tags={**spec.tags, **(labels.tags or {})},
            **{field: value for field, value in changes.items() if value is not None},
        )
        spec = spec.with_io_manager_key(labels.io_manager_key or RESOURCE_KEY)
        checks += [translator.get_check_spec(product, group, spec) for group in groups]
        specs.append(spec)
    return specs, checks


def refuse_clashing_outputs(specs: Iterable[dg.AssetSpec], checks: Iterable[dg.AssetCheckSpec]) -> None:
    """Assets and checks are all outputs of one op, so they need names of their own."""

    def outputs() -> Iterator[tuple[str, str]]:
        for spec in specs:
            yield plain_name("__".join(spec.key.path)), f"the port {spec.metadata[PORT]} of {spec.metadata[PRODUCT]}"
        for check in checks:
            key = "__".join(check.asset_key.path)
            yield plain_name(f"{key}_{check.name}"), f"the check {check.name} of {key}"

    refuse(clashes(outputs()))
