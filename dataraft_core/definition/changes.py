"""A product whose deliveries are changes to its table, and what one of them changed."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Annotated, Any

import pyarrow as pa
from pydantic import AfterValidator, BeforeValidator

from dataraft_core.definition import sql
from dataraft_core.definition.contract import Column, Contract
from dataraft_core.definition.dates import as_duration
from dataraft_core.definition.frozen import Definition, Names, Text, Threshold, definition, one_or_many
from dataraft_core.definition.types import is_number
from dataraft_core.errors import DefinitionError, choices

MAX_DELETED = "max_deleted"
"""The name of the check on the share of deleted rows."""
GUARDED_ROWS = 100
"""A smaller table may lose any share of its rows."""


def _lag(value: Any) -> Any:
    if value is None or type(value) is int:
        return value
    return as_duration(value)


def _one_or_several(names: tuple[str, ...]) -> str | tuple[str, ...]:
    if not names or len(set(names)) < len(names):
        raise DefinitionError("It is a column, or a list of different columns.")
    return names[0] if len(names) == 1 else names


def _row_condition(text: str) -> str:
    parsed = sql.condition(text)
    if parsed.scope != "row" or parsed.parameters:
        raise DefinitionError(f"{text!r} must be a condition on one row's own values, such as \"op = 'D'\".")
    return text


@definition
class Changes(Definition):
    """Makes each delivery a set of changes, which are merged into the table by the contract's key.

    Args:
        order_by: The column that tells which version of a row is the latest: a time, a date or a number. In a list,
            each further column settles the ties of those before it, and the cursor follows the first.
        deleted: An SQL condition that marks a row as a delete. Columns that only it uses need not be in the contract.
        lag: How far before the cursor a source is read again, for rows that commit late: a duration, or a number if
            `order_by` is one. By default it is 5 minutes for instants, 65 for local times, a day for dates, and for
            numbers 1,000 or, if that is more, a millionth of the cursor.
        max_deleted: The largest share of a table of 100 rows or more that one delivery may delete.

    Raises:
        DefinitionError: `deleted` is no condition on one row, or `lag` is negative.
    """

    order_by: Annotated[Names, AfterValidator(_one_or_several)]
    _: KW_ONLY
    deleted: Annotated[Text, AfterValidator(_row_condition)] | None = None
    lag: Annotated[timedelta | int | None, BeforeValidator(_lag)] = None
    max_deleted: Threshold = 0.5

    @property
    def order(self) -> list[str]:
        """The columns of `order_by`."""
        return list(one_or_many(self.order_by))

    @property
    def cursor_column(self) -> str:
        """The first of them, by which a source is asked for its changes."""
        return self.order[0]

    @property
    def order_check(self) -> str:
        """The name of the check that each row has an order which can be believed."""
        return f"order:{self.cursor_column}"

    def marker_columns(self, present: Sequence[str], contract: Contract) -> list[str]:
        """Return those of a delivery's columns that only mark deletes, and so are not published."""
        if not self.deleted:
            return []
        parsed = sql.condition(self.deleted)
        if parsed.names is None:
            return []
        return [name for name in parsed.columns(present) if name not in contract.columns]

    def describe(self) -> dict[str, Any]:
        """Return the fields as JSON-ready data."""
        lag = str(self.lag) if isinstance(self.lag, timedelta) else self.lag
        order_by = self.order if len(self.order) > 1 else self.cursor_column
        return {"order_by": order_by, "deleted": self.deleted, "lag": lag, "max_deleted": self.max_deleted}

    def problems(self) -> Iterator[str]:
        """Yield a message if the lag is out of range."""
        if isinstance(self.lag, timedelta) and not timedelta(0) <= self.lag <= timedelta(days=3660):
            yield "lag must be from 0 to 3,660 days."
        if isinstance(self.lag, int) and self.lag < 0:
            yield "lag must not be negative."

    def contract_problems(self, contract: Contract | None) -> Iterator[str]:
        """Yield what keeps rows of this contract from being merged."""
        if not (contract and contract.key):
            yield "changes are merged by key, so it needs a contract with a key."
            return
        for name in contract.key:
            arrow = contract.columns[name].arrow_type
            if pa.types.is_floating(arrow) or pa.types.is_nested(arrow):
                yield f"changes cannot be merged by {name}, which is {contract.columns[name].type}."
        if self.deleted and set(self.order) <= set(contract.key):
            yield f"a delete must come later than its row, so with deleted= the key cannot include {self.order[-1]}."
        for name in self.order:
            if name not in contract.columns:
                yield f"order_by names the column {name!r}, but the contract has: {choices(contract.columns)}."
            else:
                yield from self._order_problems(name, contract.columns[name])

    def _order_problems(self, name: str, column: Column) -> Iterator[str]:
        arrow, is_first = column.arrow_type, name == self.cursor_column
        if not (is_number(arrow) or pa.types.is_temporal(arrow) or (arrow == pa.string() and not is_first)):
            yield f"order_by needs a time, a date or a number, but {name} is {column.type}."
        elif is_first and is_number(arrow) and isinstance(self.lag, timedelta) and self.lag:
            yield f"{name} is a number, so lag must be one too, such as lag=100."
        elif is_first and not is_number(arrow) and isinstance(self.lag, int) and self.lag:
            yield f"{name} is a {column.type}, so lag must be a duration, such as '5 minutes'."


@dataclass(frozen=True)
class ChangeCounts:
    """What a delivery did to the table. Each of its keys counts once, however often it came.

    Attributes:
        inserted: The rows that the table gained.
        updated: The rows that took the place of an earlier version.
        deleted: The rows that the table lost.
        unchanged: The keys for which the table had that version or a later one, or that it never had to delete.
        set_aside: The rows that wait in quarantine afterwards, those of earlier deliveries included.
    """

    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0
    set_aside: int = 0

    def __str__(self) -> str:
        counts = {name.replace("_", " "): count for name, count in vars(self).items() if count}
        return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "no changes"
