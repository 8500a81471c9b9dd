"""A product's ports as asset specs, and its checks as check specs."""

import copy
import functools
import re
import warnings
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import dagster as dg

from dataraft_core import Context, DbtProject, Input, Product
from dataraft_core.api.orchestration import (
    DbtGraph,
    DbtModel,
    Port,
    column_lineage,
    graph,
    shares_values,
    targets_of,
    view_columns,
)
from dataraft_dagster.specs.checks import CheckGroup
from dataraft_dagster.specs.columns import columns_named, declared_columns, table_lineage
from dataraft_dagster.specs.dbt import model_key
from dataraft_dagster.specs.names import unreserved
from dataraft_dagster.specs.partitions import freshness_of, mapping_between, partitions_of

_KINDS = {"jsonlines": "json", "rds": "r", "postgresql": "postgres"}


def ports_of(product: Product) -> list[str]:
    """A product with no ports is published to the resource's lake, as `primary`."""
    return list(product.outputs) or ["primary"]


class DagsterDataRaftTranslator:
    """Override a `get_` method to change keys, groups, owners, partitions and so on. Dependencies follow.

    Args:
        key_prefix: Goes before the key of every product's asset.
        dbt: Your own `DagsterDbtTranslator`, which then gives dbt's models their keys, groups and the like.
    """

    key_prefix: str | Sequence[str] = ()
    dbt: Any = None
    _partitions: Mapping[str, Any] = MappingProxyType({})
    _prefixes: Mapping[str, str | Sequence[str]] = MappingProxyType({})

    def __init__(self, key_prefix: str | Sequence[str] = (), dbt: Any = None) -> None:
        self.key_prefix = key_prefix
        self.dbt = dbt

    def prefixing(self, product: Product, key_prefix: str | Sequence[str] | None) -> "DagsterDataRaftTranslator":
        """Return a translator that gives one product's assets a prefix of their own."""
        if not key_prefix:
            return self
        other = copy.copy(self)
        vars(other).pop("_specs", None)
        other._prefixes = {product.id: key_prefix}
        return other

    def partitioning(self, product: Product, partitions: Any) -> "DagsterDataRaftTranslator":
        """Return a translator that gives a product with an `Each` these partitions, and so the inputs that share it."""
        if partitions is None or not product.each:
            return self
        other = copy.copy(self)
        vars(other).pop("_specs", None)
        alike = (each for each in product.upstream if shares_values(each.each, product.each))
        same = [
            each for each in alike if (each.period and each.period.kind) == (product.period and product.period.kind)
        ]
        other._partitions = dict.fromkeys([each.id for each in (product, *same)], partitions)
        return other

    def get_partitions_def(self, product: Product) -> dg.PartitionsDefinition[Any] | None:
        """Return the partitions of a product's assets. Its sensors and its consumers' mappings use them too."""
        return partitions_of(product)

    def get_asset_spec(self, product: Product, port: str) -> dg.AssetSpec:
        """Return the asset of one of a product's ports."""
        output, contract = product.outputs.get(port), product.contract
        metadata: dict[str, Any] = {}
        if product.defined_at:
            metadata["dagster/code_references"] = _code_reference(*product.defined_at)
        if output and output.view:
            metadata["view"] = dg.MetadataValue.md(f"```sql\n{output.shown_view}\n```")
            if columns := view_columns(product, port):
                metadata["dagster/column_schema"] = columns_named(columns)
        elif contract:
            metadata |= {"dagster/column_schema": declared_columns(contract), "contract_version": contract.version}
        if lineage := self.column_lineage(product, port):
            metadata["dagster/column_lineage"] = lineage
        description = product.description or getattr(contract, "description", None)
        if previous := _port_before(product, port):
            key, description = f"{product.id}_{port}", f"The port {port} of {product.id}."
            before = dict.fromkeys([previous, _port_with_rows_of(product, port)])
            deps = [dg.AssetDep(self.key_of(product, other)) for other in before]
        else:
            key, deps = unreserved(product.id), self._upstream(product)
        return dg.AssetSpec(
            key,
            deps=deps,
            description=description,
            group_name=_group(product),
            metadata=metadata,
            owners=_owners(product),
            kinds={_kind(targets_of(product).get(port))},
            code_version=product.code_version,
            partitions_def=self._partitions_def(product),
            freshness_policy=freshness_of(product, output.sla) if output and output.sla else None,
        )

    def get_check_spec(self, product: Product, group: CheckGroup, asset: dg.AssetSpec) -> dg.AssetCheckSpec:
        """Return the spec of one of an asset's checks. Its name must stay `group.name`."""
        options: dict[str, Any] = {"asset": asset.key, "description": group.description, "blocking": group.blocking}
        if asset.partitions_def is None:
            return dg.AssetCheckSpec(group.name, **options)
        with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
            return dg.AssetCheckSpec(group.name, partitions_def=asset.partitions_def, **options)

    def spec_of(self, product: Product, port: str | None = None) -> dg.AssetSpec:
        """Return `get_asset_spec` of a port, by default the first. It is called once for each."""
        slot = (id(product), port or ports_of(product)[0])
        if slot not in self._specs:
            if any((id(part), ports_of(part)[0]) not in self._specs for part in product.upstream):
                # From the far end, or a long chain would overflow the stack.
                for part in graph(*product.upstream).values():
                    self.spec_of(part)
            spec = self.get_asset_spec(product, slot[1])
            if prefix := self._prefixes.get(product.id, self.key_prefix):
                spec = spec.replace_attributes(key=spec.key.with_prefix(prefix))
            self._specs[slot] = (product, spec)
        return self._specs[slot][1]

    def key_of(self, product: Product, port: str | None = None) -> dg.AssetKey:
        return self.spec_of(product, port).key

    def column_lineage(self, product: Product, port: str) -> dg.TableColumnLineage | None:
        """As far as contracts tell. A run adds what it learns from the data."""
        if _port_before(product, port):
            view = product.outputs[port].view
            lineage = column_lineage([view] if view else [], {"input": list(product.columns)})
            return table_lineage(lineage, {"input": self.key_of(product, _port_with_rows_of(product, port))})
        parts = product.inputs.items()
        known = {
            name: list(part.contract.columns) for name, part in parts if isinstance(part, Product) and part.contract
        }
        if not known or len(known) < len(parts):
            return None
        return table_lineage(column_lineage(product.transform, known), self.input_keys(product))

    def input_keys(self, product: Product) -> dict[str, dg.AssetKey]:
        """The asset behind each input that has one."""
        return {name: key for name, part in product.inputs.items() if (key := self._asset_behind(part))}

    @functools.cached_property
    def _specs(self) -> dict[tuple[int, str], tuple[Product, dg.AssetSpec]]:
        return {}

    def _asset_behind(self, part: Any) -> dg.AssetKey | None:
        if isinstance(part, Product):
            return self.key_of(part)
        return model_key(part, self._graph_of(part.project), self.dbt) if isinstance(part, DbtModel) else None

    @functools.cached_property
    def _graphs(self) -> dict[DbtProject, DbtGraph | None]:
        return {}

    def _graph_of(self, project: DbtProject) -> DbtGraph | None:
        """Return None where the project's files are absent, as in a code location that only releases a model."""
        if project not in self._graphs:
            is_here = (project.place.project / "dbt_project.yml").is_file()
            self._graphs[project] = DbtGraph(project.manifest()) if is_here else None
        return self._graphs[project]

    def _upstream(self, product: Product) -> list[dg.AssetDep]:
        deps = {}
        for part in (reference.to for reference in product.references.values()):
            if key := self._asset_behind(part):
                whole = isinstance(part, Product) and (part.period or part.each)
                deps[key] = dg.AssetDep(key, partition_mapping=dg.AllPartitionMapping() if whole else None)
        others = (part for part in product.inputs.values() if not isinstance(part, Product))
        readings = sorted(product.readings.values(), key=lambda reading: reading.lookback)
        for part in (*product.rule_inputs.values(), *others, *readings):
            reading = Input(part) if isinstance(part, Product) else part
            if isinstance(reading, Input):
                partitions = (
                    map(self._partitions_def, (reading.product, product))
                    if reading.product.each or product.each
                    else (None, None)
                )
                key, mapping = self.key_of(reading.product), mapping_between(reading, product, *partitions)
                deps[key] = dg.AssetDep(key, partition_mapping=mapping)
            elif key_of_model := self._asset_behind(part):
                deps[key_of_model] = dg.AssetDep(key_of_model)
        return list(deps.values())

    def _partitions_def(self, product: Product) -> Any:
        return self._partitions.get(product.id) or self.get_partitions_def(product)


