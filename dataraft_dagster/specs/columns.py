"""Columns and their lineage, in the forms that the UI shows."""

from collections.abc import Mapping
from dataclasses import fields

import dagster as dg

from dataraft_core import Contract
from dataraft_core.api.orchestration import Lineage

_SHOWN_APART = ("type", "required", "unique", "description")


def table_lineage(lineage: Lineage, keys: Mapping[str, dg.AssetKey]) -> dg.TableColumnLineage | None:
    deps = {
        column: [dg.TableColumnDep(keys[name], origin) for name, origin in origins if name in keys]
        for column, origins in lineage.items()
    }
    if not any(deps.values()):
        return None
    return dg.TableColumnLineage({column: found for column, found in deps.items() if found})


def columns_named(types: Mapping[str, str]) -> dg.TableSchema:
    return dg.TableSchema([dg.TableColumn(name, kind) for name, kind in types.items()])


def declared_columns(contract: Contract) -> dg.TableSchema:
    columns = []
    for name, column in contract.columns.items():
        options = {each.name: getattr(column, each.name) for each in fields(column) if each.name not in _SHOWN_APART}
        other = [f"{option}: {value}" for option, value in options.items() if value is not None]
        if name in contract.key:
            other.append("key")
        constraints = dg.TableColumnConstraints(not column.required, column.unique, other)
        columns.append(dg.TableColumn(name, column.type, column.description, constraints))
    return dg.TableSchema(columns)
