"""The standard's foreign keys, to and from references."""

import re
from collections.abc import Mapping
from typing import Any

from dataraft_core.adapters.odcs.columns import Draft
from dataraft_core.adapters.odcs.standard import filled, own_property, own_settings
from dataraft_core.adapters.odcs.types import column_name
from dataraft_core.definition.frozen import one_or_many
from dataraft_core.definition.product import Product
from dataraft_core.definition.rule import Reference
from dataraft_core.errors import DefinitionError, choices

_SHORTHAND = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\.[A-Za-z_][A-Za-z0-9_]*")
_QUALIFIED = re.compile(r"(?:.*#)?/?schema/([^/]+)/properties/([^/]+)")


def imported_reference(
    entry: Mapping[str, Any], column: Draft | None, tables: list[Any], given: Mapping[str, Any]
) -> tuple[str, Reference]:
    """Make a named reference of a relationship of the table, or of its `column`. `given` holds the other tables."""
    columns = [column.name] if column else [_resolve(link, tables)[1] for link in one_or_many(entry["from"])]
    targets, on = zip(*(_resolve(link, tables) for link in one_or_many(entry["to"])), strict=True)
    if len(set(targets)) > 1:
        raise DefinitionError(f"points to several tables at once: {choices(dict.fromkeys(targets))}")
    if targets[0] not in given:
        raise DefinitionError(f"needs the rows of {targets[0]}. Pass them as references={{{targets[0]!r}: ...}}")
    settings = dict(own_settings(entry))
    name = settings.pop("name", f"{'_'.join(columns)}_in_{targets[0]}")
    return str(name), Reference(**{**settings, "columns": columns, "to": given[targets[0]], "on": on})


def exported_reference(name: str, reference: Reference, table: str) -> dict[str, Any] | None:
    """Make a reference's relationship. Returns None if its target is no product, or a name is not a plain word."""
    if not isinstance(reference.to, Product):
        return None
    own = [f"{table}.{column}" for column in reference.columns]
    other = [f"{reference.to.id}.{column}" for column in reference.target_columns]
    if not all(map(_SHORTHAND.fullmatch, own + other)):
        return None
    exact = filled(name=name, action=reference.action, threshold=reference.threshold, description=reference.description)
    return {"type": "foreignKey", "from": own, "to": other, **own_property(exact)}


def _resolve(link: str, tables: list[Any]) -> tuple[str, str]:
    """Return the names of a table and its column, from `table.column` or from a path of ids."""
    if qualified := _QUALIFIED.fullmatch(link):
        key, table, column = "id", qualified[1], qualified[2]
    elif link.count(".") == 1 and "/" not in link:
        key, (table, column) = "name", link.split(".")
    else:
        raise DefinitionError(f"points to {link}, which is not a column of a table")
    for other in tables:
        if other.get(key) == table and "#" not in link:
            names = (column_name(member) for member in other.get("properties", ()) if member.get(key) == column)
            return other["name"], next(names, column)
    return table, column