def _code_reference(path: str, line: int) -> dg.CodeReferencesMetadataValue:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.CodeReferencesMetadataValue(
            code_references=[dg.LocalFileCodeReference(file_path=path, line_number=line)]
        )


def _port_before(product: Product, port: str) -> str | None:
    ports = ports_of(product)
    return dict(zip(ports[1:], ports, strict=False)).get(port)


def _port_with_rows_of(product: Product, port: str) -> str:
    """Return the last port before a later one that has all of the product's rows and columns."""
    ports = ports_of(product)
    return [name for name in ports[: ports.index(port)] if not product.outputs[name].view][-1]


def _group(product: Product) -> str:
    owner = (product.answers_to or "").removeprefix("team:")
    return re.sub(r"[^A-Za-z0-9]+", "_", owner).strip("_") or "products"


def _owners(product: Product) -> list[str] | None:
    owner = product.answers_to
    if not owner:
        return None
    return [owner if re.search("^team:|@", owner) else "team:" + re.sub(r"\W", "_", owner)]


def _kind(port: Port | None) -> str:
    """Return the icon of a port. A product with no ports is published to a lake."""
    if port is None or port.is_lake:
        return "deltalake"
    name = type(port.raw).__name__.lower()
    if name == "database":
        name = (port.place(Context("", "")).address or name).partition(":")[0]
    return _KINDS.get(name, name) if re.fullmatch(r"\w{1,40}", name, re.ASCII) else "table"
