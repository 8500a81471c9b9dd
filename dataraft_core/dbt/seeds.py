"""The types that a project gives its seeds, and rows that are bound in the place of one."""

import re
from collections.abc import Iterator

import pyarrow as pa

from dataraft_core.adapters.odcs.types import physical_type
from dataraft_core.dbt.graph import Node
from dataraft_core.definition.types import arrow_type, type_name
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.engines.local import LocalEngine
from dataraft_core.errors import DefinitionError
from dataraft_core.gate.conform import conform
from dataraft_core.storage.scratch import Scratch

_TEXT = re.compile(r"(text|string|n?varchar2?|character varying)(\s*\(\w+\))?")


def contract_type(declared: str) -> str | None:
    """Return the contract's type for that of a database, if it has a clear one."""
    declared = declared.strip().lower()
    return "string" if _TEXT.fullmatch(declared) else physical_type(declared)


def declared_types(seed: Node, adapter: str) -> dict[str, str]:
    """Return the `column_types` that a contract can name, by the case-folded name of their column."""
    own = dict.fromkeys(("numeric", "decimal"), "decimal(18,3)") if adapter == "duckdb" else {}
    found = {}
    for name, declared in (seed["config"].get("column_types") or {}).items():
        if kind := own.get(declared.lower()) or contract_type(declared):
            # dbt would round a value to a narrow float, which a binding never does.
            found[name.casefold()] = "float64" if kind == "float32" else kind
    return found


def folds_names(seed: Node | None, adapter: str) -> bool:
    """Return whether the database has a seed's columns in lower case, whatever its file says."""
    return bool(seed and adapter == "postgres" and seed["config"].get("quote_columns") is False)


def with_declared_types(schema: pa.Schema, seed: Node | None, adapter: str) -> pa.Schema:
    """Return the columns as dbt would have loaded them. A hash of 5.0 is not that of 5."""
    declared = declared_types(seed, adapter) if seed else {}
    fields = []
    for field in schema:
        kind = declared.get(field.name.casefold())
        fields.append(field.with_type(arrow_type(kind)) if kind else field)
    return pa.schema(fields)


def converted(name: str, rows: Delivery, schema: pa.Schema) -> Delivery:
    """Return the rows with other types. Raises `DefinitionError` if that would change a value."""
    typed, tally = conform(rows, schema, LocalEngine(), Scratch())
    if problems := list(_unfit(name, rows.schema, schema, tally.notes)):
        raise DefinitionError(*problems)
    return typed


def _unfit(name: str, own: pa.Schema, declared: pa.Schema, failed: dict[str, list[str]]) -> Iterator[str]:
    for field in declared:
        if f"type:{field.name}" in failed:
            yield (
                f"The seed declares {field.name} as {type_name(field.type)}, but what is bound to {name} has "
                f"{type_name(own.field(field.name).type)} values that do not fit that."
            )
