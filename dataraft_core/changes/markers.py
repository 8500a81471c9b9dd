"""Finding the rows of a delivery that the condition `deleted` marks as deletes."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dataraft_core.definition import sql
from dataraft_core.definition.changes import Changes
from dataraft_core.definition.contract import Contract
from dataraft_core.definition.rule import Rule
from dataraft_core.delivery.arrange import stacked
from dataraft_core.delivery.delivery import Delivery
from dataraft_core.delivery.pieces import Mask
from dataraft_core.errors import DataRaftError, choices
from dataraft_core.gate.expressions import row_failures

_PLACEHOLDERS = (
    "",
    "-",
    "null",
    "none",
    "nil",
    "nan",
    "nat",
    "na",
    "n/a",
    "#n/a",
    "\\n",
    "0000-00-00",
    "0000-00-00 00:00:00",
)


def marked(changes: Changes, contract: Contract, read: Delivery, typed: Delivery) -> Mask | Exception:
    """Return which rows are deletes, or why that cannot be told. Where the condition is null, a row is no delete."""
    if not changes.deleted:
        return np.zeros(typed.rows, bool)
    condition, rule = sql.condition(changes.deleted), {"deleted": Rule(changes.deleted)}
    absent = set(condition.names or ()) - {name.casefold() for name in typed.schema.names}
    if absent and read.origin.sparse:
        typed = stacked(pa.schema([*typed.schema, *((name, pa.null()) for name in sorted(absent))]), typed)
    markers = changes.marker_columns(typed.schema.names, contract)
    # A database has real nulls, and a word that the condition names is meant.
    doubted = [
        word for word in _PLACEHOLDERS if sql.literal(word) not in changes.deleted.lower() and not read.origin.stands
    ]

    def others(_: int, table: pa.Table) -> Mask | Exception:
        for name in markers:
            # An empty column has whatever type its reader guessed.
            if table[name].null_count == table.num_rows:
                table = table.set_column(table.column_names.index(name), name, pa.nulls(table.num_rows))
        outcome = row_failures(rule, table, sql.Parameters())["deleted"]
        if isinstance(outcome, Exception):
            return outcome
        return _doubt(rule, table.filter(~outcome), doubted) or outcome

    outcomes = list(typed.map(others, condition.columns(typed.schema.names) or typed.schema.names[:1]))
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            return outcome
    return ~np.concatenate([np.zeros(0, bool), *outcomes])


def absent_keys(changes: Changes, read: Delivery) -> list[str]:
    """Return the columns of the condition, if no record has any of them."""
    if not (changes.deleted and read.origin.sparse and read.rows):
        return []
    condition = sql.condition(changes.deleted)
    return [] if condition.columns(read.schema.names) else sorted(condition.names or ())


def _doubt(rule: dict[str, Rule], deletes: pa.Table, words: list[str]) -> Exception | None:
    """Return an error if a row is a delete only because text stands in it for a missing value."""
    nulled = {}
    for name, values in zip(deletes.column_names, deletes.columns, strict=True):
        if values.type == pa.string():
            is_word = pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(values)), pa.array(words, pa.string()))
            if pc.any(is_word).as_py():
                nulled[name] = pc.if_else(is_word, None, values)
    if not nulled:
        return None
    others = row_failures(
        rule, pa.table(dict(zip(deletes.column_names, deletes.columns, strict=True)) | nulled), sql.Parameters()
    )["deleted"]
    if isinstance(others, Exception) or not others.any():
        return None
    return DataRaftError(
        f"{choices(nulled)} has text that may stand for a missing value, such as NULL, and it would mark a delete. "
        "Name that text in the source's null=, or in the condition."
    )
