"""A pandera schema or model as a rule. It judges the rows, and never changes or drops one."""

import copy
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from dataraft_core.definition.pandera import pandera_schema_of
from dataraft_core.definition.protocols import Rows, Verdict
from dataraft_core.delivery.frames import to_pandas


def has_warnings(given: Any) -> bool:
    """Return whether a check of the schema only warns."""
    schema = pandera_schema_of(given)
    return any(check.raise_warning for part in (schema, *schema.columns.values()) for check in part.checks)


def verdicts_of(given: Any, rows: Rows, with_warnings: bool = False) -> Iterable[Verdict]:
    """Return a verdict for each column and check that fails, or one that passes.

    The checks that only warn are left out or, `with_warnings`, fail like the others.
    """
    from pandera.config import ValidationDepth, config_context
    from pandera.errors import SchemaErrors

    schema = _only_judging(given, with_warnings)
    for_polars = "polars" in type(schema).__module__
    frame = sys.modules["polars"].from_arrow(rows.collect()) if for_polars else _as_expected(schema, rows.collect())
    try:
        # Its environment variables can turn checks off, and a check that did not run must not look green.
        with config_context(validation_enabled=True, validation_depth=ValidationDepth.SCHEMA_AND_DATA):
            schema.validate(frame, lazy=True)
    except SchemaErrors as errors:
        cases = errors.failure_cases.to_dicts() if for_polars else errors.failure_cases.to_dict("records")
        return list(_failures(cases))
    return [Verdict("schema", True)]


def _only_judging(given: Any, with_warnings: bool) -> Any:
    """Return a copy that lists every failure and repairs none, since the rows are published as they are."""
    schema = copy.deepcopy(pandera_schema_of(given))
    schema.add_missing_columns = False
    if schema.strict == "filter":
        schema.strict = True
    for part in (schema, *schema.columns.values()):
        part.drop_invalid_rows = False
        part.checks = [check for check in part.checks if with_warnings or not check.raise_warning]
        for check in part.checks:
            check.n_failure_cases, check.raise_warning = None, False
    for column in schema.columns.values():
        column.default = None
    return schema


def _as_expected(schema: Any, table: pa.Table) -> Any:
    """Convert to pandas. A column gets numpy's types unless the schema asks for pandas' own."""
    frame = to_pandas(table)
    for name, column in schema.columns.items():
        wants_numpy = "numpy" in type(getattr(column.dtype, "type", None)).__module__
        if wants_numpy and name in table.column_names and not table[name].null_count:
            frame[name] = table[name].to_pandas()
    return frame


def _failures(cases: Iterable[dict[str, Any]]) -> Iterator[Verdict]:
    """Name each failure by its column and the kind of its check. The check's own text may hold a cell."""
    found: dict[tuple[str, bool], list[int]] = {}
    for case in cases:
        column, position = case["column"] if case["schema_context"] == "Column" else "the table", case["index"]
        is_of_row = isinstance(position, int | float) and position == position
        rows = found.setdefault((f"{column} {str(case['check']).partition('(')[0]}"[:100], is_of_row), [])
        if is_of_row:
            rows.append(int(position))
    return (Verdict(name, False, rows) for (name, _), rows in found.items())
