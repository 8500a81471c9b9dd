"""SQL rules that need one row at a time, evaluated together on each batch."""

from collections.abc import Mapping

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition.rule import Rule
from dataraft_core.definition.sql import Parameters, Sql, condition
from dataraft_core.delivery.pieces import Mask, as_mask
from dataraft_core.delivery.sql import fetch_again
from dataraft_core.errors import DataRaftError


def row_failures(rules: Mapping[str, Rule], table: pa.Table, values: Parameters) -> dict[str, Mask | Exception]:
    """The failing rows of each rule, or what it raised. `values` are those of the rules' parameters."""
    if not rules:
        return {}
    parsed = [condition(rule.check) for rule in rules.values()]
    if len({values.only(sql.parameters).zone for sql in parsed}) > 1:
        return _one_by_one(rules, table, values)
    columns = dict.fromkeys(name for sql in parsed for name in sql.columns(table.column_names))
    selected = ", ".join(f'{enclosed(sql)} AS " rule {number}"' for number, sql in enumerate(parsed))
    try:
        rows = table.select(list(columns) or table.column_names[:1])
        used = values.only([name for sql in parsed for name in sql.parameters])
        verdicts = fetch_again(f"SELECT {selected} FROM input", rows, used)
        if verdicts.num_rows != table.num_rows:
            raise DataRaftError("it does not give one verdict for each row.")
        return {name: failing(verdicts.column(number), rule) for number, (name, rule) in enumerate(rules.items())}
    except (duckdb.Error, DataRaftError, ValueError) as error:
        if len(rules) == 1:
            return dict.fromkeys(rules, error)
    # Each is run alone, to find out which one raised.
    return _one_by_one(rules, table, values)


def _one_by_one(rules: Mapping[str, Rule], table: pa.Table, values: Parameters) -> dict[str, Mask | Exception]:
    return {name: row_failures({name: rule}, table, values)[name] for name, rule in rules.items()}


def failing(verdicts: pa.ChunkedArray | pa.Array, rule: Rule) -> Mask:
    if pa.types.is_boolean(verdicts.type) and pc.all(verdicts, skip_nulls=rule.nulls == "pass").as_py():
        return np.zeros(len(verdicts), bool)
    if not pa.types.is_boolean(verdicts.type) and verdicts.null_count < max(len(verdicts), 1):
        raise DataRaftError(f"it gives {verdicts.type}, not true or false.")
    return ~as_mask(verdicts.cast(pa.bool_()), nulls=rule.nulls == "pass")


def enclosed(sql: Sql) -> str:
    """Put an expression in parentheses. The line break ends a trailing comment."""
    return f"({sql.text.rstrip().removesuffix(';')}\n)"
