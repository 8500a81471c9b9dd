"""Which input columns each output column is made from, as far as SQL tells."""

from collections.abc import Mapping, Sequence
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.lineage import lineage

from dataraft_core.definition.sql import quote

Lineage = dict[str, list[tuple[str, str]]]
"""For each output column, pairs of an input's name and one of its columns."""


def column_lineage(steps: Sequence[Any], inputs: Mapping[str, Sequence[str]]) -> Lineage:
    """Trace each output column through the steps. `inputs` lists each input's columns.

    Nothing is claimed once a step is Python, or SQL that cannot be traced.
    """
    tables = {name: {column: [(name, column)] for column in columns} for name, columns in inputs.items()}
    current: Lineage = next(iter(tables.values())) if len(tables) == 1 else {}
    for step in steps:
        if not isinstance(step, str):
            return {}
        if current:
            tables["input"] = current
        try:
            current = _through(step, tables)
        except sqlglot.errors.SqlglotError:
            return {}
    return current


def _through(query: str, tables: Mapping[str, Lineage]) -> Lineage:
    folded = {name.lower(): {column.lower(): made for column, made in table.items()} for name, table in tables.items()}
    schema = {quote(name): dict.fromkeys(map(quote, table), "unknown") for name, table in folded.items()}
    found: Lineage = {}
    for column, node in lineage(None, query, schema=schema, dialect="duckdb").items():
        sources: set[tuple[str, str]] = set()
        for leaf in node.walk():
            if isinstance(leaf.expression, exp.Table):
                table = folded.get(leaf.expression.name.lower(), {})
                sources.update(table.get(exp.to_column(leaf.name).name.lower(), ()))
        found[column] = sorted(sources)
    return found
