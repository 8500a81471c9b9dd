"""A pandera schema or model as a rule. It judges the rows, and never changes or drops one."""

import copy
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from dataraft_core.definition.protocols import Rows, Verdict
from dataraft_core.delivery.frames import to_pandas


def verdicts_of(given: Any, rows: Rows) -> Iterable[Verdict]:
    """Return a verdict for each column and check that fails, or one that passes."""
    from pandera.config import ValidationDepth, config_context
    from pandera.errors import SchemaErrors

    schema = copy.copy(given.to_schema() if hasattr(given, "to_schema") else given)
    schema.drop_invalid_rows = False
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


def _as_expected(schema: Any, table: pa.Table) -> Any:
    """Convert to pandas. A column gets numpy's types unless the schema asks for pandas' own."""
    frame = to_pandas(table)
    for name, column in getattr(schema, "columns", {}).items():
        wants_numpy = "numpy" in type(getattr(column.dtype, "type", None)).__module__
        if wants_numpy and name in table.column_names and not table[name].null_count:
            frame[name] = table[name].to_pandas()
    return frame


def _failures(cases: Iterable[dict[str, Any]]) -> Iterator[Verdict]:
    """Name each failure by its column and the kind of its check. The check's own text may hold a cell."""
    found: dict[str, list[Any]] = {}
    for case in cases:
        column = case["column"] if case["schema_context"] == "Column" else "the table"
        found.setdefault(f"{column} {str(case['check']).partition('(')[0]}"[:100], []).append(case["index"])
    for name, positions in found.items():
        rows = [int(position) for position in positions if isinstance(position, int | float) and position == position]
        yield Verdict(name, False, rows)
