"""From definitions to Dagster's specs. Nothing here reads data or opens a connection."""

import functools
import re
import warnings
from datetime import timedelta
from typing import Any

import dagster as dg

from dataraft_core.api.shorthand import as_target
from dataraft_core.definition.lineage import column_lineage
from dataraft_core.definition.port import Daily
from dataraft_core.definition.product import Product
from dataraft_core.definition.protocols import Context, is_path
from dataraft_core.definition.sla import SLA
from dataraft_core.errors import DefinitionError
from dataraft_core.execution.describe import address_of
from dataraft_core.execution.plan import graph
from dataraft_dagster.checks import CheckGroup
from dataraft_dagster.columns import declared_columns, table_lineage
from dataraft_dagster.dbt import model_key
from dataraft_dagster.names import unreserved

_KINDS = {"lake": "deltalake", "jsonlines": "json", "rds": "r", "postgresql": "postgres"}


def ports_of(product: Product) -> list[str]:
    """A product with no ports is published to the resource's lake, as `primary`."""
    return list(product.outputs) or ["primary"]


class DagsterDataRaftTranslator:
    """Override `get_asset_spec` or `get_check_spec` to change keys, groups, owners and so on. Dependencies follow."""

    def get_asset_spec(self, product: Product, port: str) -> dg.AssetSpec:
        ports, output = ports_of(product), product.outputs.get(port)
        place = ports.index(port)
        deps = [dg.AssetDep(self.key_of(product, ports[place - 1]))] if place else self._upstream(product)
        metadata: dict[str, Any] = {}
        if product.defined_at:
            metadata["dagster/code_references"] = _code_reference(*product.defined_at)
        if product.contract:
            metadata |= {
                "dagster/column_schema": declared_columns(product.contract),
                "contract_version": product.contract.version,
            }
        if lineage := self.column_lineage(product, port):
            metadata["dagster/column_lineage"] = lineage
        owner = product.owner or (product.contract and product.contract.owner)
        description = product.description or (product.contract.description if product.contract else None)
        return dg.AssetSpec(
            f"{product.id}_{port}" if place else unreserved(product.id),
            deps=deps,
            description=f"The port {port} of {product.id}." if place else description,
            group_name="products",
            metadata=metadata,
            owners=[owner if re.search("^team:|@", owner) else "team:" + re.sub(r"\W", "_", owner)] if owner else None,
            kinds={kind_of(output.target) if output else "deltalake"},
            code_version=product.code_version,
            partitions_def=_partitions(product.daily, product.id) if product.daily else None,
            freshness_policy=_freshness(output.sla) if output and output.sla else None,
        )

    def get_check_spec(self, product: Product, group: CheckGroup, asset: dg.AssetSpec) -> dg.AssetCheckSpec:
        """The check's name must stay `group.name`."""
        options: dict[str, Any] = {"asset": asset.key, "description": group.description, "blocking": group.blocking}
        if asset.partitions_def is None:
            return dg.AssetCheckSpec(group.name, **options)
        with warnings.catch_warnings(action="ignore", category=dg.PreviewWarning):
            return dg.AssetCheckSpec(group.name, partitions_def=asset.partitions_def, **options)

    def spec_of(self, product: Product, port: str | None = None) -> dg.AssetSpec:
        """`get_asset_spec`, called once for each port, by default the primary."""
        slot = (id(product), port or ports_of(product)[0])
        if slot not in self._specs:
            if any((id(part), ports_of(part)[0]) not in self._specs for part in product.upstream):
                # From the far end, or a long chain would overflow the stack.
                for part in graph(*product.upstream).values():
                    self.spec_of(part)
            self._specs[slot] = (product, self.get_asset_spec(product, slot[1]))
        return self._specs[slot][1]

    def key_of(self, product: Product, port: str | None = None) -> dg.AssetKey:
        return self.spec_of(product, port).key

    def column_lineage(self, product: Product, port: str) -> dg.TableColumnLineage | None:
        """As far as contracts tell. A run adds what it learns from the data."""
        ports = ports_of(product)
        if place := ports.index(port):
            columns = product.columns
            return table_lineage({name: [("", name)] for name in columns}, {"": self.key_of(product, ports[place - 1])})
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
        return self.key_of(part) if isinstance(part, Product) else model_key(part)

    def _upstream(self, product: Product) -> list[dg.AssetDep]:
        deps = {}
        for part in (reference.to for reference in product.references.values()):
            if key := self._asset_behind(part):
                whole = isinstance(part, Product) and part.daily
                deps[key] = dg.AssetDep(key, partition_mapping=dg.AllPartitionMapping() if whole else None)
        for part in product.inputs.values():
            if key := self._asset_behind(part):
                same_date = isinstance(part, Product) and part.daily and product.daily
                deps[key] = dg.AssetDep(key, partition_mapping=dg.IdentityPartitionMapping() if same_date else None)
        return list(deps.values())


def _code_reference(path: str, line: int) -> dg.CodeReferencesMetadataValue:
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return dg.CodeReferencesMetadataValue(
            code_references=[dg.LocalFileCodeReference(file_path=path, line_number=line)]
        )


def kind_of(target: Any) -> str:
    if is_path(target):
        return _kind_of_path(target)
    name = type(target).__name__.lower()
    if name == "database":
        name = (address_of(target, Context("", "")) or name).partition(":")[0]
    return _KINDS.get(name) or (name if re.fullmatch(r"\w{1,40}", name, re.ASCII) else "table")


@functools.lru_cache
def _kind_of_path(path: str) -> str:
    return kind_of(as_target(path))


def _partitions(daily: Daily, product: str) -> dg.DailyPartitionsDefinition:
    if daily.start is None:
        raise DefinitionError(f"In Dagster, the Daily partitions of {product} need a start date.")
    end = str(daily.end + timedelta(days=1)) if daily.end else None
    # With the offset, a date's partition exists on that date, and not only once it is over.
    return dg.DailyPartitionsDefinition(str(daily.start), end_date=end, timezone=daily.timezone, end_offset=1)


def _freshness(sla: SLA) -> dg.FreshnessPolicy:
    hour, minute = map(int, sla.available_by.split(":"))
    days = sorted({(weekday + sla.days_after + 1) % 7 for weekday in sla.weekdays or ()})
    return dg.FreshnessPolicy.cron(
        f"{minute} {hour} * * {','.join(map(str, days)) or '*'}", timedelta(hours=24), sla.timezone
    )
