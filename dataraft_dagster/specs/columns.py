"""Columns and their lineage, in the forms that the UI shows."""

from collections.abc import Mapping

import dagster as dg

from dataraft_core import Contract
from dataraft_core.api.orchestration import Lineage


def table_lineage(lineage: Lineage, keys: Mapping[str, dg.AssetKey]) -> dg.TableColumnLineage | None:
    deps = {
        column: [dg.TableColumnDep(keys[name], origin) for name, origin in origins if name in keys]
        for column, origins in lineage.items()
    }
    if not any(deps.values()):
        return None
    return dg.TableColumnLineage({column: found for column, found in deps.items() if found})


def declared_columns(contract: Contract) -> dg.TableSchema:
    columns = []
    for name, column in contract.columns.items():
        options = ("min", "max", "allowed", "pattern", "min_length", "max_length")
        other = [f"{option}: {getattr(column, option)}" for option in options if getattr(column, option) is not None]
        if name in contract.key:
            other.append("key")
        constraints = dg.TableColumnConstraints(not column.required, column.unique, other)
        columns.append(dg.TableColumn(name, column.type, column.description, constraints))
    return dg.TableSchema(columns)
